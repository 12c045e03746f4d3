package backup

import (
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

var (
	// machinesOwn is what pods mount, but what a new machine must keep its own of.
	machinesOwn = []string{"/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/localtime", "/etc/timezone", "/etc/resolv.conf", "/etc/machine-id"}
	pathLike    = regexp.MustCompile(`[\w./@+~-]+`)
)

// Collect reads the files that make this machine a control-plane node. A link is stored as its target's content.
func Collect(h *host.Host, certs pki.Dir) ([]File, error) {
	c := &collector{h: h, room: maxFiles - 2<<20, followed: map[string]bool{}}
	c.kubelet()
	for _, spec := range kubeconfig.Specs {
		c.add(kubeconfig.Path(spec.File))
	}
	c.add(certs.Files()...)
	// Elsewhere a directory may be shared with other software.
	if api.Within(filepath.Dir(filepath.Clean(string(certs))), kubeconfig.Dir) {
		c.tree(string(certs))
	}
	for _, path := range c.visible(manifest.Dir) {
		if file := c.load(path); file != nil {
			if pod, err := manifest.Parse(file.Data); err == nil {
				c.inputs(pod)
			}
		}
	}
	slices.SortFunc(c.Files, func(a, b File) int { return cmp.Compare(a.Path, b.Path) })
	return c.Files, c.err
}

// collector stops at its first error.
type collector struct {
	Backup
	h        *host.Host
	room     int64
	followed map[string]bool
	err      error
}

// kubelet stores the rotated certificate inside kubelet.conf. As a file of its own it would stop
// the rotation, which insists on a link there.
func (c *collector) kubelet() {
	c.add(kubelet.ConfigFile, kubelet.FlagsFile, kubelet.InstanceFile, kubelet.RecordFile, "/etc/default/kubelet", "/etc/sysconfig/kubelet")
	if config, err := kubelet.ReadConfig(c.h); err == nil {
		c.add(config.Authentication.X509.ClientCAFile, config.TLSCertFile, config.TLSPrivateKeyFile)
	}
	if stored := c.load(kubeconfig.KubeletPath); stored != nil {
		file, err := kubeconfig.LoadEmbedded(c.h, stored.Path)
		if err == nil {
			// The rotated file holds both, and a kubelet takes the first block of the key's data for the key.
			user := file.User
			user.ClientCertificateData, user.ClientKeyData = blocks(user.ClientCertificateData, "CERTIFICATE"), blocks(user.ClientKeyData, "PRIVATE KEY")
			stored.Data = file.Bytes()
		}
		stored.Mode, c.err = host.Private, err
	}
}

// blocks keeps the PEM blocks whose type ends in kind.
func blocks(data []byte, kind string) (kept []byte) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if strings.HasSuffix(block.Type, kind) {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	return kept
}

// inputs adds what a pod's flags name, and the single files that it mounts to read.
func (c *collector) inputs(pod *corev1.Pod) {
	for _, path := range manifest.InputFiles(pod) {
		c.follow(pod, path)
	}
	// Some flags take a list of files.
	for _, arg := range manifest.Args(pod) {
		if strings.Contains(arg.Value, ",") {
			c.mentioned(pod, arg.Value, "")
		}
	}
	for _, mount := range manifest.Container(pod).VolumeMounts {
		if path, mounted := manifest.HostPath(pod, mount.MountPath); mounted && mount.ReadOnly {
			c.follow(pod, path)
		}
	}
}

// follow adds a file and those that it names in turn, as an admission config or a webhook's kubeconfig does.
func (c *collector) follow(pod *corev1.Pod, path string) {
	if key := pod.Name + path; !c.followed[key] {
		c.followed[key] = true
		if file := c.load(path); file != nil && !strings.HasPrefix(string(file.Data), "-----BEGIN") {
			c.mentioned(pod, string(file.Data), filepath.Dir(path))
		}
	}
}

// mentioned follows each word of text that is a file: a path in the container, or one relative to dir on the host.
func (c *collector) mentioned(pod *corev1.Pod, text, dir string) {
	for _, word := range pathLike.FindAllString(text, -1) {
		path, mounted := manifest.HostPath(pod, word)
		if dir != "" && filepath.IsLocal(word) {
			path, mounted = filepath.Join(dir, word), true
		}
		if _, err := os.Stat(c.h.Path(path)); mounted && err == nil {
			c.follow(pod, path)
		}
	}
}

func (c *collector) tree(dir string) {
	for _, path := range c.visible(dir) {
		if info, err := os.Lstat(c.h.Path(path)); err == nil && info.IsDir() {
			c.tree(path)
		} else {
			c.add(path)
		}
	}
}

func (c *collector) visible(dir string) []string {
	paths, err := c.h.Visible(dir)
	c.err = cmp.Or(c.err, err)
	return paths
}

func (c *collector) add(paths ...string) {
	for _, path := range paths {
		c.load(path)
	}
}

// load returns nil for what is absent or no regular file. The result is valid until the next call.
func (c *collector) load(path string) *File {
	path = filepath.Clean(path)
	if c.err != nil || !filepath.IsAbs(path) || slices.ContainsFunc(machinesOwn, func(own string) bool { return api.Within(path, own) }) {
		return nil
	}
	if known := c.File(path); known != nil {
		return known
	}
	info, err := os.Stat(c.h.Path(path))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil
	}
	if c.err = err; err != nil {
		return nil
	}
	if c.room -= cost(info.Size()); c.room < 0 {
		c.err = report.WithFix(fmt.Errorf("with %s, the node's files exceed the %d MiB that a backup holds besides etcd", path, maxFiles>>20),
			"keep large files out of the certificates and manifests directories")
		return nil
	}
	file := File{Path: path, Mode: info.Mode().Perm()}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok {
		file.UID, file.GID = int(owner.Uid), int(owner.Gid)
	}
	if file.Data, c.err = c.h.ReadFile(path); c.err != nil {
		return nil
	}
	c.Files = append(c.Files, file)
	return &c.Files[len(c.Files)-1]
}
