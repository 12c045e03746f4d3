package cmd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/samber/lo"
	"github.com/spf13/pflag"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
)

// This file ends every command in the same way: with -o, by one document, whether it has succeeded or failed.

// exitCode ends the command with that status, after it has said why.
type exitCode int

func (e exitCode) Error() string { return "exit status " + strconv.Itoa(int(e)) }

// capture holds what a command would have printed. Phases that overlap may write to it at once.
type capture struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (c *capture) Write(data []byte) (int, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.text.Write(data)
}

// finish returns the exit status.
func (c *cli) finish(ctx context.Context, args []string, err error) int {
	status, answered := errors.AsType[exitCode](err)
	if err == nil || answered {
		if err = c.showResult(); err == nil {
			return int(status)
		}
	}
	err = classify(ctx, err)
	c.printer.Error(err)
	if !c.started {
		c.out.format = formatIn(args)
	}
	// A template is written for the fields of a success.
	if !c.shown && slices.Contains([]string{"json", "yaml", "kyaml"}, strings.ToLower(c.out.format)) {
		// The error has been printed, and standard output may be its cause.
		_ = show(c, output.Failure{Header: output.SlipwayKind("Failure"), Error: describeError(err), DryRun: c.dryRun, Changes: c.changes()}, "")
	}
	return 1
}

// showResult is for a command that has no document of its own.
func (c *cli) showResult() error {
	if c.shown || !c.started || c.out.isText() {
		return nil
	}
	return show(c, output.Result{
		Header: output.SlipwayKind("Result"), Invitation: c.result.Invitation, DryRun: c.dryRun,
		Changes: c.changes(), Phases: c.result.Timings, Output: c.captured.text.String(),
	}, "")
}

func (c *cli) changes() []output.Change {
	return lo.Map(lo.FlatMap(c.hosts, func(h *host.Host, _ int) []host.Change { return h.Changes() }), func(change host.Change, _ int) output.Change {
		return output.Change{Phase: change.Phase, Action: string(change.Verb), Target: change.Target}
	})
}

// formatIn finds -o in a command line that could not be parsed.
func formatIn(args []string) string {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	format := flags.StringP("output", "o", "", "")
	_ = flags.Parse(args)
	return *format
}

// classify gives its code to an error that can arise anywhere.
func classify(ctx context.Context, err error) error {
	failure, known := &report.Failure{Err: err, Code: report.Failed}, report.Explain(err)
	_, isConfig := errors.AsType[api.Problems](err)
	switch {
	case ctx.Err() != nil:
		failure.Code = report.Interrupted
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		failure.Code = report.DiskFull
		failure.Fix = "free some room on that disk, and run this command again; `slipway prune` removes what earlier changes have saved and no rollback needs"
	case isConfig:
		failure.Code = report.InvalidConfig
	case report.Culprit(err) != "":
		failure.Code = report.ComponentFailed
	case errors.Is(err, wait.ErrTimeout):
		failure.Code = report.Timeout
	}
	if ctx.Err() == nil {
		failure.Code = cmp.Or(known.Code, failure.Code)
	}
	return failure
}

func describeError(err error) output.Error {
	explanation := report.Explain(err)
	problems, _ := errors.AsType[api.Problems](err)
	fixes := lo.Uniq(lo.Compact(append(explanation.Fixes, lo.Map(problems, func(p api.Problem, _ int) string { return p.Fix })...)))
	const otherwise = "remove the cause, and run the same command again; `slipway doctor` examines the node"
	return output.Error{
		Code:     string(cmp.Or(explanation.Code, report.Failed)),
		Cause:    report.Redact(err.Error()),
		Evidence: lo.Map(explanation.Evidence, func(line string, _ int) string { return report.Redact(line) }),
		Fix:      report.Redact(cmp.Or(strings.Join(fixes, "\n"), otherwise)),
	}
}
