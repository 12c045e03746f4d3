package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/fleet/remote"
	"slipway/app/objects/stages"
)

// This file runs a command that works in stages on one host after the other, as an operator would by hand. The nodes keep the order.

// LacksEncryption reports whether the file asks for encrypted Secrets, and the cluster that exists does not have them yet.
func (c *Cluster) LacksEncryption() bool {
	return c.File.EncryptSecrets && (c.Encrypting() || c.View != nil && !c.View.Encrypted)
}

// Encrypting reports whether that work has begun.
func (c *Cluster) Encrypting() bool {
	return lo.FromPtr(lo.FromPtr(c.View).Unfinished).Command == "slipway "+stages.Encrypt ||
		slices.ContainsFunc(c.Hosts, func(each *Host) bool { return each.Facts.Step == stages.Encrypt })
}

func (c *Cluster) members() []*Host {
	return c.where(func(each *Host) bool { return each.stays() && each.isMember() })
}

// checkReached does not need the API, which may be down for the very reason that the command is run.
func (c *Cluster) checkReached() error {
	err := c.onEach(func(of *Host) error { return lo.Ternary(of.stays() && of.Role == api.ControlPlane, of.Err, nil) })()
	if err == nil && c.creates() {
		return refusal("run `slipway apply` first", "none of the hosts is a control-plane node")
	}
	return cmp.Or(err, c.onEach(c.mustBeOurs)())
}

// Lead runs a command that changes nothing on a control-plane host.
func Lead[T any](ctx context.Context, c *Cluster, args ...string) (document T, err error) {
	if c.creates() {
		return document, c.checkReached()
	}
	document, _, err = remote.Ask[T](ctx, c.lead().session, remote.Command{Args: args})
	return document, blame(c.lead(), err)
}

// Drive shows what the command would do first, asks, and runs it until it ends or waits for a flag. It then returns what is unfinished.
func (c *Cluster) Drive(ctx context.Context, h *host.Host, args []string) (*output.Progress, error) {
	if err := c.checkReached(); err != nil {
		return nil, err
	}
	defer c.warnings.sumUp(h.Log)
	resume := append(slices.Clone(args), "--resume")
	// A host that was cut short may be why the API is down. The work that it finishes must not begin anew.
	for _, on := range c.where(func(each *Host) bool { return each.Facts.Step != "" && !h.DryRun() }) {
		if _, err := c.step(ctx, h, on, resume); err != nil {
			return nil, err
		}
		args = resume
	}
	first, err := previewStep(ctx, h, c.lead(), args)
	if err != nil || first.Unfinished == nil || h.DryRun() {
		return first.Unfinished, err
	}
	if len(first.Changes) > 0 || len(first.Unfinished.Lagging) > 0 {
		h.Log.Brieflyf("The stages are: %s. In each, the control-plane nodes go one at a time; --dry-run shows the files of the first step", strings.Join(first.Unfinished.Stages, ", "))
		if err := h.Confirm("%s", cmp.Or(first.Question, "Go on with `"+first.Unfinished.Command+"` on all hosts?")); err != nil {
			return nil, err
		}
	}
	for before := ""; ; args = resume {
		progress, err := c.step(ctx, h, c.lead(), args)
		if err != nil || progress == nil {
			return nil, err
		}
		state, _ := stages.Describe(progress)
		lagging := lo.Filter(c.members(), func(each *Host, _ int) bool {
			return slices.Contains(progress.Lagging, each.Facts.Name) || slices.Contains(progress.LeftOut, each.Facts.Name) && progress.WaitsFor != ""
		})
		switch {
		case len(lagging) > 0 && state != before:
		case progress.WaitsFor != "":
			h.Log.Infof("%s. Next, %s", state, NextStep(progress))
			return progress, nil
		default:
			return progress, report.Unreachable.WithFix(errors.New(state), "list those nodes in the file and bring them back, or continue without a worker with --leave-out NAME")
		}
		before = state
		if err := c.stepAll(ctx, h, lagging, resume); err != nil {
			return progress, err
		}
	}
}

