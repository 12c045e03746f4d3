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
	"slipway/app/base/host"
	"slipway/app/machine/kubelet"
)

// loopingFor is how long a kubelet must keep dying, where its unit restarts it quickly.
const loopingFor = 5 * time.Second

var (
	kubeletFiles = []string{kubelet.ConfigFile, kubelet.FlagsFile}
	absolutePath = regexp.MustCompile(`(?:/[\w.-]+){2,}`)
	processExit  = regexp.MustCompile(`Main process exited, code=(\w+), status=(\S+)`)
)

// exit is the end of one of a unit's processes that nobody asked for.
type exit struct {
	began, ended time.Time
	status       string
	words        []string
	// refused means that it gave up by itself while starting, so it will again.
	refused bool
}

// exitsIn finds the exits in a unit's journal, oldest first.
func exitsIn(journal []entry) []exit {
	var exits []exit
	first := 0
	for i, entry := range journal {
		if !entry.bySystemd {
			continue
		}
		if strings.HasPrefix(entry.text, "Stopped ") || strings.Contains(entry.text, "Scheduled restart") {
			first = i
		}
		match := processExit.FindStringSubmatch(entry.text)
		if match == nil {
			continue
		}
		// systemd's word can overtake the process's last lines.
		last := i + 1
		for last < len(journal) && journal[last].time.Sub(entry.time) < time.Second && !strings.HasPrefix(journal[last].text, "Start") {
			last++
		}
		log := texts(journal[first:last])
		words := lastWords(log)
		cameUp := slices.ContainsFunc(log, func(line string) bool { return strings.Contains(line, `"Started kubelet"`) })
		exits = append(exits, exit{
			began: journal[first].time, ended: entry.time, status: match[2], words: words,
			refused: match[1] == "exited" && !cameUp && words != nil && !says(words, waitingOnOthers),
		})
		first = i
	}
	return exits
}

func (w *watcher) lookAtKubelet(ctx context.Context) *Problem {
	service, err := w.Service(ctx, string(release.Kubelet))
	if err != nil || !service.Exists {
		return nil //nolint:nilerr // It may be run in some other way.
	}
	// Service.Started is derived from two clocks, so it jitters.
	restarted := !w.kubeletStart.IsZero() && service.Started.Sub(w.kubeletStart) > 100*time.Millisecond
	if restarted || w.kubeletStart.IsZero() {
		w.kubeletStart = service.Started
	}
	if service.Running {
		w.kubeletDown = time.Time{}
		if !restarted {
			return nil
		}
	} else if w.kubeletDown.IsZero() {
		w.kubeletDown = w.now()
	}

	exits := slices.DeleteFunc(exitsIn(w.kubeletJournal()), w.outdated)
	if len(exits) > 0 && service.State != "dead" {
		return w.kubeletExits(service, exits)
	}
	if service.Running {
		return nil
	}
	problem := newProblem(release.Kubelet, "The kubelet is not running: its service is "+describeState(service))
	problem.Fix = "run systemctl restart kubelet, and read journalctl -u kubelet if it does not stay up"
	switch service.State {
	case "dead", "failed", "":
		problem.certain = w.now().Sub(w.kubeletDown) >= stoppedFor
	case "auto-restart":
		// This is all there is to go by where no journal is kept.
		if w.kubeletStart.After(w.Since) && !slices.Contains(w.kubeletDeaths, w.kubeletStart) {
			w.kubeletDeaths = append(w.kubeletDeaths, w.kubeletStart)
		}
		problem.certain = len(w.kubeletDeaths) > 2
	}
	return problem
}

func (w *watcher) kubeletExits(service host.Service, exits []exit) *Problem {
	last := exits[len(exits)-1]
	span := last.ended.Sub(exits[0].ended)
	limit := lo.Ternary(says(last.words, waitingOnOthers), stuckFor, loopingFor)
	looping := span >= limit && (!service.Running || w.now().Sub(last.ended) < 2*lookInterval)
	if service.Running && !looping {
		return nil
	}
	problem := newProblem(release.Kubelet, "The kubelet is not running: it exits with status "+last.status)
	problem.Evidence = last.words
	problem.Fix = advise(release.Kubelet, last.words, "fix what it reports; its settings come from "+settingsOf(release.Kubelet)+", and journalctl -u kubelet has its whole log")
	problem.certain = looping || last.refused || service.State == "failed"
	return problem
}

// outdated reports whether the process read files that have been written since, so that the next one may fare better.
func (w *watcher) outdated(e exit) bool {
	if slices.ContainsFunc(kubeletFiles, func(path string) bool { return w.ModTime(path).After(e.ended) }) {
		return true
	}
	// A file that it complains of may have come between its look and its exit.
	return slices.ContainsFunc(absolutePath.FindAllString(strings.Join(e.words, " "), -1), func(path string) bool {
		changed := w.ModTime(path)
		return changed.After(e.began) && !strings.HasPrefix(path, "/proc/") && !strings.HasPrefix(path, "/sys/")
	})
}

func describeState(service host.Service) string {
	switch service.State {
	case "dead", "":
		return "stopped"
	case "auto-restart", "failed":
		return fmt.Sprintf("down after exit status %d", service.ExitStatus)
	}
	return "in the state " + service.State
}
