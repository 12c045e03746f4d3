package stages

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
)

// reachedAnnotation holds a job's ID and the name of a stage.
const reachedAnnotation = "slipway/stage.v1"

func (j *Job) mark() string { return j.ID + "/" + j.Stage().Name }

// IsReachedBy reports whether a Node has noted the open stage.
func (j *Job) IsReachedBy(node *corev1.Node) bool {
	return node.Annotations[reachedAnnotation] == j.mark()
}

// Note records that a node has reached the open stage.
func (j *Job) Note(ctx context.Context, h *host.Host, client *cluster.Client, name string) error {
	return client.EditNode(ctx, h, name, "the stage", func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, reachedAnnotation, j.mark()) })
}

// Member is a node as a job sees it.
type Member struct {
	Name         string
	ControlPlane bool
	// Reports is also true of a node that is not Ready, as for want of a pod network.
	Reports bool
	// Kubelet is where that serves, or "".
	Kubelet string
	reached string
}

// Members lists all nodes, the control plane first. A node that runs an API server counts as that, whatever its labels say.
func Members(ctx context.Context, h *host.Host, client *cluster.Client) (members []Member, err error) {
	servers, err := client.StaticPods(ctx, h, release.APIServer)
	if err != nil {
		return nil, err
	}
	err = client.EachNode(ctx, h, func(node *corev1.Node) {
		ready, _ := cluster.ReadyCondition(node)
		serves := slices.ContainsFunc(servers, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name })
		members = append(members, Member{
			Name: node.Name, ControlPlane: serves || metav1.HasLabel(node.ObjectMeta, api.ControlPlaneRole),
			Kubelet: kubeletOf(node), Reports: ready.Status != corev1.ConditionUnknown, reached: node.Annotations[reachedAnnotation],
		})
	})
	first, others := lo.FilterReject(members, func(member Member, _ int) bool { return member.ControlPlane })
	return append(first, others...), err
}

func kubeletOf(node *corev1.Node) string {
	address, found := lo.Find(node.Status.Addresses, func(address corev1.NodeAddress) bool { return address.Type == corev1.NodeInternalIP })
	return lo.Ternary(found, api.Endpoint{Host: address.Address, Port: node.Status.DaemonEndpoints.KubeletEndpoint.Port}.String(), "")
}

// Behind returns the nodes that the open stage concerns, and that have not reached it.
func (j *Job) Behind(members []Member) (awaited, leftOut []string) {
	for _, member := range members {
		switch {
		case member.reached == j.mark() || !member.ControlPlane && !j.Stage().Workers:
		case !member.ControlPlane && slices.Contains(j.LeftOut, member.Name):
			leftOut = append(leftOut, member.Name)
		default:
			awaited = append(awaited, member.Name)
		}
	}
	return awaited, leftOut
}

// Progress describes the job. Without members it names no node.
func (j *Job) Progress(members []Member) *output.Progress {
	awaited, leftOut := j.Behind(members)
	progress := &output.Progress{Command: j.CommandLine(), Stages: j.names(), Stage: j.Stage().Name, Lagging: append([]string{}, awaited...), LeftOut: leftOut}
	if next, found := j.Next(); found && j.Closed {
		progress.WaitsFor = next.Flag
	}
	return progress
}

// Survey returns the Progress of the job that is under way, or nil. It needs an admin's client.
func Survey(ctx context.Context, h *host.Host, client *cluster.Client) (*output.Progress, error) {
	job, err := Read(ctx, h, client)
	if job == nil {
		return nil, err
	}
	members, err := Members(ctx, h, client)
	return job.Progress(members), err
}

// Describe says where a job stands, and what to do next.
func Describe(p *output.Progress) (state, next string) {
	state = fmt.Sprintf("`%s` is at the stage %s, %d of %d", p.Command, p.Stage, slices.Index(p.Stages, p.Stage)+1, len(p.Stages))
	if len(p.LeftOut) > 0 {
		state += ", and leaves out " + report.List(p.LeftOut)
	}
	switch {
	case len(p.Lagging) > 0:
		return state + "; yet to reach it: " + report.List(p.Lagging), fmt.Sprintf("run `%s` on %s", p.Command, report.List(p.Lagging))
	case p.WaitsFor != "":
		return state, fmt.Sprintf("when you are ready, run `%s %s` on a control-plane node", p.Command, p.WaitsFor)
	}
	return state, fmt.Sprintf("run `%s` on a control-plane node", p.Command)
}

// Self is Members for a worker, which may only see its own Node.
func Self(ctx context.Context, h *host.Host, client *cluster.Client, name string) ([]Member, error) {
	node, err := client.Node(ctx, h, name)
	if node == nil {
		return nil, err
	}
	return []Member{{Name: name, Reports: true, reached: node.Annotations[reachedAnnotation]}}, nil
}
