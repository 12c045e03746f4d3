package preflight

import (
	"context"
	"errors"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/machine/kubelet"
)

func (m *machine) installedKubelet(ctx context.Context, h *host.Host) (*version.Version, error) {
	return m.kubelet.Get(func() (*version.Version, error) { return kubelet.VersionOf(ctx, h, "kubelet") })
}

func (m *machine) checkKubeletVersion(ctx context.Context, h *host.Host) Result {
	installed, err := m.installedKubelet(ctx, h)
	if err != nil {
		return Failf("cannot learn the kubelet's version: %v; install kubelet %s on the PATH", err, m.Release)
	}
	switch target := m.Release.Version; {
	case installed.Minor() > target.Minor():
		newer := Failf("the kubelet (v%s) is newer than the control plane (%s); install kubelet %s", installed, m.Release, m.Release)
		if !m.ControlPlane {
			// kubeadm lets such a worker join, and it mostly works.
			return newer.asWarnings()
		}
		return newer
	case installed.Minor()+release.MaxKubeletLag < target.Minor():
		return Failf("the kubelet (v%s) is more than %d minor versions behind the control plane; install kubelet %s", installed, release.MaxKubeletLag, m.Release)
	}
	return Result{}
}

func checkKubeletService(ctx context.Context, h *host.Host) Result {
	switch service, err := h.Service(ctx, string(release.Kubelet)); {
	case errors.Is(err, host.ErrNoInitSystem):
		return Warnf("%v, so you will have to start the kubelet yourself", err)
	case err != nil:
		return Warnf("cannot ask about the kubelet service: %v", err)
	case !service.Exists:
		return Warnf("there is no kubelet service; install the kubelet's package, or its unit file")
	case !service.Enabled:
		return Warnf("the kubelet service is not enabled, so the node will not survive a reboot; run systemctl enable kubelet")
	}
	return Result{}
}

// aboutKubeletSetting turns errors into warnings where another tool may yet change the kubelet's settings.
func (m *machine) aboutKubeletSetting(result Result) Result {
	return lo.Ternary(m.settings.Managed, result, result.asWarnings())
}
