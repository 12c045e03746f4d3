package converge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/check/diagnose"
	"slipway/app/check/health"
	"slipway/app/client/cri"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/render"
)

// quorumTimeout is how long an etcd that had no quorum before its restart is given to find one.
const quorumTimeout = 30 * time.Second

// ErrNoQuorum is in the chain of the error of a change that was made while etcd had none.
var ErrNoQuorum = errors.New("this node runs with its new files, but etcd still has no quorum")

// swapMarker is an empty file that tells a kubelet which slipway has stopped from one that an admin has.
const swapMarker = kubelet.Dir + "/slipway-restarting.v1"

// CutShort reports whether a run was killed that had stopped the kubelet.
func CutShort(h *host.Host) bool { return h.Exists(swapMarker) }

// roll is where every change to a running node is made, forward or back: it asks the guards, takes the
// node's turn, writes the files, restarts what is older than its files, and waits until the node is healthy.
func (c *Change) roll(ctx context.Context, h *host.Host, p *Plan) error {
	if err := cmp.Or(p.Refuse(Data, Start), c.FindRestarts(ctx, h, p)); err != nil {
		return err
	}
	c.Warn(h, p)
	err := c.awaitTurn(ctx, h, p)
	if err == nil {
		err = c.handOver(ctx, h, p)
	}
	if err != nil {
		return err
	}
	if err := c.settleKubelet(ctx, h, p); err != nil {
		return err
	}
	since := time.Now()
	files := slices.DeleteFunc(slices.Clone(p.Files), isKubeletFile)
	if len(p.Restarts) == 0 {
		err = h.WriteFiles(ctx, files)
	} else {
		err = c.swap(ctx, h, p.Restarts, files)
	}
	if err == nil {
		err = h.Quietly().RemoveFile(ctx, swapMarker)
	}
	if err != nil {
		return err
	}
	if !p.outOfService {
		if err := Await(ctx, h, c.Node, since, manifest.Present(h), p.Timeout); err != nil || p.goesBack {
			return err
		}
		return c.confirmReplaced(ctx, h, p)
	}
	if err := c.awaitQuorum(ctx, h, p, since); err != nil {
		return err
	}
	return Await(ctx, h, c.Node, since, manifest.Present(h), p.Timeout)
}

// awaitQuorum counts from the member's start, since a kubelet whose API server hangs takes half a minute to start any pod.
func (c *Change) awaitQuorum(ctx context.Context, h *host.Host, p *Plan, since time.Time) error {
	if h.DryRun() {
		return nil
	}
	own := []release.Component{release.Etcd}
	err := diagnose.During(ctx, h, diagnose.Scope{Socket: c.Node.Registration.CRISocket, Components: own, Since: since}, func(ctx context.Context) error {
		return h.Await(ctx, "etcd to start", p.Timeout, func(ctx context.Context) error {
			return lo.Ternary(rollout.Stopped(ctx, h, c.Node, release.Etcd), errors.New("the kubelet has not started its container"), nil)
		})
	})
	if err != nil {
		return err
	}
	if err = Await(ctx, h.Quietly(), c.Node, since, own, quorumTimeout); errors.Is(err, wait.ErrTimeout) {
		return report.WithFix(ErrNoQuorum, "run the same command on the other control-plane nodes; etcd returns once most of them are back")
	}
	return err
}

// settleKubelet writes the kubelet's files, and restarts it if the plan says so.
func (c *Change) settleKubelet(ctx context.Context, h *host.Host, p *Plan) error {
	files := slices.DeleteFunc(slices.Clone(p.Files), func(file host.File) bool { return !isKubeletFile(file) })
	if err := h.WriteFiles(ctx, files); err != nil || !p.RestartsKubelet {
		return err
	}
	if err := c.adaptKubeletFlags(ctx, h, p); err != nil {
		return err
	}
	since := time.Now()
	if err := c.restartKubelet(ctx, h, p); err != nil {
		return err
	}
	return Await(ctx, h.Quietly(), c.Node, since, nil, p.Timeout)
}

// restartKubelet first lets the API server drain if the kubelet is a new one, which may stop etcd from under it.
func (c *Change) restartKubelet(ctx context.Context, h *host.Host, p *Plan) error {
	if p.NewKubelet && slices.Contains(p.Restarts, release.APIServer) && rollout.Drains(ctx, h) {
		return c.swap(ctx, h, []release.Component{release.APIServer}, nil)
	}
	return h.ControlService(ctx, host.Restart, kubelet.ServiceName)
}

