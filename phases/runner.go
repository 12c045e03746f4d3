// Package phases runs a workflow: a list of phases, from which the `phase` subcommands and
// --skip-phases work too. Each workflow has a package below this one.
package phases

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Phase is one step of a workflow. It has either Run or Sub.
type Phase struct {
	Name, Summary string
	// Heading is the line that stands for its changes in short output. It is left out if the phase makes none.
	Heading string
	// Aliases are the names that other versions of kubeadm have for it.
	Aliases []string
	// After holds the paths of the phases that it waits for, besides those that its parent
	// waits for. Nil means every earlier sibling.
	After []string
	// Hidden phases have no subcommand.
	Hidden bool
	Run    Step
	Sub    []Phase
}

// Step makes something exist, given what exists.
type Step func(context.Context, *host.Host) error

// AtOnce is the After of a phase that waits for no sibling.
var AtOnce = []string{}

// Selection picks phases by paths such as "certs" or "certs/apiserver".
type Selection struct {
	// Only is the phase that was called by name, or "" for the whole workflow.
	Only string
	Skip []string
}

// Whole reports whether no phase was called by name.
func (s Selection) Whole() bool { return s.Only == "" }

// Includes reports whether the phase at path, which has no sub-phases, runs.
func (s Selection) Includes(path string) bool {
	if !s.Whole() {
		return Below(path, s.Only)
	}
	return !slices.ContainsFunc(s.Skip, func(skipped string) bool { return Below(path, skipped) })
}

// Workflow is what every workflow has: the phases chosen, and afterwards its result.
type Workflow struct {
	Selection
	Timings []output.Timing
	// Invitation is what init and join may print of the cluster.
	Invitation output.Invitation
}

// ResolveNames checks the names to skip, and replaces each alias.
func (w *Workflow) ResolveNames(h *host.Host, list []Phase) error {
	paths := map[string]string{}
	var known []string
	for _, phase := range list {
		paths[phase.Name], known = phase.Name, append(known, phase.Name)
		for _, sub := range phase.Sub {
			known = append(known, phase.Name+"/"+sub.Name)
			for _, name := range append([]string{sub.Name}, sub.Aliases...) {
				paths[phase.Name+"/"+name] = phase.Name + "/" + sub.Name
			}
		}
	}
	var skip []string
	for _, name := range w.Skip {
		parent, isAll := strings.CutSuffix(name, "/all")
		switch nearest := api.Nearest(name, known); {
		case paths[name] != "":
			skip = append(skip, paths[name])
		case isAll && paths[parent] != "":
			h.Log.Warnf("%s skips nothing, as in kubeadm; to skip those phases, name %s", name, parent)
		case nearest != "":
			return report.Usage.WithFix(fmt.Errorf("--skip-phases or skipPhases: there is no phase %q", name), "write %s", nearest)
		default:
			return report.Usage.WithFix(fmt.Errorf("--skip-phases or skipPhases: there is no phase %q", name), "choose from %s", strings.Join(known, ", "))
		}
	}
	w.Skip = skip
	return nil
}

// RunPhases starts each chosen phase once those that it waits for are done. The first failure stops all.
func (w *Workflow) RunPhases(ctx context.Context, h *host.Host, list []Phase) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	tasks := flatten(h.Log, list)
	var running sync.WaitGroup
	for _, t := range tasks {
		running.Go(func() {
			defer close(t.done)
			for _, earlier := range t.after {
				<-earlier.done
			}
			if ctx.Err() != nil || !w.Includes(t.path) {
				return
			}
			start := time.Now()
			if err := t.run(ctx, h.WithLog(t.log)); err != nil {
				cancel(fmt.Errorf("phase %s: %w", t.path, err))
			}
			t.took = time.Since(start)
			t.log.Debugf("Phase %s took %.3fs", t.path, t.took.Seconds())
		})
	}
	for _, t := range tasks {
		t.log.Release()
		<-t.done
		if t.took > 0 {
			w.Timings = append(w.Timings, output.Timing{Phase: t.path, Seconds: t.took.Round(time.Millisecond).Seconds()})
		}
	}
	running.Wait()
	return context.Cause(ctx)
}

// task is a phase with no sub-phases, in one run.
type task struct {
	path  string
	run   Step
	after []*task
	log   *report.Log
	done  chan struct{}
	took  time.Duration
}

func flatten(log *report.Log, list []Phase) []*task {
	var tasks []*task
	awaited := map[*task][]string{}
	paths := func(after []string, siblings []*task) []string {
		return lo.Ternary(after == nil, lo.Map(siblings, func(t *task, _ int) string { return t.path }), after)
	}
	for _, phase := range list {
		first, after := len(tasks), paths(phase.After, tasks)
		add := func(path string, run Step, after []string) {
			t := &task{path: path, run: run, log: log.Held(phase.Name), done: make(chan struct{})}
			tasks, awaited[t] = append(tasks, t), after
		}
		if phase.Run != nil {
			add(phase.Name, phase.Run, after)
		}
		for _, sub := range phase.Sub {
			add(phase.Name+"/"+sub.Name, sub.Run, slices.Concat(after, paths(sub.After, tasks[first:])))
		}
		if phase.Heading != "" {
			report.Heading(phase.Heading, lo.Map(tasks[first:], func(t *task, _ int) *report.Log { return t.log })...)
		}
	}
	for t, after := range awaited {
		for _, path := range after {
			found := lo.Filter(tasks, func(other *task, _ int) bool { return Below(other.path, path) })
			// That is a mistake in a workflow's list, which any test of that workflow meets.
			if t.after = append(t.after, found...); len(found) == 0 {
				panic(errors.New("no phase is called " + path))
			}
		}
	}
	return tasks
}

// Below reports whether path is the phase parent or one of its sub-phases.
func Below(path, parent string) bool { return path == parent || strings.HasPrefix(path, parent+"/") }

// InOrder runs the steps one after the other, up to the first failure.
func InOrder(ctx context.Context, h *host.Host, steps ...Step) error {
	for _, step := range steps {
		if err := step(ctx, h); err != nil {
			return err
		}
	}
	return nil
}
