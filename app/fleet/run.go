package fleet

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
	"slipway/app/fleet/remote"
)

// tidyTime bounds what is still done after an interrupt.
const tidyTime = 10 * time.Second

// run is a plan under way.
type run struct {
	*Cluster
	plan  *Plan
	board *report.Board

	mutex sync.Mutex
	// leader changes when a cluster is created, and when the only control-plane node is replaced.
	leader *Host
	// remaining holds what each host has yet to do, and failures why one has stopped.
	remaining map[*Host][]host.Change
	failures  map[*Host]error
	// stopped means that a node has failed, after which no further task begins.
	stopped bool

	inviting   sync.Mutex
	invitation output.Invitation
}

// Run carries a plan out, or shows it on a dry run. It says where each host stands, also if it fails.
func (c *Cluster) Run(ctx context.Context, h *host.Host, plan *Plan) ([]output.HostOutcome, error) {
	r := &run{Cluster: c, plan: plan, leader: c.lead(), remaining: map[*Host][]host.Change{}, failures: map[*Host]error{}}
	for _, t := range plan.tasks() {
		for _, s := range t.steps {
			r.remaining[t.host] = append(r.remaining[t.host], c.describe(s, t.host))
		}
	}
	if h.DryRun() {
		return r.outcomes(), r.show(ctx, h)
	}
	for _, t := range plan.tasks() {
		if t.host.lacksBundle() {
			if err := t.host.software.verify(); err != nil {
				return r.outcomes(), err
			}
		}
	}
	r.board = h.Log.Board(lo.FilterMap(c.Hosts, func(each *Host, _ int) (string, bool) { return each.Label(), r.remaining[each] != nil }))
	for each := range r.remaining {
		r.board.Set(each.Label(), "waiting", false)
	}
	for _, s := range plan.stages {
		r.stage(ctx, h, s)
	}
	r.revoke(ctx, h)
	r.board.End()
	r.warnings.sumUp(h.Log)
	return r.outcomes(), r.failure(ctx)
}

func (p *Plan) tasks() []task {
	return lo.FlatMap(p.stages, func(s stage, _ int) []task { return s.tasks })
}

