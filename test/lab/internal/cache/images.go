package cache

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// BusyboxImage is for test workloads. It sleeps unless given a command.
const BusyboxImage = "lab.test/busybox:1"

// imageRevision must change whenever this file would pack something different.
const imageRevision = "1"

// extraImages are packed although no kubeadm lists them for its own version.
var extraImages = []string{"registry.k8s.io/etcd:3.5.24-0", BusyboxImage}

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

// allImages lists every image in the store, once each.
func (c Cache) allImages() ([]string, error) {
	all := slices.Clone(extraImages)
	for _, version := range Versions() {
		images, err := c.Images(version)
		if err != nil {
			return nil, err
		}
		all = append(all, images...)
	}
	slices.Sort(all)
	return slices.Compact(all), nil
}

// fill puts into l what stands in for the official image, and returns its entry point.
func (c Cache) fill(l *layer, image string) (entrypoint []string, err error) {
	name, tag, _ := strings.Cut(path.Base(image), ":")
	component := filepath.Join(c.Programs(), KubernetesDir(strings.TrimPrefix(tag, "v")), name)
	switch name {
	case "pause", "busybox":
		l.files["/pause"] = []byte(pauseScript)
		return []string{"/pause"}, addBusybox(l)
	case "coredns":
		return []string{"/coredns"}, l.addProgram("/coredns", filepath.Join(c.Programs(), coreDNS.path))
	case "etcd":
		etcd := etcd36
		if strings.HasPrefix(tag, "3.5.") {
			etcd = etcd35
		}
		return nil, l.addProgram("/usr/local/bin/etcd", filepath.Join(c.Programs(), etcd.path))
	case "kube-apiserver", "kube-controller-manager", "kube-scheduler":
		return nil, l.addProgram("/usr/local/bin/"+name, component)
	case "kube-proxy":
		l.files["/usr/local/bin/kube-proxy"] = []byte(kubeProxyScript)
		return nil, errors.Join(l.addProgram("/usr/local/libexec/kube-proxy", component), addBusybox(l), addNetfilter(l))
	default:
		return nil, fmt.Errorf("no recipe for image %s", image)
	}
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
