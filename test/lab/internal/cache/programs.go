package cache

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// program is a directory of binaries that are built from source.
type program struct {
	dir   string // on a host
	build goBuild
}

func (c Cache) prepareProgram(ctx context.Context, p program) error {
	return c.ensure(p.build.module, filepath.Join(c.Programs(), p.dir), func(dir string) error { return p.build.into(ctx, dir) })
}

// etcds holds the one patch of each minor that stands in for all its image tags.
var etcds = map[string]program{"3.5": etcd("3.5.21"), "3.6": etcd("3.6.17"), "3.7": etcd("3.7.4")}

func etcd(version string) program {
	return program{"/opt/etcd/" + version, goBuild{
		module: "go.etcd.io/etcd/server/v3@v" + version,
		mains: map[string]string{"etcd": `package main
import ("os"; "go.etcd.io/etcd/server/v3/etcdmain")
func main() { etcdmain.Main(os.Args) }`},
	}}
}

// etcdFor returns the etcd for an image tag such as 3.6.5-0.
func etcdFor(tag string) (program, error) {
	for minor, p := range etcds {
		if strings.HasPrefix(tag, minor+".") {
			return p, nil
		}
	}
	return program{}, fmt.Errorf("the lab has no etcd for the tag %q", tag)
}

// etcdOf returns the etcd of the minor that the kubeadm of a Kubernetes version names.
func (c Cache) etcdOf(version string) (program, error) {
	image, err := c.ImageOf(version, "etcd")
	if err != nil {
		return program{}, err
	}
	_, tag := splitImage(image)
	return etcdFor(tag)
}

// EtcdPath is where a host finds the etcd that goes with a Kubernetes version.
func (c Cache) EtcdPath(version string) (string, error) {
	p, err := c.etcdOf(version)
	return path.Join(p.dir, "etcd"), err
}

var coreDNS = program{"/opt/coredns/1.12.1-" + fingerprint(coreDNSPlugins...), goBuild{
	module: "github.com/coredns/coredns@v1.12.1",
	mains:  map[string]string{"coredns": coreDNSMain()},
}}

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

const flannelTag = "v0.28.11"

var flannel = program{"/opt/flannel/" + flannelTag, goBuild{module: "github.com/flannel-io/flannel@" + flannelTag}}

// costlyBackends matches the imports of the two that need a cloud SDK and a C compiler.
var costlyBackends = regexp.MustCompile(`_ ".*/backend/(tencentvpc|udp)"`)

// prepareFlannel builds flannel's own main package without costlyBackends.
func (c Cache) prepareFlannel(ctx context.Context) error {
	return c.ensure(flannel.build.module, filepath.Join(c.Programs(), flannel.dir), func(dir string) error {
		module, err := download(ctx, flannel.build.module)
		if err != nil {
			return err
		}
		source, err := os.ReadFile(filepath.Join(module.Dir, "main.go"))
		if err != nil {
			return err
		}
		build := flannel.build
		build.mains = map[string]string{"flannel": costlyBackends.ReplaceAllString(string(source), "")}
		return build.into(ctx, dir)
	})
}

// Containerd is a release line of containerd.
type Containerd string

// The lines that hosts can run.
const (
	Containerd17 Containerd = "1.7"
	Containerd2  Containerd = "2"
)

var containerds = map[Containerd]program{
	Containerd17: containerd("github.com/containerd/containerd", "1.7.32"),
	Containerd2:  containerd("github.com/containerd/containerd/v2", "2.4.2"),
}

func containerd(module, version string) program {
	return program{"/opt/runtimes/containerd-" + version, goBuild{
		module:   module + "@v" + version,
		packages: []string{module + "/cmd/containerd", module + "/cmd/containerd-shim-runc-v2", module + "/cmd/ctr"},
		tags:     []string{"no_aufs", "no_devmapper", "no_tracing", "no_zfs"},
		stamp:    []string{module + "/version.Version=v" + version},
	}}
}

// Version is the release that stands for the line.
func (c Containerd) Version() string { return strings.TrimPrefix(path.Base(c.Dir()), "containerd-") }

// Dir is where a host finds containerd, its shim and ctr.
func (c Containerd) Dir() string { return containerds[c].dir }

// ProgramDirs lists the directories of Programs that a host with these needs runs from, beside its images.
func (c Cache) ProgramDirs(needs Needs) ([]string, error) {
	server, err := c.etcdOf(needs.Kubernetes[0])
	dirs := []string{server.dir, needs.Containerd.Dir()}
	for _, version := range needs.Kubernetes {
		dirs = append(dirs, KubernetesDir(version))
	}
	return dirs, err
}