// adaptKubeletFlags is for what has changed since the kubelet last started: its package, or the host's name.
// If its flags or its version cannot be read, the restart shows whether it can start.
func (c *Change) adaptKubeletFlags(ctx context.Context, h *host.Host, p *Plan) error {
	args, err := kubelet.ReadFlags(h)
	if err != nil {
		return nil //nolint:nilerr // See above.
	}
	adapted := render.WithOwnName(h.Log, args, c.Node, p.Facts)
	if installed, err := p.Facts.InstalledKubelet(); err == nil {
		adapted = render.WithoutRefusedFlags(h.Log, adapted, installed)
	}
	if slices.Equal(adapted, args) {
		return nil
	}
	file, err := kubelet.EncodeFlags(adapted)
	if err != nil {
		return err
	}
	return h.WriteFile(ctx, file)
}

// confirmReplaced fails if what has answered in the place of a restarted component is not the pod of its manifest.
func (c *Change) confirmReplaced(ctx context.Context, h *host.Host, p *Plan) error {
	for _, component := range lo.Ternary(h.DryRun(), nil, p.Restarts) {
		if difference := rollout.Differs(ctx, h, c.Node.Registration.CRISocket, component); difference != "" {
			return report.WithFix(fmt.Errorf("the %s that runs is not the one of %s: %s", component, manifest.Path(component), difference),
				"remove the other definition of that pod; `slipway doctor` finds one in %s", manifest.Dir)
		}
	}
	return nil
}

// swap replaces pods while the kubelet is stopped.
func (c *Change) swap(ctx context.Context, h *host.Host, components []release.Component, files []host.File) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// From here on an interrupt would leave the node with no control plane.
	ctx = context.WithoutCancel(ctx)
	if err := h.Quietly().WriteFile(ctx, host.File{Path: swapMarker, Mode: host.Private}); err != nil {
		return err
	}
	err := rollout.StopBeside(ctx, h, cri.At(h, c.Node.Registration.CRISocket), components,
		func() error { return h.WriteFiles(ctx, files) }, func(drained time.Time) { c.turn.handOverAt(ctx, h, drained) })
	return errors.Join(err, h.ControlService(ctx, host.Start, kubelet.ServiceName))
}

// Resume starts the kubelet of a node whose first init or join did not finish, and replaces the components whose
// files have been corrected since. It waits for nothing, since the node may never have been healthy.
func (c *Change) Resume(ctx context.Context, h *host.Host, credentials ...string) error {
	// Until it has reached an API server, a kubelet never drops the old version of a static pod.
	credentials = append(credentials, manifest.Paths(manifest.Present(h))...)
	p, err := c.Plan(ctx, h, nil)
	if err != nil {
		return err
	}
	// A runtime that is down is named by the caller's wait.
	runtime := cri.At(h, c.Node.Registration.CRISocket)
	stale, _ := rollout.Stale(ctx, h, runtime, nil)
	stale = append(stale, rollout.Misnamed(ctx, h, runtime, c.Node.Registration.Name)...)
	if stale = c.toRestart(h, p, stale); len(stale) == 0 {
		return kubelet.EnsureRunning(ctx, h, credentials...)
	}
	for _, component := range stale {
		p.pods[component].stops = healthy(ctx, h, component) || component == release.Etcd && !rollout.Stopped(ctx, h, c.Node, component)
	}
	defer c.turn.end()
	if err := c.awaitTurn(ctx, h, p); err != nil {
		return err
	}
	// The quorum may need this node's etcd, so nothing but a kill leaves the kubelet stopped.
	ctx = context.WithoutCancel(ctx)
	return errors.Join(rollout.Stop(ctx, h, runtime, stale, nil), kubelet.EnsureRunning(ctx, h, credentials...))
}

// Await waits until the kubelet and the components are healthy, and gives up as soon as one has certainly failed since that time.
func Await(ctx context.Context, h *host.Host, node *api.Node, since time.Time, components []release.Component, timeout time.Duration) error {
	if h.DryRun() {
		return nil
	}
	scope := diagnose.Scope{Socket: node.Registration.CRISocket, Components: components, Since: since}
	return diagnose.During(ctx, h, scope, func(ctx context.Context) error {
		if err := health.AwaitKubelet(ctx, h, node.Timeouts.KubeletHealthCheck.Duration); err != nil {
			return err
		}
		return health.Await(ctx, h, components, timeout)
	})
}

func healthy(ctx context.Context, h *host.Host, component release.Component) bool {
	probe, err := health.For(h, component)
	return err == nil && probe.Serves(ctx, h.Log)
}
