package manifest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/pki"
)

// Dir is where the kubelet looks for static pods.
const Dir = "/etc/kubernetes/manifests"

// Path is where a component's manifest lies.
func Path(component release.Component) string { return filepath.Join(Dir, string(component)+".yaml") }

// Paths returns the Path of each component.
func Paths(components []release.Component) []string {
	return lo.Map(components, func(component release.Component, _ int) string { return Path(component) })
}

// Present lists the components that have a manifest here, etcd first.
func Present(h *host.Host) []release.Component {
	return slices.DeleteFunc(slices.Clone(All), func(component release.Component) bool { return !h.Exists(Path(component)) })
}

// Gather finds the facts on this machine, apart from the proxy settings. A member that joined others keeps the peers of its manifest.
func Gather(h *host.Host, node *api.Node) Facts {
	certs := pki.Dir(node.Cluster.CertificatesDir)
	facts := Facts{
		TrustDirs:  slices.DeleteFunc(slices.Clone(optionalTrustDirs), func(dir string) bool { return !h.Exists(dir) }),
		ExternalCA: h.Exists(certs.Cert(pki.ClusterCA)) && !h.Exists(certs.Key(pki.ClusterCA)),
	}
	if pod, err := Read(h, release.Etcd); err == nil && Args(pod).Get("initial-cluster-state") == "existing" {
		facts.EtcdPeers = Args(pod).Get("initial-cluster")
	}
	return facts
}

// ProxyEnv returns this process's HTTP proxy settings, which the components inherit.
func ProxyEnv() []corev1.EnvVar {
	var env []corev1.EnvVar
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); value != "" && IsProxyVariable(name) {
			env = append(env, corev1.EnvVar{Name: name, Value: value})
		}
	}
	return lastByName(env, func(v corev1.EnvVar) string { return v.Name })
}

// IsProxyVariable reports whether a variable of that name configures an HTTP proxy.
func IsProxyVariable(name string) bool { return strings.HasSuffix(strings.ToLower(name), "_proxy") }

// Read loads a component's manifest. The error for an absent one matches fs.ErrNotExist.
func Read(h host.Reader, component release.Component) (*corev1.Pod, error) {
	data, err := h.ReadFile(Path(component))
	if err != nil {
		return nil, err
	}
	pod, err := Parse(data)
	return pod, report.Wrap(err, "%s", Path(component))
}

// Parse reads a manifest, which has at least one container.
func Parse(data []byte) (*corev1.Pod, error) {
	pod := &corev1.Pod{}
	if err := yaml.Unmarshal(data, pod); err != nil {
		return nil, err
	}
	if len(pod.Spec.Containers) == 0 {
		return nil, errors.New("it is not a pod with a container")
	}
	return pod, nil
}

// File returns the file for a pod. If the one on disk means the same, it is returned instead,
// so that a difference in spelling never restarts a component.
func File(h host.Reader, component release.Component, pod *corev1.Pod) (host.File, error) {
	file := host.File{Path: Path(component), Mode: host.Private}
	var err error
	if current, readErr := Read(h, component); readErr == nil && Same(current, pod) {
		file.Data, err = h.ReadFile(file.Path)
	} else {
		file.Data, err = yaml.Marshal(pod)
	}
	return file, err
}

// Same reports whether two pods differ in no more than the order of their flags and variables.
func Same(a, b *corev1.Pod) bool { return equality.Semantic.DeepEqual(Canonical(a), Canonical(b)) }

// Canonical returns a copy with the flags and variables of the component's container sorted.
func Canonical(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	container := Container(pod)
	if len(container.Command) > 1 && !slices.ContainsFunc(container.Command[1:], func(word string) bool { return !strings.HasPrefix(word, "--") }) {
		container.Command = append(container.Command[:1], api.ParseArgs(container.Command).Sorted().Strings()...)
	}
	container.Env = lastByName(container.Env, func(v corev1.EnvVar) string { return v.Name })
	return pod
}
