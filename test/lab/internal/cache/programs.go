package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// goProgram is a static binary made of a small main package over one module.
type goProgram struct {
	module string // path@version
	path   string // on a host
	main   string
}

const etcdMain = `package main
import ("os"; "go.etcd.io/etcd/server/v3/etcdmain")
func main() { etcdmain.Main(os.Args) }
`

var (
	etcd35  = goProgram{"go.etcd.io/etcd/server/v3@v3.5.21", "/opt/etcd/3.5.21/etcd", etcdMain}
	etcd36  = goProgram{"go.etcd.io/etcd/server/v3@v3.6.17", "/opt/etcd/3.6.17/etcd", etcdMain}
	coreDNS = goProgram{
		"github.com/coredns/coredns@v1.12.1",
		"/opt/coredns/1.12.1-" + fingerprint(coreDNSPlugins...) + "/coredns",
		coreDNSMain(),
	}
)

// coreDNSPlugins are those of kubeadm's Corefile, plus log and hosts. The rest
// would bring in several cloud SDKs and multiply the build time.
var coreDNSPlugins = []string{
	"cache", "errors", "forward", "health", "hosts", "kubernetes",
	"loadbalance", "log", "loop", "metrics", "ready", "reload",
}

func coreDNSMain() string {
	lines := []string{"package main", `import "github.com/coredns/coredns/coremain"`}
	for _, plugin := range coreDNSPlugins {
		lines = append(lines, fmt.Sprintf(`import _ "github.com/coredns/coredns/plugin/%s"`, plugin))
	}
	return strings.Join(append(lines, "func main() { coremain.Run() }"), "\n")
}

// EtcdPath is where a host finds the newest etcd binary.
func EtcdPath() string { return etcd36.path }

func (p goProgram) build(ctx context.Context, dir string) error {
	source := dir + "-source"
	goMod := "module program\ngo 1.26.0\nrequire " + strings.Replace(p.module, "@", " ", 1) + "\n"
	if err := errors.Join(
		os.Mkdir(source, 0o755),
		os.WriteFile(filepath.Join(source, "go.mod"), []byte(goMod), 0o644),
		os.WriteFile(filepath.Join(source, "main.go"), []byte(p.main), 0o644),
	); err != nil {
		return err
	}
	binary := filepath.Join(dir, filepath.Base(p.path))
	cmd := command(ctx, "go", "build", "-mod=mod", "-buildvcs=false",
		"-gcflags=all=-dwarf=false", "-ldflags=-s -w", "-o", binary, ".")
	cmd.Dir = source
	// A lazier collector trades the compiler's memory for time.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOGC=400")
	return run(cmd)
}
