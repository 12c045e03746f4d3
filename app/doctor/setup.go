package doctor

import (
	"context"
	"time"

	"slipway/app/checkpoint"
	"slipway/app/unfinished"
)

// checkSetup finds the commands that began to change this node and did not finish.
func (e *exam) checkSetup(context.Context) []Finding {
	marker, err := unfinished.Read(e.Host)
	switch {
	case err != nil:
		return []Finding{found(Problem, "%v", err).fix("delete the file")}
	case marker != nil:
		return []Finding{found(Problem, "the first %s of this node did not finish", marker.Command).
			fix("mend any problem below, then run `slipway %s` again; no reset is needed", marker.Command)}
	case !e.isNode():
		return []Finding{found(Problem, "this machine is not a node").fix("run `slipway init` or `slipway join`")}
	}
	return e.checkChange()
}

// checkChange finds an upgrade or a reconfiguration that was cut short.
func (e *exam) checkChange() []Finding {
	change, err := checkpoint.Unsettled(e.Host)
	switch {
	case err != nil:
		return []Finding{found(Unknown, "%v", err)}
	case change != nil:
		return []Finding{found(Problem, "`slipway %s` began at %s and has not finished", change.Command, change.Created.Format(time.RFC3339)).
			fix("unless it is still running, run it again; the node's previous files are in %s", change.Dir)}
	}
	return nil
}
