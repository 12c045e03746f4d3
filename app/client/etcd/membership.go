package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
)

// AddLearner makes sure that the cluster has a member with the peer URL, and returns all members.
// Etcd admits one learner at a time, so this waits while another node is joining.
func (c *Client) AddLearner(ctx context.Context, h *host.Host, local Local) (Members, error) {
	members, err := c.Members(ctx, h)
	if _, added := members.ByPeerURL(local.PeerURL); added || err != nil {
		return members, err
	}
	if h.DryRun() {
		members = append(members, Member{PeerURLs: []string{local.PeerURL}, Learner: true})
	}
	err = h.Apply(ctx, host.Change{Verb: host.Add, Target: "etcd member " + local.Name + " as a learner"}, func() error {
		return c.change(ctx, h, "etcd to admit a learner", func(ctx context.Context) error {
			response, err := c.etcd.MemberAddAsLearner(ctx, []string{local.PeerURL})
			if err == nil {
				members = convert(response.Members)
				return nil
			}
			// An attempt whose answer was lost may have succeeded.
			listed, listErr := c.list(ctx)
			if _, added := listed.ByPeerURL(local.PeerURL); added {
				members = listed
				return nil
			}
			for _, other := range listed {
				if other.Learner && listErr == nil && errors.Is(err, rpctypes.ErrTooManyLearners) {
					return report.WithFix(fmt.Errorf("%s at %s is still a learner", other.Label(), other.PeerURLs[0]),
						"finish that node's join, or run `slipway etcd member remove %s` on a control-plane node", other.Label())
				}
			}
			return err
		})
	})
	return members, err
}

// InitialCluster is the value of --initial-cluster with which local joins these members.
func (ms Members) InitialCluster(local Local) string {
	var peers []string
	for _, member := range ms {
		for _, url := range member.PeerURLs {
			name := member.Label()
			if url == local.PeerURL {
				name = local.Name
			}
			peers = append(peers, name+"="+url)
		}
	}
	return strings.Join(peers, ",")
}

// Promote makes a learner a voter once it has started and caught up.
func (c *Client) Promote(ctx context.Context, h *host.Host, member Member, name string) error {
	if !member.Learner {
		return nil
	}
	return h.Apply(ctx, host.Change{Verb: host.Promote, Target: "etcd member " + name}, func() error {
		return c.change(ctx, h, "the etcd learner to catch up", func(ctx context.Context) error {
			members, err := c.list(ctx)
			if err != nil {
				return err
			}
			// A voter that has not started would count against the quorum.
			if current, found := members.ByPeerURL(member.PeerURLs[0]); found && current.Name == "" {
				return errors.New("it has not started")
			}
			_, err = c.etcd.MemberPromote(ctx, member.ID)
			switch {
			case errors.Is(err, rpctypes.ErrMemberNotLearner):
				return nil
			case errors.Is(err, rpctypes.ErrMemberNotFound):
				return wait.Fatal(errors.New("somebody has removed it"))
			}
			return err
		})
	})
}

// Remove takes a member out of the cluster. Etcd itself refuses while that would cost the quorum.
func (c *Client) Remove(ctx context.Context, h *host.Host, members Members, member Member) error {
	return h.Apply(ctx, host.Change{Verb: host.Remove, Target: "etcd member " + member.Label()}, func() error {
		// A member that is asked to remove itself stops before it answers.
		var others []string
		for _, other := range members.Without(member.ID).Voters() {
			others = append(others, other.ClientURLs...)
		}
		c.etcd.SetEndpoints(others...)
		return c.change(ctx, h, "etcd to remove the member", func(ctx context.Context) error {
			if _, err := c.etcd.MemberRemove(ctx, member.ID); !errors.Is(err, rpctypes.ErrMemberNotFound) {
				return err
			}
			return nil
		})
	})
}

// SetPeerURL tells the cluster that a member has moved.
func (c *Client) SetPeerURL(ctx context.Context, h *host.Host, member Member, url string) error {
	return h.Apply(ctx, host.Change{Verb: host.Update, Target: "the peer URL of etcd member " + member.Label()}, func() error {
		return c.change(ctx, h, "etcd to update the member", func(ctx context.Context) error {
			_, err := c.etcd.MemberUpdate(ctx, member.ID, []string{url})
			return err
		})
	})
}

// HandOver moves the leadership away from a member, if it has it, so that stopping it causes no election.
// members comes from Examine.
func (c *Client) HandOver(ctx context.Context, h *host.Host, members Members, member Member) error {
	heirs := members.Without(member.ID).Voters().Healthy()
	if !member.Leader || len(heirs) == 0 {
		return nil
	}
	return h.Apply(ctx, host.Change{Verb: host.Move, Target: "etcd's leadership to " + heirs[0].Label()}, func() error {
		direct, err := c.dial(member.ClientURLs[0])
		if err != nil {
			return err
		}
		defer direct.Close()
		return c.change(ctx, h, "the new etcd leader", func(ctx context.Context) error {
			if _, err := direct.MoveLeader(ctx, heirs[0].ID); !errors.Is(err, rpctypes.ErrNotLeader) {
				return err
			}
			return nil
		})
	})
}

func (c *Client) change(ctx context.Context, h *host.Host, what string, request func(context.Context) error) error {
	return wait.For(ctx, h.Log, what, c.timeout, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
		defer cancel()
		return request(ctx)
	})
}

// Unhealthy describes the voters that have a problem, with the way to fix that, or returns nil.
func (ms Members) Unhealthy() error {
	var problems, names []string
	for _, member := range ms.Voters() {
		if member.Problem != nil {
			problems = append(problems, fmt.Sprintf("etcd member %s is not healthy: %v", member.Label(), member.Problem))
		}
		if !member.Answers {
			names = append(names, member.Label())
		}
	}
	switch {
	case problems == nil:
		return nil
	case !ms.HasQuorum():
		return report.WithFix(errors.New("etcd has lost its quorum; "+strings.Join(problems, "; ")), LostQuorumAdvice)
	case names == nil:
		return errors.New(strings.Join(problems, "; "))
	}
	return report.WithFix(errors.New(strings.Join(problems, "; ")),
		"bring the member back; if its machine is gone for good, run `slipway etcd member remove %s` on a control-plane node", names[0])
}

// LostQuorumAdvice orders the ways back by how much each can lose.
const LostQuorumAdvice = "first try to revive the members that are down; failing that, recover from a survivor's data " +
	"with `slipway etcd recover`; restore a backup only as the last resort"
