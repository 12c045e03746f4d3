package doctor

import (
	"context"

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
	return nil
}
