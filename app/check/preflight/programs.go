package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
)

const (
	// runtimeStartTime is allowed to a runtime that was started just before this command.
	runtimeStartTime = 2 * time.Second
	// runtimeAnswerTime is allowed to one that is there but busy.
	runtimeAnswerTime = 20 * time.Second
)

func (m *machine) runtimeInfo(ctx context.Context, h *host.Host) (cri.Info, error) {
	return m.runtime.Get(func() (cri.Info, error) {
		runtime := cri.At(h, m.Registration.CRISocket)
		starting := wait.GracePeriod{Limit: runtimeStartTime, Since: time.Now()}
		err := wait.For(ctx, h.Log, "the container runtime", runtimeAnswerTime, func(ctx context.Context) error {
			err := runtime.Ping(ctx)
			if h.DryRun() {
				return wait.Fatal(err)
			}
			return starting.Check(err)
		})
		if err != nil {
			return cri.Info{}, err
		}
		return runtime.Info(ctx)
	})
}

func (m *machine) checkRuntime(ctx context.Context, h *host.Host) Result {
	_, err := m.runtimeInfo(ctx, h)
	switch {
	case err == nil:
		return Result{}
	case h.DryRun() && errors.Is(err, fs.ErrPermission):
		return Warnf("the container runtime and its images were not checked, since this user may not use its socket; to check them, run the command with sudo")
	}
	return Failf("container runtime is not running: %v; %s", err, cri.StartAdvice(m.Registration.CRISocket, err))
}

func (m *machine) checkRuntimeVersion(ctx context.Context, h *host.Host) Result {
	info, err := m.runtimeInfo(ctx, h)
	return WarnIf(err == nil && m.Release.WantsRuntimeConfig && !info.TellsKubelet,
		"%s %s cannot tell the kubelet its cgroup driver, which a coming Kubernetes release will require; upgrade it (containerd can from 2.0)", info.Name, info.Version)
}

func (m *machine) checkCgroupDriver(ctx context.Context, h *host.Host) Result {
	info, err := m.runtimeInfo(ctx, h)
	if err != nil {
		return Result{}
	}
	problem, fix := CgroupDriverMismatch(info, m.settings.CgroupDriver())
	switch {
	case problem == "":
		return Result{}
	case info.CgroupDriver == cri.Systemd:
		// runc then refuses every pod. The other way round, pods start and may be restarted later.
		return m.aboutKubeletSetting(Failf("%s; %s", problem, fix))
	}
	return Warnf("%s; %s", problem, fix)
}

// CgroupDriverMismatch says how a runtime and a kubelet with that driver disagree, or nothing if they do not.
func CgroupDriverMismatch(runtime cri.Info, kubeletDriver string) (problem, fix string) {
	if runtime.TellsKubelet || runtime.CgroupDriver == "" || runtime.CgroupDriver == kubeletDriver {
		return "", ""
	}
	problem = fmt.Sprintf("the kubelet's cgroup driver is %s, but that of %s is %s", kubeletDriver, runtime.Name, runtime.CgroupDriver)
	if runtime.CgroupDriver == cri.Systemd {
		return problem, "set cgroupDriver: systemd in the KubeletConfiguration"
	}
	return problem, "set SystemdCgroup = true in /etc/containerd/config.toml and restart containerd"
}

func (m *machine) installedKubelet(ctx context.Context, h *host.Host) (*version.Version, error) {
	return m.kubelet.Get(func() (*version.Version, error) { return kubelet.VersionOf(ctx, h, "kubelet") })
}

func (m *machine) checkKubeletVersion(ctx context.Context, h *host.Host) Result {
	installed, err := m.installedKubelet(ctx, h)
	if err != nil {
		return Failf("cannot learn the kubelet's version: %v; install kubelet %s on the PATH, as `slipway prepare` does", err, m.Release)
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
