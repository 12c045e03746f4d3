package cache

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// BusyboxImage is for test workloads. It sleeps unless given a command.
const BusyboxImage = "lab.test/busybox:1"

// FlannelImage is only in bundles, and at the publishers that they are made from.
const FlannelImage = "ghcr.io/flannel-io/flannel:" + flannelTag

// imageRevision must change whenever this file would pack something different.
const imageRevision = "2"

// lastEtcd35Image is what kubeadm 1.34 gives to older versions, although none lists it for itself.
const lastEtcd35Image = "registry.k8s.io/etcd:3.5.24-0"

// pauseScript exits on -v, which is how kubeadm's upgrade health check runs it.
const pauseScript = `#!/bin/sh
[ "$1" = -v ] && exit 0
trap 'exit 0' INT TERM
sleep 2147483647 &
wait
`

// kubeProxyScript gives kube-proxy private stand-ins for the two conntrack
// settings that belong to the whole machine, so its default configuration works.
const kubeProxyScript = `#!/bin/sh
set -e
mkdir -p /run/stand-ins
for setting in /proc/sys/net/netfilter/nf_conntrack_max /sys/module/nf_conntrack/parameters/hashsize; do
	cat "$setting" >"/run/stand-ins/${setting##*/}"
	mount -o bind "/run/stand-ins/${setting##*/}" "$setting"
done
exec /usr/local/libexec/kube-proxy "$@"
`

var busyboxApplets = []string{
	"cat", "echo", "env", "false", "hostname", "httpd", "ip", "ls", "mkdir", "mount",
	"nc", "nslookup", "ping", "sh", "sleep", "true", "wget",
}

// splitImage returns etcd and 3.6.5-0 for registry.k8s.io/etcd:3.6.5-0.
func splitImage(image string) (name, tag string) {
	name, tag, _ = strings.Cut(path.Base(image), ":")
	return name, tag
}

// Pack returns every image that hosts of a prepared version have, by its full name.
func (c Cache) Pack(version string) (map[string]v1.Image, error) {
	names, err := c.Images(version)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "/etcd:3.5.") }) {
		names = append(names, lastEtcd35Image)
	}
	images, packer := map[string]v1.Image{}, packer{}
	for _, name := range append(names, BusyboxImage) {
		made, err := c.recipe(name)
		if err == nil {
			images[name], err = packer.image(name, made)
		}
		if err != nil {
			return nil, fmt.Errorf("pack %s: %w", name, err)
		}
	}
	return images, nil
}

// recipe returns what stands in for the official image.
func (c Cache) recipe(image string) (recipe, error) {
	name, tag := splitImage(image)
	files := newLayer(c.RootFS())
	made := recipe{layers: []*layer{files}}
	switch name {
	case "pause", "busybox":
		files.files["/pause"], made.entrypoint = []byte(pauseScript), []string{"/pause"}
		return made, addBusybox(files)
	case "coredns":
		made.entrypoint = []string{"/coredns"}
		return made, files.addProgram("/coredns", filepath.Join(c.Programs(), coreDNS.dir, name))
	case "flannel":
		files.links["/bin/mv"] = "busybox"
		return made, errors.Join(addBusybox(files), addNetfilter(files), files.addProgram("/opt/bin/flanneld", filepath.Join(c.Programs(), flannel.dir, name)))
	case "etcd":
		server, err := etcdFor(tag)
		if err != nil {
			return made, err
		}
		return made, files.addProgram("/usr/local/bin/etcd", filepath.Join(c.Programs(), server.dir, name))
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy":
		return c.componentRecipe(name, strings.TrimPrefix(tag, "v"))
	default:
		return made, fmt.Errorf("no recipe for image %s", image)
	}
}

// componentRecipe gives the binary a layer of its own, which the components of a multi-call build then share.
func (c Cache) componentRecipe(name, version string) (recipe, error) {
	binary, rest := newLayer(c.RootFS()), newLayer(c.RootFS())
	made := recipe{layers: []*layer{binary, rest}}
	source, err := filepath.EvalSymlinks(filepath.Join(c.Programs(), KubernetesDir(version), name))
	if err != nil {
		return made, err
	}
	installed := "/opt/" + filepath.Base(source)
	if name == "kube-proxy" {
		rest.files["/usr/local/bin/kube-proxy"] = []byte(kubeProxyScript)
		rest.links["/usr/local/libexec/kube-proxy"] = installed
		err = errors.Join(addBusybox(rest), addNetfilter(rest))
	} else {
		rest.links["/usr/local/bin/"+name] = installed
	}
	return made, errors.Join(err, binary.addProgram(installed, source))
}

func addBusybox(l *layer) error {
	for _, applet := range busyboxApplets {
		l.links["/bin/"+applet] = "busybox"
	}
	return l.addDebian("/bin/busybox")
}

func addNetfilter(l *layer) error {
	for _, family := range []string{"iptables", "ip6tables"} {
		for _, verb := range []string{"", "-save", "-restore"} {
			l.links["/usr/sbin/"+family+verb] = "xtables-nft-multi"
		}
	}
	// iptables loads its matches and targets at run time.
	extensions, err := filepath.Glob(filepath.Join(l.rootFS, "usr/lib/*/xtables/*.so"))
	if err != nil {
		return err
	}
	files := []string{"/usr/sbin/xtables-nft-multi", "/usr/sbin/nft", "/usr/sbin/conntrack"}
	for _, extension := range extensions {
		files = append(files, strings.TrimPrefix(extension, l.rootFS))
	}
	return l.addDebian(files...)
}
