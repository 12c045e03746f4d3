package diagnose

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cri"
)

// forever is the end of something that does not end within a script.
const forever = 1e6

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// at is a time in a script, in seconds after Since.
func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

type run struct {
	of         release.Component
	from, to   float64
	exit       int32
	log        string
	podCreated float64
}

type logged struct {
	at   float64
	text string
}

// script is a node's history. Manifests were written a second before Since, and the kubelet runs, unless it says otherwise.
type script struct {
	clock       float64
	runs        []run
	kubeletRuns []run
	kubeletLog  []logged
	// The runtime is down between these two times.
	runtimeDown, runtimeUp float64
	// etcdOpens is when etcd begins to pass its probe.
	etcdOpens    float64
	written      map[string]float64
	journalReads int
}

func (s *script) now() time.Time { return at(s.clock) }

func (s *script) ping(context.Context) error {
	if s.runtimeDown < s.clock && s.clock < s.runtimeUp {
		return errors.New("connection refused")
	}
	return nil
}

func (s *script) Service(ctx context.Context, name string) (host.Service, error) {
	service := host.Service{Exists: true, Running: true, State: "running", Started: at(-1)}
	if name != "kubelet" && s.ping(ctx) != nil {
		service.Running, service.State = false, "dead"
	}
	for _, process := range s.kubeletRuns {
		if name != "kubelet" || process.from > s.clock {
			break
		}
		service.Started, service.Running, service.State = at(process.from), true, "running"
		if process.to <= s.clock {
			service.Running, service.State = false, "auto-restart"
			if process.exit == 0 {
				service.State = "dead"
			}
		}
	}
	return service, nil
}

func (s *script) journal(_ context.Context, unit string, since time.Time) []entry {
	s.journalReads++
	var entries []entry
	for _, process := range s.kubeletRuns {
		entries = append(entries, entry{at(process.from), "Started kubelet.service.", true})
		for line := range strings.SplitSeq(process.log, "\n") {
			entries = append(entries, entry{at(process.to), line, false})
		}
		if process.exit != 0 {
			entries = append(entries, entry{at(process.to), "kubelet.service: Main process exited, code=exited, status=1/FAILURE", true})
		}
	}
	for _, line := range s.kubeletLog {
		entries = append(entries, entry{at(line.at), klog("E", line.text), false})
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return unit != "kubelet" || e.time.Before(since) || e.time.After(s.now()) })
}

// containers forgets all dead runs but the newest, as the kubelet does.
func (s *script) Containers(_ context.Context, component release.Component) ([]cri.Container, error) {
	var seen []cri.Container
	var attempt uint32
	for i, r := range s.runs {
		if r.of != component || r.from > s.clock {
			continue
		}
		ended := r.to <= s.clock
		if ended {
			seen = nil
		}
		seen = slices.Insert(seen, 0, cri.Container{
			ID: fmt.Sprint(i), Component: component, Running: !ended, Exited: ended, Created: at(r.from), Finished: at(r.to),
			ExitCode: r.exit, Attempt: attempt, PodCreated: at(r.podCreated), LogPath: r.log,
		})
		attempt++
	}
	return seen, nil
}

func (s *script) healthy(_ context.Context, component release.Component) bool {
	return component != release.Etcd || s.clock >= s.etcdOpens
}

func (s *script) log(container cri.Container) []string { return strings.Split(container.LogPath, "\n") }

func (s *script) ModTime(path string) time.Time {
	if when, is := s.written[path]; is && when <= s.clock {
		return at(when)
	}
	return at(-1)
}

func klog(level, text string) string { return level + "0101 00:00:00.000000       1 a.go:1] " + text }

func (s *script) watcher(components ...release.Component) *watcher {
	return newWatcher(s, Scope{Socket: "unix:///run/containerd/containerd.sock", Components: components, Since: epoch})
}

// play looks once a second for two minutes, and stops at the first certain problem.
func (s *script) play(components ...release.Component) *Problem {
	w := s.watcher(components...)
	for s.clock = 1; s.clock <= 120; s.clock++ {
		for _, problem := range w.look(context.Background()) {
			if problem.certain {
				return &problem
			}
		}
	}
	return nil
}
