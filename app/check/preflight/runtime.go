package preflight

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cri"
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
