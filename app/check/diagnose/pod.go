package diagnose

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/client/cri"
	"slipway/app/machine/manifest"
)

const (
	// briefRun is the longest that a run can last and still have failed to start.
	briefRun = 10 * time.Second
	// startTime is what the kubelet gets to start a container before its journal is read.
	startTime = 3 * time.Second
	// standsFor is how long an error of the kubelet's must stand with no container to show for it.
	standsFor = 4 * time.Second
)

var dependsOn = map[release.Component]release.Component{
	release.APIServer: release.Etcd, release.ControllerManager: release.APIServer, release.Scheduler: release.APIServer,
}

// crash is a run that has ended.
type crash struct {
	cri.Container
	words []string
}

// refused reports whether the run gave up while starting, for a reason of its own.
func (c crash) refused() bool {
	const killed, terminated = 128 + 9, 128 + 15
	signalled := (c.ExitCode == killed || c.ExitCode == terminated) && c.Reason != "OOMKilled"
	return c.Finished.Sub(c.Created) < briefRun && !signalled && !says(c.words, waitingOnOthers)
}

func (w *watcher) lookAtPod(ctx context.Context, component release.Component) *Problem {
	runs, err := w.Containers(ctx, component)
	if err != nil {
		return nil //nolint:nilerr // A runtime that does not answer is a problem of its own.
	}
	// What came before the manifest says nothing about it.
	written := w.ModTime(manifest.Path(component))
	from := lo.Latest(w.Since, written)
	crashes := w.rememberCrashes(component, runs, from)
	switch {
	case len(runs) > 0 && runs[0].Running && (runs[0].Created.After(written) || w.thorough):
		return nil
	case len(runs) > 0 && runs[0].Exited && runs[0].Created.After(from) && (!w.thorough || w.explainsPresent(runs[0], written)):
		problem := crashed(crashes[len(crashes)-1])
		if problem.certain = keepsRefusing(crashes, written); !problem.certain {
			return w.judgeByDependency(ctx, problem, crashes)
		}
		return problem
	case w.now().Sub(from) < startTime && !w.thorough:
		return nil
	}
	if len(runs) > 0 {
		from = lo.Latest(from, runs[0].Created)
	}
	if problem := w.kubeletCannotStart(component, from); problem != nil || !w.thorough {
		return problem
	}
	if len(runs) > 0 && runs[0].Exited && w.explainsPresent(runs[0], written) {
		return crashed(w.readCrash(runs[0]))
	}
	if written.IsZero() {
		problem := newProblem(component, fmt.Sprintf("%s has no manifest at %s", component, manifest.Path(component)))
		problem.Fix = "put the manifest back, or run the phase that writes it"
		return problem
	}
	problem := newProblem(component, fmt.Sprintf("the kubelet has not started %s", component))
	problem.Fix = "if the kubelet has just started, look again; otherwise check that it runs with staticPodPath: /etc/kubernetes/manifests and this runtime's socket, and that no image pull is stuck"
	return problem
}

// explainsPresent is false of a run with an earlier manifest, and of one that ended before this kubelet began, which has yet to try.
func (w *watcher) explainsPresent(run cri.Container, written time.Time) bool {
	return run.Created.After(written) && run.Finished.After(w.kubeletStart)
}

// rememberCrashes returns all runs seen so far that began after from and have ended, oldest first.
func (w *watcher) rememberCrashes(component release.Component, runs []cri.Container, from time.Time) []crash {
	crashes := slices.DeleteFunc(w.crashes[component], func(c crash) bool { return !c.Created.After(from) })
	for _, run := range slices.Backward(runs) {
		if !run.Exited || !run.Created.After(from) {
			continue
		}
		// The log is read again for the newest, since its last lines may have been on their way.
		known := slices.IndexFunc(crashes, func(c crash) bool { return c.ID == run.ID })
		if known < 0 {
			crashes = append(crashes, w.readCrash(run))
		} else if w.now().Sub(run.Finished) < 2*lookInterval {
			crashes[known] = w.readCrash(run)
		}
	}
	slices.SortFunc(crashes, func(a, b crash) int { return a.Created.Compare(b.Created) })
	w.crashes[component] = crashes
	return crashes
}

func (w *watcher) readCrash(run cri.Container) crash {
	log := w.log(run)
	words := lastWords(log)
	// Etcd says this once, and then shuts down as if all were well.
	if line, removed := lo.Find(log, memberRemoved.MatchString); removed {
		words = []string{memberRemoved.FindString(line)}
	}
	if run.Message != "" {
		words = append(words, presentable(run.Message))
	}
	return crash{run, words}
}

