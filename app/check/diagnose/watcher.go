// Package diagnose finds out why a node's kubelet, runtime or control plane does not come up,
// from what those programs themselves say.
package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"
	apiwait "k8s.io/apimachinery/pkg/util/wait"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/cri"
	"slipway/app/machine/manifest"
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

const (
	// stoppedFor is how long a service must stay down. containerd's unit restarts it after five seconds.
	stoppedFor = 6 * time.Second
	// stuckFor is how long a failure must last whose words suggest that it may pass.
	stuckFor = 30 * time.Second
)

// watcher remembers what earlier looks saw, since the kubelet soon removes a dead container and its log.
type watcher struct {
	source
	Scope
	// thorough spends what it takes and reports all that is amiss, for a last look or an only one.
	thorough bool

	runtimeDown, kubeletDown time.Time
	// kubeletStart is that of the newest kubelet process seen.
	kubeletStart time.Time
	// kubeletDeaths holds the starts of those that were seen dead.
	kubeletDeaths []time.Time
	crashes       map[release.Component][]crash
	// lastUnhealthy is when a running component last failed its probe while another that needs it had crashed.
	lastUnhealthy map[release.Component]time.Time
	// kubeletJournal is read at most once in a look.
	kubeletJournal func() []entry
}

func newWatcher(source source, scope Scope) *watcher {
	scope.Components = lo.Filter(manifest.All, func(c release.Component, _ int) bool { return slices.Contains(scope.Components, c) })
	return &watcher{source: source, Scope: scope, crashes: map[release.Component][]crash{}, lastUnhealthy: map[release.Component]time.Time{}}
}

// look returns what is wrong now, causes before their effects.
func (w *watcher) look(ctx context.Context) []Problem {
	w.kubeletJournal = sync.OnceValue(func() []entry { return w.journal(ctx, string(release.Kubelet), w.Since) })
	if problem := w.lookAtRuntime(ctx); problem != nil {
		// Without a runtime the kubelet exits, and nothing is known of the pods.
		return []Problem{*problem}
	}
	problems := []*Problem{w.lookAtKubelet(ctx)}
	for _, component := range w.Components {
		problems = append(problems, w.lookAtPod(ctx, component))
	}
	return lo.FromSlicePtr(lo.Compact(problems))
}

func (w *watcher) lookAtRuntime(ctx context.Context) *Problem {
	err := w.ping(ctx)
	if err == nil {
		w.runtimeDown = time.Time{}
		return nil
	}
	w.runtimeDown = cmp.Or(w.runtimeDown, w.now())
	down := w.now().Sub(w.runtimeDown)
	problem := newProblem(Runtime, "the container runtime does not answer")
	problem.Evidence = []string{presentable(err.Error())}
	problem.Fix = cri.StartAdvice(w.Socket, err)
	problem.certain = down >= 2*stuckFor
	if unit := cri.ServiceName(w.Socket); unit != "" && (down >= stoppedFor || w.thorough) {
		// One whose service is up is starting or busy.
		if service, err := w.Service(ctx, unit); err == nil && service.Exists && !service.Running && !strings.HasPrefix(service.State, "start") {
			problem.Err = fmt.Errorf("the container runtime is not running: the service %s is %s", unit, describeState(service))
			problem.certain = true
			if exits := exitsIn(w.journal(ctx, unit, w.Since)); len(exits) > 0 && service.State != "dead" {
				problem.Evidence = append(problem.Evidence, exits[len(exits)-1].words...)
			}
		}
	}
	return problem
}

// complaints finds a running program that logs errors: one that err names, or else the first in the scope.
func (w *watcher) complaints(ctx context.Context, err error) (release.Component, []string) {
	suspects := slices.DeleteFunc(slices.Clone(w.Components), func(c release.Component) bool { return !strings.Contains(err.Error(), string(c)) })
	if len(suspects) == 0 && !strings.Contains(err.Error(), string(release.Kubelet)) {
		suspects = w.Components
	}
	for _, component := range suspects {
		if runs, _ := w.Containers(ctx, component); len(runs) > 0 {
			if words := complaints(w.log(runs[0])); words != nil {
				return component, words
			}
		}
	}
	return release.Kubelet, complaints(texts(w.kubeletJournal()))
}

func newProblem(component release.Component, message string) *Problem {
	return &Problem{Component: component, Failure: &report.Failure{Err: errors.New(message)}}
}

func texts(entries []entry) []string {
	return lo.FilterMap(entries, func(entry entry, _ int) (string, bool) { return entry.text, !entry.bySystemd })
}
