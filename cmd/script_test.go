package cmd_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"slipway/cmd"
)

// Scripts run `slipway` and `kubeadm` on the directory $ROOT, which is root/ in the script's archive.
// The only other program on their PATH is a kubelet that prints $KUBELET_VERSION.
// They leave preflight to the lab, since it examines the real kernel and ports.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                "../testdata/script",
		RequireUniqueNames: true,
		Cmds:               scriptCommands,
		Setup: func(env *testscript.Env) error {
			root := filepath.Join(env.WorkDir, "root")
			env.Setenv("ROOT", root)
			env.Setenv("KUBE", filepath.Join(root, "etc/kubernetes"))
			env.Setenv("KUBELET_VERSION", "v1.34.3")
			env.Setenv("PATH", filepath.SplitList(env.Getenv("PATH"))[0])
			return os.MkdirAll(root, 0o755)
		},
	})
}

func TestMain(m *testing.M) {
	confineToLoopback()
	testscript.Main(m, map[string]func(){
		"slipway": runInRoot,
		"kubeadm": runInRoot,
		"kubelet": func() { fmt.Println("Kubernetes", os.Getenv("KUBELET_VERSION")) },
	})
}

func runInRoot() {
	root := os.Getenv("ROOT")
	if !filepath.IsAbs(root) || filepath.Clean(root) == "/" {
		panic("ROOT is not a temporary directory")
	}
	os.Exit(cmd.Run(context.Background(), os.Args, cmd.Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Root: root}))
}

// confineToLoopback fails every DNS query, and sends HTTP and gRPC for other machines to a proxy that refuses.
// net/http reads the proxy variables once, so they can be put back for the product to see.
func confineToLoopback() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("tests have no DNS")
	}}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	for name, value := range map[string]string{"HTTP_PROXY": proxy.URL, "HTTPS_PROXY": proxy.URL, "NO_PROXY": "localhost"} {
		if before, set := os.LookupEnv(name); set {
			defer os.Setenv(name, before)
		} else {
			defer os.Unsetenv(name)
		}
		_ = os.Setenv(name, value)
	}
	_, _ = http.ProxyFromEnvironment(httptest.NewRequest(http.MethodGet, proxy.URL, nil))
}
