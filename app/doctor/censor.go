package doctor

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

const (
	hidden = "[hidden]"
	// shortestSecret keeps a value such as "true" from being hidden wherever it occurs.
	shortestSecret = 8
)

var (
	// objectLine is a line of a log that may quote an API object: an audit event, a body or its hex dump, or a container's spec.
	objectLine = regexp.MustCompile(`(?m)^.*(audit\.k8s\.io/v1\\?"|(Request|Response) Body|\\?"kind\\?": ?\\?"Secret|\b[0-9a-f]{8}  ([0-9a-f]{2} ){2}|EnvVar\{|\\?"env\\?":).*$`)
	// secretShape is a bearer or service account token, a certificate key, or a line of base64 such as a key's.
	secretShape = regexp.MustCompile(`(?i:bearer) \S+|\beyJ[\w-]+\.[\w-]+\.[\w-]*|\b[0-9a-f]{64}\b|[A-Za-z0-9+/]{30,}={1,2}|\b[A-Za-z0-9+]{40,}\b`)
	// secretField is a value in YAML, JSON or a structured log whose name says that it is secret.
	secretField = regexp.MustCompile(`(?i)((?:password|passwd|secret|token|key-data)\\?"?(?::\s*|=)\\?"?)([^\s"\\,}\]]+)`)
)

// censor hides what looks like a secret, and the secrets of this node whatever they look like.
type censor struct{ known *strings.Replacer }

func newCensor(h *host.Host, settings kubelet.Settings, pods map[release.Component]*corev1.Pod) censor {
	texts := settings.Args.Strings()
	secrets := lo.Flatten(lo.Values(settings.Config.StaticPodURLHeader))
	for _, pod := range pods {
		texts = append(texts, manifest.Args(pod).Strings()...)
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			secrets = append(secrets, lo.Map(container.Env, func(v corev1.EnvVar, _ int) string { return v.Value })...)
		}
		for _, path := range manifest.InputFiles(pod) {
			data, _ := h.ReadFile(path)
			if texts = append(texts, string(data)); path == manifest.FileOf(pod, "token-auth-file") {
				secrets = append(secrets, lo.Map(report.Lines(string(data)), func(line string, _ int) string { return strings.SplitN(line, ",", 2)[0] })...)
			}
		}
	}
	for _, match := range secretField.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		secrets = append(secrets, match[2])
	}
	// Of two that begin alike, the longer must be tried first.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return censor{strings.NewReplacer(lo.FlatMap(secrets, func(secret string, _ int) []string {
		return lo.Ternary(len(secret) < shortestSecret, nil, []string{secret, hidden})
	})...)}
}

func (c censor) apply(text string) string {
	text = objectLine.ReplaceAllString(report.Redact(c.known.Replace(text)), "[a line that may quote an object is hidden]")
	return secretShape.ReplaceAllString(secretField.ReplaceAllString(text, "${1}"+hidden), hidden)
}

// withoutValues returns a pod with only the names of its variables and annotations, and no command line but the component's own.
func withoutValues(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	pod.Annotations = lo.MapValues(pod.Annotations, func(value, name string) string {
		return lo.Ternary(strings.HasPrefix(name, "kubeadm.kubernetes.io/"), value, hidden)
	})
	own := manifest.Container(pod)
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			container := &containers[i]
			for j := range container.Env {
				container.Env[j].Value = hidden
			}
			if container != own {
				*container = corev1.Container{Name: container.Name, Image: container.Image}
			}
			for _, probe := range lo.Compact([]*corev1.Probe{container.LivenessProbe, container.ReadinessProbe, container.StartupProbe}) {
				if probe.HTTPGet != nil {
					probe.HTTPGet.HTTPHeaders = nil
				}
			}
		}
	}
	return pod
}
