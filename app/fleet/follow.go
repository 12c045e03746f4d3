package fleet

import (
	"slices"
	"strings"
	"sync"

	"slipway/app/base/report"
)

// follow passes a host's warnings on, and gives its other lines to say, until end.
func (c *Cluster) follow(on *Host, log *report.Log, say func(string)) (end func()) {
	on.session.Listen(func(line string) {
		if strings.Contains(line, "WARNING") {
			c.warnings.pass(log, strings.TrimSpace(line))
			return
		}
		log.Debugf("%s", line)
		say(report.WithoutDuration(line))
	})
	return func() { on.session.Listen(nil) }
}

// warnings keeps short output from repeating for each host what is true of many.
type warnings struct {
	mutex sync.Mutex
	given []warning
}

type warning struct {
	text  string
	hosts []string
}

// pass prints a warning of the host that log is named for. If another has given it already, short output leaves it to sumUp.
func (w *warnings) pass(log *report.Log, text string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	i := slices.IndexFunc(w.given, func(each warning) bool { return each.text == text })
	switch {
	case i < 0 || !log.IsShort():
		w.given = append(w.given, warning{text, []string{log.Phase()}})
		log.PrintWarning("[" + log.Phase() + "] " + text)
	case !slices.Contains(w.given[i].hosts, log.Phase()):
		w.given[i].hosts = append(w.given[i].hosts, log.Phase())
	}
}

// sumUp prints each warning that pass has left out once, with the hosts that gave it.
func (w *warnings) sumUp(log *report.Log) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, each := range w.given {
		if others := each.hosts[1:]; len(others) > 0 {
			log.PrintWarning("[" + report.List(slices.Sorted(slices.Values(others))) + "] " + each.text)
		}
	}
	w.given = nil
}