// NextStep says how unfinished work goes on from a cluster file.
func NextStep(progress *output.Progress) string {
	if progress.WaitsFor != "" && len(progress.Lagging) == 0 {
		return fmt.Sprintf("when you are ready, run `%s %s` with the same -f", progress.Command, progress.WaitsFor)
	}
	return fmt.Sprintf("run `%s` with the same -f", progress.Command)
}

// stepAll takes the control plane one node at a time, and then the workers side by side.
func (c *Cluster) stepAll(ctx context.Context, h *host.Host, hosts []*Host, args []string) error {
	first, workers := lo.FilterReject(hosts, func(each *Host, _ int) bool { return each.isControlPlane() })
	for _, on := range first {
		if _, err := c.step(ctx, h, on, args); err != nil {
			return err
		}
	}
	failures := make([]error, len(workers))
	for batch := range slices.Chunk(workers, c.File.ParallelWorkers) {
		each(batch, -1, func(on *Host) { _, failures[slices.Index(workers, on)] = c.step(ctx, h, on, args) })
		if err := errors.Join(failures...); err != nil {
			return err
		}
	}
	return nil
}

// printedWarning matches one in a command's output, with its indented lines.
var printedWarning = regexp.MustCompile(`(?m)^\[.*?\] WARNING: (.*(\n  .*)*)`)

// previewStep shows the dry run of a host, or in short output only its warnings. An error is left to the caller to print.
func previewStep(ctx context.Context, h *host.Host, on *Host, args []string) (output.StagedResult, error) {
	result, outcome, err := remote.Ask[output.StagedResult](ctx, on.session, remote.Command{Args: args, DryRun: true})
	printed, _, _ := strings.Cut("\n"+strings.TrimSpace(outcome.Printed), "\nerror: ")
	if printed != "" {
		h.Log.Detailf("On %s:%s", on.Label(), strings.ReplaceAll(printed, "\n", "\n    "))
	}
	if h.Log.IsShort() {
		for _, found := range printedWarning.FindAllStringSubmatch(printed, -1) {
			h.Log.Named(on.Label()).Warnf("%s", found[1])
		}
	}
	if h.DryRun() && len(result.Changes) > 0 {
		err = cmp.Or(err, h.WithLog(h.Log.Named(on.Label())).Quietly().Apply(ctx, changeOf(args), nil))
	}
	return result, blame(on, err)
}

func changeOf(args []string) host.Change {
	return host.Change{Verb: host.Run, Target: "`slipway " + strings.Join(lo.Without(args, "--resume"), " ") + "`"}
}

func (c *Cluster) step(ctx context.Context, h *host.Host, on *Host, args []string) (*output.Progress, error) {
	var result output.StagedResult
	h = h.WithLog(h.Log.Named(on.Label()))
	err := h.Quietly().Apply(ctx, changeOf(args), func() (err error) {
		waiting := h.Log.Waiting("working")
		defer waiting.End()
		defer c.follow(on, h.Log, waiting.Progress)()
		result, _, err = remote.Ask[output.StagedResult](ctx, on.session, remote.Command{Args: append(slices.Clone(args), "--yes")})
		return err
	})
	switch {
	case err != nil || len(result.Changes) == 0:
	case result.Unfinished != nil:
		all := result.Unfinished.Stages
		h.Log.Infof("Has finished stage %d of %d: %s", slices.Index(all, result.Unfinished.Stage)+1, len(all), result.Unfinished.Stage)
	default:
		h.Log.Infof("Has finished %s", changeOf(args).Target)
	}
	// Only control-plane hosts have notes, and those run one at a time.
	for _, note := range result.Notes {
		h.Log.Infof("%s", note)
		c.Notes = append(c.Notes, note)
	}
	return result.Unfinished, blame(on, err)
}
