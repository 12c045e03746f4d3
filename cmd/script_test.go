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

const (
	onlinePhases = "preflight,wait-control-plane,upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command"

	initDocument = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.10}
nodeRegistration: {name: cp-1}
`
	clusterDocument = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
encryptionAlgorithm: ECDSA-P256
`
)

// Scripts run `slipway` and `kubeadm` on the directory $ROOT, which is root/ in the script's archive.
// The only other programs on their PATH are a kubelet that prints $KUBELET_VERSION, and an ssh for which each host is a directory below $ROOT.
// cluster.yaml and node.yaml are one config of eight lines, which ends in its ClusterConfiguration
// or its InitConfiguration. $OFFLINE skips the phases of init that need a cluster.
// Scripts leave preflight to the lab, since it examines the real kernel and ports.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                "../testdata/script",
		RequireUniqueNames: true,
		ContinueOnError:    true,
		Cmds:               scriptCommands,
		Setup: func(env *testscript.Env) error {
			root := filepath.Join(env.WorkDir, "root")
			env.Setenv("ROOT", root)
			env.Setenv("KUBE", filepath.Join(root, "etc/kubernetes"))
			env.Setenv("KUBELET_VERSION", "v1.34.3")
			env.Setenv("PATH", filepath.SplitList(env.Getenv("PATH"))[0])
			env.Setenv("OFFLINE", "--skip-phases="+onlinePhases)
			return errors.Join(os.MkdirAll(root, 0o755),
				os.WriteFile(filepath.Join(env.WorkDir, "cluster.yaml"), []byte(initDocument+"---\n"+clusterDocument), 0o600),
				os.WriteFile(filepath.Join(env.WorkDir, "node.yaml"), []byte(clusterDocument+"---\n"+initDocument), 0o600))
		},
	})
}

func TestMain(m *testing.M) {
	confineToLoopback()
	testscript.Main(m, map[string]func(){
		"slipway": runInRoot,
		"kubeadm": runInRoot,
		"ssh":     serveInRoot,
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

// serveInRoot stands in for ssh and for the script that it is given, which is the last argument after the host.
func serveInRoot() {
	root := filepath.Join(os.Getenv("ROOT"), os.Args[len(os.Args)-2])
	if _, err := os.Stat(root); err != nil {
		fmt.Fprintln(os.Stderr, "ssh: No route to host")
		os.Exit(255)
	}
	os.Args = []string{"slipway", "session"}
	_ = os.Setenv("ROOT", root)
	runInRoot()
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
