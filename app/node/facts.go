package node

import (
	"context"
	"errors"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/client/etcd"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/rootless"
)

// Fact gives the same answer each time. With an error the fact is unknown, and the value means nothing.
type Fact[T any] func() (T, error)

// Known returns a fact that has been learnt in another way.
func Known[T any](value T) Fact[T] { return func() (T, error) { return value, nil } }

// Facts are all that rendering and the guards know of a node. Those that take time are learnt when first asked for.
type Facts struct {
	Machine manifest.Facts
	// Manifests are the paths of all static pods, also those of other software.
	Manifests []string
	// File gives a file's content. For an absent one the error matches fs.ErrNotExist.
	File func(path string) Fact[[]byte]
	// EtcdHasData reports whether a member has run on the data directory of that pod.
	EtcdHasData func(*corev1.Pod) bool
	// Registered means that the kubelet has a certificate of its own, and so has made its Node.
	Registered, UsesResolved bool
	Hostname                 Fact[string]
	// KubeletName is the one that the kubelet would take at its next start: that of its flag, wherever it is set, or the host's.
	KubeletName      Fact[string]
	InstalledKubelet Fact[release.Release]
	RunningKubelet   Fact[*version.Version]
	// Members are as this node's member sees them. A node without one has none.
	Members    Fact[etcd.Members]
	HasSecrets Fact[bool]
}

// ReadFile makes Facts a host.Reader.
func (f *Facts) ReadFile(path string) ([]byte, error) { return f.File(path)() }

// Observe reads a node. client is nil if the API is not to be asked.
func Observe(ctx context.Context, h *host.Host, node *api.Node, client *cluster.Client) *Facts {
	files := map[string]Fact[[]byte]{}
	f := &Facts{
		Machine: manifest.Gather(h, node), Registered: h.Exists(kubelet.ClientCert),
		File: func(path string) Fact[[]byte] {
			if files[path] == nil {
				data, err := h.ReadFile(path)
				files[path] = func() ([]byte, error) { return data, err }
			}
			return files[path]
		},
		EtcdHasData:      func(pod *corev1.Pod) bool { return etcd.HasData(h, manifest.EtcdDataDir(pod)) },
		Hostname:         sync.OnceValues(kubelet.Hostname),
		InstalledKubelet: sync.OnceValues(func() (release.Release, error) { return kubelet.Version(ctx, h) }),
		RunningKubelet:   sync.OnceValues(func() (*version.Version, error) { return kubelet.RunningVersion(ctx, h) }),
		Members:          sync.OnceValues(func() (etcd.Members, error) { return members(ctx, h, node) }),
		HasSecrets:       sync.OnceValues(func() (bool, error) { return hasSecrets(ctx, h, client) }),
	}
	f.KubeletName = sync.OnceValues(func() (string, error) {
		if name := kubelet.ReadSettings(ctx, h).Args.Get(kubelet.NameFlag); name != "" {
			return strings.ToLower(name), nil
		}
		return f.Hostname()
	})
	// The components' own manifests are read by name, so a directory that cannot be listed hides none of those.
	f.Manifests, _ = h.Visible(manifest.Dir)
	for _, path := range append([]string{kubelet.ConfigFile, kubelet.FlagsFile, rootless.Users, rootless.Groups}, f.Manifests...) {
		f.File(path)
	}
	if h.Exists(kubelet.ResolvedConf) {
		service, _ := h.Service(ctx, "systemd-resolved")
		f.UsesResolved = service.Running
	}
	return f
}

func members(ctx context.Context, h *host.Host, node *api.Node) (etcd.Members, error) {
	if node.EtcdDataDir() == "" {
		return nil, nil
	}
	client, members, err := ExamineEtcd(ctx, h, node, ShortTimeout)
	if err == nil {
		client.Close()
	}
	return members, err
}

func hasSecrets(ctx context.Context, h *host.Host, client *cluster.Client) (bool, error) {
	if client == nil {
		return false, errors.New("the API does not answer")
	}
	var secrets *corev1.SecretList
	err := client.Call(ctx, h, "the list of Secrets", func(ctx context.Context) (err error) {
		secrets, err = client.Core.Secrets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
	return err == nil && len(secrets.Items) > 0, err
}
