package doctor

import (
	"context"
	"errors"
	"io/fs"

	"slipway/api/output"
	"slipway/app/node"
)

// checkSetup finds the commands that began to change this node and did not finish.
func (e *exam) checkSetup(context.Context) (findings []output.Finding) {
	operations, err := node.Unfinished(e.Host)
	if errors.Is(err, fs.ErrPermission) {
		findings = append(findings, found(Unknown, "%v", err))
	} else if err != nil {
		findings = append(findings, found(Problem, "%v", err).WithFix("use the slipway that wrote the file, or delete it"))
	}
	for _, operation := range operations {
		findings = append(findings, found(Problem, "%s", operation.Summary).WithFix("%s", operation.Fix))
	}
	if operations == nil && !e.isNode() {
		findings = append(findings, found(Problem, "this machine is not a node").WithFix("run `slipway init` or `slipway join`"))
	}
	return findings
}
