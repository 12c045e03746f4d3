// Package staged takes a node through work that the whole cluster does in step. Each run does what is open to its node, and says where to go next.
// A stage opens only when every node has the one before, so any mix of two neighbouring stages must work.
package staged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/kubeconfig"
	"slipway/app/node"
	"slipway/app/objects/stages"
	"slipway/app/saved/stepping"
)

// Work is what one command does at each stage of its job.
type Work interface {
	// Command is one of those in package stages.
	Command() string
	// Begin returns a new job, its private keys and the question before it. There is no job if nothing is to be done.
	Begin(context.Context, *host.Host, *Run) (Beginning, error)
	// Missed returns a job that has ended without this node, at its last stage, if the node can still follow. Otherwise it is nil.
	Missed(*host.Host, *Run) *stages.Job
	// Accept fails if the command line asks for something else than the job that is under way. It may set Run.Supersedes instead.
	Accept(*Run) error
	// Prepare does what the open stage needs the API for, before this node's files change.
	Prepare(context.Context, *host.Host, *Run) error
	// Files says what this node has at the open stage, whichever it has now. It must not need the API.
	Files(context.Context, *host.Host, *Run) (Files, error)
	// Close does what follows in the cluster when every node has reached the open stage.
	Close(context.Context, *host.Host, *Run) error
	// Unlock is asked before a stage that has a flag, and reports whether it opens.
	Unlock(context.Context, *host.Host, *Run) (bool, error)
}

// Beginning is a job that has not been stored yet.
type Beginning struct {
	Job      *stages.Job
	Keys     stages.Keys
	Question string
}

// Files are those of a node at one stage.
type Files struct {
	// Write is in an order in which the node starts with any first few.
	Write []host.File
	// Then, unless nil, removes what the node has needed until now.
	Then           func(context.Context, *host.Host) error
	RestartKubelet bool
	// AddressLost means that the node could not run with its present files either, so that there is no going back.
	AddressLost bool
}

// Options are the flags that all such commands have.
type Options struct {
	// OnlyResume goes on with what is under way, and begins nothing.
	OnlyResume bool
	// LeaveOut names workers that are not to be waited for.
	LeaveOut []string
}

// Run is one run of a command on one node.
type Run struct {
	Options
	Work Work
	// Fallback is a server to call if a worker's own does not answer, or "".
	Fallback string

	converge.Change
	Job  *stages.Job
	Keys stages.Keys
	// Supersedes means that a new job is to take the place of the one under way.
	Supersedes bool
	// Unfinished is set by Run, unless the work has ended.
	Unfinished *output.Progress
	// Notes are those that Advise has printed.
	Notes []string
	// Question is the one that a dry run has passed over in Ask.
	Question string
}

// Ask is Confirm for a question about the whole cluster.
func (r *Run) Ask(h *host.Host, question string) error {
	if h.DryRun() {
		r.Question = question
	}
	return r.Confirm(h, question)
}

// Run goes as far as this node can.
func (r *Run) Run(ctx context.Context, h *host.Host) (err error) {
	if err := preflight.RequireRoot(ctx, h, nil); err != nil {
		return err
	}
	if err := r.recover(ctx, h); err != nil {
		return err
	}
	if err := r.Connect(ctx, h); err != nil {
		return err
	}
	if r.Job, err = stages.Read(ctx, h, r.Client); err != nil {
		return err
	}
	if r.Job != nil {
		if err := r.accept(); err != nil {
			return err
		}
	}
	if missed := r.Work.Missed(h, r); r.Job == nil && missed != nil {
		r.Job = missed
		return r.take(ctx, h)
	}
	if r.Job == nil || r.Supersedes {
		if begun, err := r.begin(ctx, h); !begun || err != nil {
			return err
		}
	}
	return r.proceed(ctx, h)
}

func (r *Run) accept() error {
	if r.Job.Command != r.Work.Command() {
		return r.Job.InTheWay()
	}
	return r.Work.Accept(r)
}

