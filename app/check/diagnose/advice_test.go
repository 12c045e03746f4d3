package diagnose

import (
	"strings"
	"testing"

	"slipway/api/release"
)

func TestAMissingFileIsNotAlwaysTheCause(t *testing.T) {
	wantAdvice(t, release.Kubelet, map[string]string{
		"unable to load bootstrap kubeconfig: stat /etc/kubernetes/bootstrap-kubelet.conf: no such file or directory": "certificate has expired",
		"open /var/lib/kubelet/config.yaml: no such file or directory":                                                "create that file",
	})
}

func TestTheSandboxImageIsToldFromAComponentsImage(t *testing.T) {
	wantAdvice(t, release.Etcd, map[string]string{
		`failed to get sandbox image "r/pause:1": failed to pull image "r/pause:1"`:                  "sandbox image",
		`CreatePodSandboxError: "failed to pull image "r/pause:1": failed to pull and unpack image"`: "sandbox image",
		`ErrImagePull: "failed to pull and unpack image "r/etcd:1"`:                                  "imageRepository",
	})
}

func wantAdvice(t *testing.T, component release.Component, cases map[string]string) {
	t.Helper()
	for said, want := range cases {
		if got := advise(component, []string{said}, ""); !strings.Contains(got, want) {
			t.Errorf("for %q the advice is %q", said, got)
		}
	}
}
