// Package rollout is the one way to restart control-plane components.
package rollout

import (
	"context"
	"errors"
	"slices"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/check/diagnose"
	"slipway/app/check/health"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

// quorumTimeout is how long an etcd that had no quorum before its restart is given to find one.
const quorumTimeout = 30 * time.Second

// swapMarker is an empty file that tells a kubelet which slipway has stopped from one that an admin has.
const swapMarker = kubelet.Dir + "/slipway-restarting.v1"

// Rollout brings a node's processes in line with its files.
type Rollout struct {
	Node *api.Node
	// KubeletFiles are written first. Files are written in order, once the kubelet has proved that it starts.
	KubeletFiles, Files []host.File
	// Triggers, unless nil, are the only files whose age calls for a restart.
	Triggers []string
	// SpareEtcd never restarts etcd, and RestartKubelet always restarts the kubelet.
	SpareEtcd, RestartKubelet bool
	// Timeout bounds the wait for the components.
	Timeout time.Duration
}

// Changed returns the files that differ from those on disk.
func Changed(h *host.Host, files []host.File) []host.File {
	return slices.DeleteFunc(slices.Clone(files), h.Holds)
}

// Affected lists the components that Apply would restart.
func (r Rollout) Affected(ctx context.Context, h *host.Host) ([]release.Component, error) {
	if !r.Node.ControlPlane {
		return nil, nil
	}
	runtime := cri.At(h, r.Node.Registration.CRISocket)
	// A kubelet that is stopped will have read the present manifests by the time that Apply writes.
	lastRead := time.Now()
	if service, _ := h.Service(ctx, kubelet.ServiceName); service.Running {
		lastRead = service.Started
	}
	after := h.Trial()
	if err := after.WriteFiles(ctx, r.Files); err != nil {
		return nil, err
	}
	stale, err := staleBy(ctx, after, runtime, r.Triggers)
	if err != nil && !h.DryRun() {
		return nil, report.WithFix(err, "%s", cri.StartAdvice(runtime.Socket, err))
	}
	stale = append(stale, unstarted(ctx, after, runtime, lastRead)...)
	return toRestart(after, r.Node, slices.DeleteFunc(stale, func(c release.Component) bool { return r.SpareEtcd && c == release.Etcd })), nil
}

// Apply writes the files, restarts what is older than its files, and waits until the node is healthy.
func (r Rollout) Apply(ctx context.Context, h *host.Host) error {
	affected, err := r.Affected(ctx, h)
	if err != nil {
		return err
	}
	turn, err := awaitTurn(ctx, h, r.Node, affected)
	if err != nil {
		return err
	}
	defer turn.end()
	if err := r.settleKubelet(ctx, h, len(affected) > 0); err != nil {
		return err
	}
	since := time.Now()
	if len(affected) == 0 {
		err = h.WriteFiles(ctx, r.Files)
	} else if err = turn.handOver(ctx, h); err == nil {
		err = r.swap(ctx, h, affected)
	}
	if err == nil {
		err = h.Quietly().RemoveFile(ctx, swapMarker)
	}
	if err != nil || h.DryRun() {
		return err
	}
	if !turn.noQuorum {
		return r.await(ctx, h, since, manifest.Present(h), r.Timeout)
	}
	if err = r.await(ctx, h, since, manifest.Present(h), quorumTimeout); errors.Is(err, wait.ErrTimeout) {
		return report.WithFix(errors.New("this node runs with its new files, but etcd still has no quorum"),
			"run the same command on the other control-plane nodes; etcd returns once most of them are back")
	}
	return err
}

// settleKubelet restarts the kubelet if it is stale, and also before any swap: a kubelet that cannot
// start, with a binary or a config that was changed under it, must be found while the pods still run.
func (r Rollout) settleKubelet(ctx context.Context, h *host.Host, swapping bool) error {
	if err := h.WriteFiles(ctx, r.KubeletFiles); err != nil {
		return err
	}
	service, err := h.Service(ctx, kubelet.ServiceName)
	if err != nil && !h.DryRun() {
		return report.WithFix(err, "slipway restarts components through the kubelet's service, so it needs systemd or OpenRC")
	}
	stale := r.Triggers == nil && kubelet.Stale(h, service) && (!service.Started.IsZero() || len(r.KubeletFiles) > 0)
	if service.Running && !swapping && !stale && !r.RestartKubelet {
		return nil
	}
	since := time.Now()
	if err := h.ControlService(ctx, host.Restart, kubelet.ServiceName); err != nil || h.DryRun() {
		return err
	}
	return r.await(ctx, h, since, nil, r.Timeout)
}

// swap replaces pods while the kubelet is stopped. A running kubelet would give each its whole grace
// period, and then hold the new pod back for having the name of one that is stopping.
func (r Rollout) swap(ctx context.Context, h *host.Host, components []release.Component) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// From here on an interrupt would leave the node with no control plane.
	ctx = context.WithoutCancel(ctx)
	runtime := cri.At(h, r.Node.Registration.CRISocket)
	if err := h.Quietly().WriteFile(ctx, host.File{Path: swapMarker, Mode: host.Private}); err != nil {
		return err
	}
	// The API server that is running has the delay of the manifest that is about to be replaced.
	delay := shutdownDelay(h)
	err := kubelet.Stop(ctx, h)
	if err == nil {
		err = h.WriteFiles(ctx, r.Files)
	}
	if err == nil {
		err = removePods(ctx, h, runtime, components, delay)
	}
	return errors.Join(err, h.ControlService(ctx, host.Start, kubelet.ServiceName))
}

// CutShort reports whether a run was killed that had stopped the kubelet.
func CutShort(h *host.Host) bool { return h.Exists(swapMarker) }

func (r Rollout) await(ctx context.Context, h *host.Host, since time.Time, components []release.Component, timeout time.Duration) error {
	scope := diagnose.Scope{Socket: r.Node.Registration.CRISocket, Components: components, Since: since}
	return diagnose.During(ctx, h, scope, func(ctx context.Context) error {
		if err := health.AwaitKubelet(ctx, h.Quietly(), r.Node.Timeouts.KubeletHealthCheck.Duration); err != nil {
			return err
		}
		return health.Await(ctx, h, components, timeout)
	})
}