// keepsRefusing reports whether the component has failed to start twice running. The first
// time may have gone unseen, but then the pod must be known to stem from the present manifest.
func keepsRefusing(crashes []crash, written time.Time) bool {
	last := crashes[len(crashes)-1]
	if len(crashes) > 1 {
		return last.refused() && crashes[len(crashes)-2].refused()
	}
	return last.refused() && last.ExitCode != 0 && last.words != nil && last.Attempt > 0 && last.PodCreated.After(written)
}

// judgeByDependency decides about crashes that may be another component's doing.
// They count only from the time when that one has been running for a while, and is healthy.
func (w *watcher) judgeByDependency(ctx context.Context, problem *Problem, crashes []crash) *Problem {
	if needed, has := dependsOn[problem.Component]; has && !w.ModTime(manifest.Path(needed)).IsZero() {
		runs, err := w.Containers(ctx, needed)
		if err != nil {
			return problem
		}
		if len(runs) == 0 || !runs[0].Running {
			if len(runs) == 0 || !runs[0].Exited || slices.Contains(w.Components, needed) {
				return problem
			}
			problem = crashed(w.readCrash(runs[0]))
		} else {
			if !w.healthy(ctx, needed) {
				w.lastUnhealthy[needed] = w.now()
			}
			usableSince := lo.Latest(runs[0].Created, w.lastUnhealthy[needed])
			crashes = slices.DeleteFunc(slices.Clone(crashes), func(c crash) bool { return c.Finished.Sub(usableSince) < briefRun })
		}
	}
	problem.certain = len(crashes) > 1 && crashes[len(crashes)-1].Finished.Sub(crashes[0].Created) >= stuckFor
	return problem
}

func crashed(c crash) *Problem {
	message := fmt.Sprintf("%s exits with status %d", c.Component, c.ExitCode)
	if c.Reason != "" && c.Reason != "Error" && c.Reason != "Completed" {
		message += " (" + c.Reason + ")"
	}
	problem := newProblem(c.Component, message)
	problem.Evidence = c.words
	problem.Fix = advise(c.Component, append([]string{c.Reason}, c.words...),
		fmt.Sprintf("fix what it reports; its settings come from %s, and its whole log is %s", settingsOf(c.Component), c.LogPath))
	return problem
}

var (
	// podError is how the kubelet says that it cannot run a pod, as opposed to its many harmless errors while the API is down.
	podError = regexp.MustCompile(`Error syncing pod|MountVolume\.\w+ failed|(?i:failed to admit pod|pod admission denied)`)
	// wrapping is what the kubelet puts around the reason, and only repeats which pod is meant.
	wrapping = regexp.MustCompile(`^"Error syncing pod, skipping" err="(failed to .*? with )?|" pod="\S+" podUID="\S+"$|^Operation for .*? Error: |` +
		`Failed to create sandbox for pod \S+ |rpc error: code = \w+ desc = | \((UniqueName|UID): \S+\)`)
	backOff = regexp.MustCompile(`CrashLoopBackOff|ImagePullBackOff`)
	// rejection is an answer that a second attempt will get too. Other errors can be races in the runtime.
	rejection = regexp.MustCompile(`(?i)ErrImage|pull(ing)? image|admi(t|ssion)|invalid|\bexpected|unsupported|not supported|denied|not permitted|no space left|read-only file`)
)

// kubeletCannotStart looks in the kubelet's journal for why a component has had no container since from.
func (w *watcher) kubeletCannotStart(component release.Component, from time.Time) *Problem {
	pod := regexp.MustCompile(`(kube-system/|pod \\*")` + string(component) + `-`)
	var errs []entry
	var rejected bool
	for _, entry := range w.kubeletJournal() {
		if entry.time.Before(from) || backOff.MatchString(entry.text) {
			continue
		}
		if line := parseLine(entry.text); line.level >= failure && strings.Contains(entry.text, manifest.Path(component)) {
			errs, rejected = append(errs, entry), true
		} else if podError.MatchString(entry.text) && pod.MatchString(entry.text) {
			errs, rejected = append(errs, entry), rejection.MatchString(entry.text)
		}
	}
	if errs == nil {
		return nil
	}
	first, last := errs[0], errs[len(errs)-1]
	problem := newProblem(component, fmt.Sprintf("the kubelet cannot start %s", component))
	problem.Evidence = []string{presentable(wrapping.ReplaceAllString(parseLine(last.text).text, ""))}
	problem.Fix = advise(component, []string{last.text}, "fix what the kubelet reports; the pod's settings come from "+settingsOf(component))
	switch repeatedFor := last.time.Sub(first.time); {
	case says([]string{last.text}, slow):
		problem.certain = repeatedFor >= stuckFor
	case rejected:
		problem.certain = w.now().Sub(first.time) >= standsFor
	default:
		problem.certain = repeatedFor >= startTime && w.now().Sub(first.time) >= standsFor
	}
	return problem
}
