// Package member is `slipway etcd member`, which lists and removes members.
package member

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/etcd"
	"slipway/app/node"
)

// List returns etcd's members with their health.
func List(ctx context.Context, h *host.Host, kubeconfigPath string) (etcd.Members, error) {
	self, err := node.WithEtcdMember(ctx, h, kubeconfigPath)
	if err != nil {
		return nil, err
	}
	client, members, err := node.FindEtcd(ctx, h, self, kubeconfigPath)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.WithQuotas(ctx, members), nil
}

// Remove takes a member out of etcd.
type Remove struct {
	Kubeconfig string
	// Name is the member's name or ID.
	Name string
}

// Run succeeds without a change for a control-plane node whose member is gone already.
func (s *Remove) Run(ctx context.Context, h *host.Host) error {
	self, err := node.WithEtcdMember(ctx, h, s.Kubeconfig)
	if err != nil {
		return err
	}
	client, members, err := node.FindEtcd(ctx, h, self, s.Kubeconfig)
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
	if err := client.Remove(ctx, h, members, member); err != nil {
		return err
	}
	err = h.Await(ctx, "the remaining members", self.Timeouts.EtcdAPICall.Duration, func(ctx context.Context) (err error) {
		if members, err = client.Examine(ctx, h); err != nil {
			return err
		}
		if len(members.Named(member.HexID())) > 0 {
			return errors.New("they still list it")
		}
		if !members.HasQuorum() {
			return members.Unhealthy()
		}
		return nil
	})
	if err != nil {
		return err
	}
	h.Donef("etcd has a quorum, with %s", members.Labels())
	if member.Name != "" {
		h.Donef("Before a machine joins in its place, run `kubectl delete node %s`, and `slipway reset` on the old one if it still exists", member.Name)
	}
	return nil
}

// agree returns the members once the removal is both safe and confirmed.
func (s *Remove) agree(ctx context.Context, h *host.Host, client *etcd.Client, member etcd.Member) (etcd.Members, error) {
	question := fmt.Sprintf("Remove etcd member %s, which is down?", member.Label())
	if member.Answers {
		question = fmt.Sprintf("Remove etcd member %s? It is running, and the API server beside it will stop working.", member.Label())
	}
	members, err := removable(ctx, h, client, member)
	if err != nil {
		return members, err
	}
	asked := time.Now()
	if err := h.Confirm("%s", question); err != nil || time.Since(asked) < time.Second {
		return members, err
	}
	// The cluster may have changed while the question stood.
	return removable(ctx, h, client, member)
}

// removable sits out an election, which the death of a leader causes.
func removable(ctx context.Context, h *host.Host, client *etcd.Client, member etcd.Member) (members etcd.Members, err error) {
	election := wait.GracePeriod{Limit: node.ElectionTimeout, Since: time.Now()}
	err = wait.For(ctx, h.Log, "an etcd leader", time.Minute, func(ctx context.Context) (err error) {
		if members, err = client.Examine(ctx, h); err != nil {
			return wait.Fatal(err)
		}
		if err = members.CheckRemovable(member); members.HasQuorum() {
			return wait.Fatal(err)
		}
		return election.Check(err)
	})
	return members, err
}

func (s *Remove) isControlPlaneNode(ctx context.Context, h *host.Host) bool {
	live, _ := node.ConnectIfUp(ctx, h, s.Kubeconfig, node.MemberTimeout).Node(ctx, h, s.Name)
	return live != nil && metav1.HasLabel(live.ObjectMeta, api.ControlPlaneRole)
}
