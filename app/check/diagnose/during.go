// Package diagnose finds out why a node's kubelet, runtime or control plane does not come up,
// from what those programs themselves say.
package diagnose

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	apiwait "k8s.io/apimachinery/pkg/util/wait"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/cri"
)

const (
	lookInterval = time.Second
	// explainTime bounds the search for evidence once a wait has failed.
	explainTime = 5 * time.Second
)

// Runtime stands for the container runtime where a Problem names a component.
const Runtime release.Component = "runtime"

// Scope is what to watch: the kubelet, the runtime at Socket, and the static pods of Components.
// What happened before Since does not count.
type Scope struct {
	Socket     string
	Components []release.Component
	Since      time.Time
}

// Problem is something that is wrong with one component.
type Problem struct {
	Component release.Component
	*report.Failure
	// certain means that waiting will not fix it.
	certain bool
}

// During runs await, and cancels it as soon as a failure in the scope is certain. That failure,
// or await's own with the best evidence there is, comes back as a *report.Failure.
func During(ctx context.Context, h *host.Host, scope Scope, await func(context.Context) error) error {
	if h.DryRun() {
		return await(ctx)
	}
	return newWatcher(node{h, cri.At(h, scope.Socket)}, scope).during(ctx, lookInterval, await)
}

// Examine returns what is wrong in the scope at this moment, causes before their effects.
func Examine(ctx context.Context, h *host.Host, scope Scope) []Problem {
	w := newWatcher(node{h, cri.At(h, scope.Socket)}, scope)
	w.thorough = true
	return w.look(ctx)
}

func (w *watcher) during(ctx context.Context, interval time.Duration, await func(context.Context) error) error {
	watched, stop := context.WithCancel(ctx)
	defer stop()
	verdict := make(chan *report.Failure, 1)
	go func() {
		verdict <- w.watch(watched, interval)
		stop()
	}()
	err := await(watched)
	if err == nil || ctx.Err() != nil {
		return err
	}
	stop()
	if failure := <-verdict; failure != nil {
		return failure
	}
	return w.explain(ctx, err)
}

// watch returns the first certain failure, or nil once ctx ends.
func (w *watcher) watch(ctx context.Context, interval time.Duration) (certain *report.Failure) {
	_ = apiwait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (bool, error) {
		// A look that was cut short proves nothing.
		if problem, found := lo.Find(w.look(ctx), func(p Problem) bool { return p.certain }); found && ctx.Err() == nil {
			certain, problem.Failure.Component = problem.Failure, string(problem.Component)
		}
		return certain != nil, nil
	})
	return certain
}

// explain adds the likeliest cause to the error of a wait.
func (w *watcher) explain(ctx context.Context, err error) error {
	timedOut := errors.Is(err, wait.ErrTimeout) || errors.Is(err, context.DeadlineExceeded)
	if !timedOut {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, explainTime)
	defer cancel()
	w.thorough = true
	if problems := w.look(ctx); len(problems) > 0 {
		cause := problems[0]
		return &report.Failure{Err: fmt.Errorf("%w\n%w", err, cause.Err), Evidence: cause.Evidence, Fix: cause.Fix, Component: string(cause.Component)}
	}
	component, complaints := w.complaints(ctx, err)
	if complaints == nil {
		return report.WithFix(err, "nothing has crashed or logged an error; check the address and port above, or allow more time under `timeouts` in the config")
	}
	return &report.Failure{
		Err:       fmt.Errorf("%w\n%s is running, and last complained of this", err, component),
		Evidence:  complaints,
		Component: string(component),
		Fix:       advise(component, complaints, "fix what it reports, or allow more time under `timeouts` in the config"),
	}
}
