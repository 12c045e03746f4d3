package phases

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/app/etcd"
	"slipway/app/host"
	"slipway/app/installed"
	"slipway/app/report"
	"slipway/app/wait"
)

var errNoControlPlane = report.WithFix(errors.New("this is not a control-plane node"), "run the command on one")

// stackedNode returns this node, if it is one with an etcd member.
func stackedNode(ctx context.Context, h *host.Host, kubeconfigPath string) (*api.Node, error) {
	node, err := installed.Offline(ctx, h, kubeconfigPath)
	switch {
	case err != nil:
		return nil, err
	case !node.ControlPlane:
		return nil, errNoControlPlane
	case node.Cluster.Etcd.External != nil:
		return nil, report.WithFix(errors.New("this node runs no etcd member"), "manage an external etcd with its own tools")
	}
	return node, nil
}

// ListMembers returns etcd's members with their health.
func ListMembers(ctx context.Context, h *host.Host, kubeconfigPath string) (etcd.Members, error) {
	node, err := stackedNode(ctx, h, kubeconfigPath)
	if err != nil {
		return nil, err
	}
	client, members, err := examineEtcd(ctx, h, node, kubeconfigPath)
	if err != nil {
		return nil, err
	}
	client.Close()
	return members, nil
}

// RemoveMember takes a member out of etcd.
type RemoveMember struct {
	Kubeconfig string
	// Name is the member's name or ID.
	Name    string
	Confirm Confirm
}

// Run succeeds without a change for a control-plane node whose member is gone already.
func (s *RemoveMember) Run(ctx context.Context, h *host.Host) error {
	node, err := stackedNode(ctx, h, s.Kubeconfig)
	if err != nil {
		return err
	}
	client, members, err := examineEtcd(ctx, h, node, s.Kubeconfig)
	if err != nil {
		return err
	}
	defer client.Close()
	named := members.Named(s.Name)
	switch {
	case len(named) > 1:
		return report.WithFix(fmt.Errorf("%d etcd members are called %s", len(named), s.Name), "give the ID from `slipway etcd member list`")
	case len(named) == 0 && s.isControlPlaneNode(ctx, h):
		h.Log.Infof("Node %s has no etcd member any more; nothing was changed", s.Name)
		return nil
	case len(named) == 0:
		return report.WithFix(fmt.Errorf("etcd has no member %q", s.Name), "choose from %s", members.Labels())
	}
	member := named[0]
	if members, err = s.agree(ctx, h, client, member); err != nil {
		return err
	}
	if current := members.Named(member.HexID()); len(current) == 1 {
		if err := client.HandOver(ctx, h, members, current[0]); err != nil {
			return err
		}
	}
	if err := client.Remove(ctx, h, members, member); err != nil || h.DryRun() {
		return err
	}
	err = wait.For(ctx, h.Log, "the remaining members", node.Timeouts.EtcdAPICall.Duration, func(ctx context.Context) (err error) {
		if members, err = client.Examine(ctx, h); err != nil {
			return err
		}
		if len(members.Named(member.HexID())) > 0 {
			return errors.New("they still list it")
		}
		if !members.HasQuorum() {
			return members.Unwell()
		}
		return nil
	})
	if err != nil {
		return err
	}
	h.Log.Infof("etcd has a quorum, with %s", members.Labels())
	if member.Name != "" {
		h.Log.Infof("Before a machine joins in its place, run `kubectl delete node %s`, and `slipway reset` on the old one if it still exists", member.Name)
	}
	return nil
}

// agree returns the members once the removal is both safe and confirmed.
func (s *RemoveMember) agree(ctx context.Context, h *host.Host, client *etcd.Client, member etcd.Member) (etcd.Members, error) {
	question := fmt.Sprintf("Remove etcd member %s, which is down?", member.Label())
	if member.Answers {
		question = fmt.Sprintf("Remove etcd member %s? It is running, and the API server beside it will stop working.", member.Label())
	}
	members, err := removable(ctx, h, client, member)
	if err != nil || h.DryRun() {
		return members, err
	}
	asked := time.Now()
	if err := s.Confirm(question); err != nil || time.Since(asked) < time.Second {
		return members, err
	}
	// The cluster may have changed while the question stood.
	return removable(ctx, h, client, member)
}

// removable sits out an election, which the death of a leader causes.
func removable(ctx context.Context, h *host.Host, client *etcd.Client, member etcd.Member) (members etcd.Members, err error) {
	election := wait.Patience{Limit: electionPatience, Since: time.Now()}
	err = wait.For(ctx, h.Log, "an etcd leader", time.Minute, func(ctx context.Context) (err error) {
		if members, err = client.Examine(ctx, h); err != nil {
			return wait.Fatal(err)
		}
		if err = members.CheckRemovable(member); members.HasQuorum() {
			return wait.Fatal(err)
		}
		return election.Bear(err)
	})
	return members, err
}

func (s *RemoveMember) isControlPlaneNode(ctx context.Context, h *host.Host) bool {
	live, _ := answering(ctx, h, s.Kubeconfig, memberPatience).Node(ctx, h, s.Name)
	return live != nil && metav1.HasLabel(live.ObjectMeta, api.ControlPlaneRole)
}