// Connect reaches the API with the node's present credentials. A control-plane node calls its own server, since the endpoint may be what is changing.
func (r *Run) Connect(ctx context.Context, h *host.Host) (err error) {
	if r.Node, err = node.Local(h); err != nil {
		return err
	}
	if !r.Node.ControlPlane && !h.Exists(kubeconfig.KubeletPath) {
		return report.WithFix(errors.New("this machine is not a node"), "run the command on one, or give it a cluster file with -f")
	}
	client, err := cluster.Open(h, node.Kubeconfig(h, ""), r.Node.Timeouts.KubernetesAPICall.Duration)
	switch {
	case err != nil:
	case r.Node.ControlPlane:
		client, err = client.At(r.Node.LocalEndpoint().URL())
	case r.Fallback != "" && client.Ping(ctx) != nil:
		client, err = client.At("https://" + r.Fallback)
	}
	if err != nil {
		return err
	}
	stored, err := node.Read(ctx, h, client)
	if err == nil {
		r.Client, r.Node = client, stored
	}
	return err
}

// recover finishes the files of a step that was cut short, which may be why the API is down. The stage is noted later, like any other.
func (r *Run) recover(ctx context.Context, h *host.Host) (err error) {
	step, err := stepping.Read(h)
	if step == nil || step.To != "" || h.DryRun() {
		return err
	}
	if r.Node, err = node.Local(h); err != nil {
		return err
	}
	h.Log.Infof("An earlier `slipway %s` did not finish", step.Command())
	// Had that run been the job's last, this one must not begin another.
	r.Job, r.OnlyResume, r.Agreed = step.Job, true, true
	return r.takeFiles(ctx, h, true)
}

func (r *Run) begin(ctx context.Context, h *host.Host) (begun bool, err error) {
	if r.OnlyResume || !r.Node.ControlPlane {
		h.Log.Infof("No `slipway %s` is under way%s", r.Work.Command(), lo.Ternary(r.OnlyResume, "", "; it begins on a control-plane node"))
		return false, nil
	}
	first, err := r.Work.Begin(ctx, h, r)
	if first.Job == nil || err != nil {
		return false, err
	}
	if err := r.checkMayBegin(ctx, h, first.Job); err != nil {
		return false, err
	}
	h.Log.Infof("The stages are: %s", strings.Join(first.Job.Progress(nil).Stages, ", "))
	if err := r.Ask(h, first.Question); err != nil {
		return false, err
	}
	if r.Job != nil {
		first.Job.Replace(r.Job)
	}
	r.Job, r.Keys = first.Job, first.Keys
	if first.Keys != nil {
		if err := r.Job.Share(ctx, h.Quietly(), r.Client, r.Certs(), first.Keys); err != nil {
			return false, err
		}
	}
	if err := r.store(ctx, h); err != nil {
		return false, err
	}
	if r.Job == nil || r.Job.ID != first.Job.ID {
		return false, report.Refused.WithFix(errors.New("another node has begun such work in the same moment"), "run this again")
	}
	return true, nil
}

// checkMayBegin refuses while a node is away that the job could not finish without.
func (r *Run) checkMayBegin(ctx context.Context, h *host.Host, job *stages.Job) error {
	if job.HasKeys() && r.Node.Gate(release.RootlessControlPlane) {
		return report.Refused.WithFix(errors.New("with the feature gate RootlessControlPlane, the components could not read new keys"), "turn that gate off with `slipway reconfigure`")
	}
	members, err := stages.Members(ctx, h, r.Client)
	if err != nil {
		return err
	}
	if err := r.leaveOut(job, members); err != nil {
		return err
	}
	for _, member := range members {
		if member.ControlPlane && !member.Reports {
			return report.Refused.WithFix(fmt.Errorf("the control-plane node %s does not report, and every stage would wait for it", member.Name),
				"bring it back; if it is permanently gone, remove its etcd member and its Node")
		}
	}
	etcdMembers, err := node.Observe(ctx, h, r.Node, nil).Members()
	if err := cmp.Or(err, etcdMembers.Unhealthy()); err != nil {
		return err
	}
	return stages.CheckServersKnown(ctx, h, r.Client, members)
}

// store writes the job, and takes up whatever the cluster then holds.
func (r *Run) store(ctx context.Context, h *host.Host) (err error) {
	if err := r.Job.Store(ctx, h.Quietly(), r.Client); err != nil || h.DryRun() {
		return err
	}
	r.Job, err = stages.Read(ctx, h, r.Client)
	return err
}

// Advise tells the operator of something that is left to them.
func (r *Run) Advise(h *host.Host, note string) {
	h.Log.Infof("%s", note)
	r.Notes = append(r.Notes, note)
}

// Timeout bounds a wait for components or pods.
func (r *Run) Timeout() time.Duration {
	return r.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration
}