// show prints a difference once, however many hosts have it.
func (r *run) show(ctx context.Context, h *host.Host) error {
	var shown []string
	for _, t := range r.plan.tasks() {
		for _, s := range t.steps {
			change := r.describe(s, t.host)
			diff := "    " + strings.Join(report.Lines(change.Diff), "\n    ")
			if change.Diff = lo.Ternary(change.Diff == "" || slices.Contains(shown, diff), "", diff); change.Verb == "" {
				continue
			}
			shown = append(shown, diff)
			if err := h.WithLog(h.Log.Named(t.host.Label())).Apply(ctx, change, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) stage(ctx context.Context, h *host.Host, s stage) {
	steps := lo.SliceToMap(s.tasks, func(t task) (*Host, []step) { return t.host, t.steps })
	each(lo.Map(s.tasks, func(t task, _ int) *Host { return t.host }), s.limit, func(on *Host) {
		r.mutex.Lock()
		skips := r.stopped || r.failures[on] != nil || s.removes && len(r.failures) > 0 || ctx.Err() != nil
		r.mutex.Unlock()
		if skips {
			return
		}
		err := r.task(ctx, h.WithLog(h.Log.Named(on.Label())), on, steps[on])
		r.mutex.Lock()
		defer r.mutex.Unlock()
		if err != nil {
			// A worker that has not joined yet serves nobody, so the others can go on without it.
			r.failures[on], r.stopped = err, r.stopped || !on.isNew() || on.Role != api.Worker
		}
		r.board.Set(on.Label(), lo.Ternary(err != nil, "failed", lo.Ternary(len(r.remaining[on]) == 0, "done", "waiting")), false)
	})
}

func (r *run) task(ctx context.Context, h *host.Host, on *Host, steps []step) error {
	for i, s := range steps {
		if err := r.step(ctx, h, on, s); err != nil {
			switch goesOnAlone := s != drainNode && (ctx.Err() != nil || report.Explain(err).Code == report.Unreachable); {
			case !slices.Contains(steps[:i+1], drainNode):
				return err
			case goesOnAlone:
				return fmt.Errorf("%w; it stays cordoned until the next run, since its kubelet may still be changing", err)
			}
			return errors.Join(err, r.undoCordon(ctx, h, on))
		}
		r.mutex.Lock()
		r.remaining[on] = r.remaining[on][1:]
		if (s == initialize || s == join && on.Role == api.ControlPlane) && (r.leader == nil || !r.leader.stays()) {
			r.leader = on
		}
		r.mutex.Unlock()
	}
	return nil
}

func (r *run) step(ctx context.Context, h *host.Host, on *Host, s step) error {
	change := r.describe(s, on)
	doing := strings.TrimSpace(string(change.Verb) + " " + change.Target)
	r.board.Set(on.Label(), doing, true)
	perform := func() error {
		waiting := h.Log.Waiting(lo.Ternary(change.Verb == "", doing, "working to "+doing))
		defer waiting.End()
		say := func(progress string) {
			waiting.Progress(progress)
			r.board.Set(on.Label(), doing+": "+progress, true)
		}
		if on.session != nil {
			defer r.follow(on, h.Log, say)()
		}
		return r.perform(ctx, s, on, say)
	}
	if change.Verb == "" {
		return perform()
	}
	h.Log.Debugf("Beginning to %s", doing)
	return h.Apply(ctx, change, perform)
}

// undoCordon lets pods back onto a node whose work has failed or was interrupted.
func (r *run) undoCordon(ctx context.Context, h *host.Host, on *Host) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTime)
	defer cancel()
	err := h.Apply(ctx, r.describe(uncordon, on), func() error { return viaAPI(ctx, r, remote.Uncordon, on.Node.Name) })
	return report.Wrap(err, "it stays cordoned until the next run")
}

func (r *run) currentLead() *Host {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.leader
}

// viaLead names the host through which the API was called, if it is the connection that has failed.
func (r *run) viaLead(call func(*remote.Session) error) error {
	lead := r.currentLead()
	err := call(lead.session)
	return lo.Ternary(report.Explain(err).Code == report.Unreachable, report.Wrap(err, "through %s", lead.Label()), err)
}

// invite gives all joins of a run the same token. The keys are uploaded only for a control-plane node, which joins before any worker.
func (r *run) invite(ctx context.Context) (output.Invitation, error) {
	r.inviting.Lock()
	defer r.inviting.Unlock()
	if r.invitation.Token != "" {
		return r.invitation, nil
	}
	needsKeys := slices.ContainsFunc(r.plan.tasks(), func(t task) bool { return t.host.Role == api.ControlPlane && slices.Contains(t.steps, join) })
	err := r.viaLead(func(lead *remote.Session) (err error) {
		r.invitation, err = remote.Invite.On(ctx, lead, needsKeys)
		return err
	})
	return r.invitation, err
}

// revoke leaves the token to a join that goes on by itself after an interrupt or a lost connection.
func (r *run) revoke(ctx context.Context, h *host.Host) {
	isCutOff := func(err error) bool { return report.Explain(err).Code == report.Unreachable }
	if r.invitation.Token == "" || ctx.Err() != nil || slices.ContainsFunc(lo.Values(r.failures), isCutOff) {
		return
	}
	if err := viaAPI(ctx, r, remote.Revoke, r.invitation); err != nil {
		h.Log.Warnf("the token with which the hosts joined stays until it expires: %v", err)
	}
}

func (r *run) outcomes() []output.HostOutcome {
	return lo.Map(r.Hosts, func(of *Host, _ int) output.HostOutcome {
		outcome := output.HostOutcome{Name: of.Label(), SSH: of.SSH, State: output.HostDone, Remaining: []string{}}
		for _, change := range r.remaining[of] {
			if change.Verb != "" {
				outcome.State, outcome.Remaining = output.HostPending, append(outcome.Remaining, string(change.Verb)+" "+change.Target)
			}
		}
		if err := lo.CoalesceOrEmpty(r.failures[of], lo.Ternary(of.stays(), of.problem(), nil)); err != nil {
			outcome.State, outcome.Problem = output.HostFailed, report.Redact(err.Error())
		}
		return outcome
	})
}

func (r *run) failure(ctx context.Context) error {
	err := errors.Join(lo.Map(r.Hosts, func(each *Host, _ int) error { return blame(each, r.failures[each]) })...)
	if err = lo.CoalesceOrEmpty(err, context.Cause(ctx)); err == nil {
		return nil
	}
	var standing []string
	for _, group := range lo.PartitionBy(r.outcomes(), func(o output.HostOutcome) string { return fmt.Sprint(o.State, o.Remaining) }) {
		names := report.List(lo.Map(group, func(o output.HostOutcome, _ int) string { return o.Name }))
		switch group[0].State {
		case output.HostDone:
			standing = append(standing, names+": as the file says")
		case output.HostPending:
			standing = append(standing, names+": yet to "+strings.Join(group[0].Remaining, "; "))
		}
	}
	return errors.Join(err, lo.Ternary(standing == nil, nil, errors.New("the other hosts:\n  "+strings.Join(standing, "\n  "))))
}
