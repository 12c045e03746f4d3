package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
)

// AddLearner makes sure that the cluster has this node's member, and returns all members.
// Etcd admits one learner at a time, so this waits while another node is joining.
func (c *Client) AddLearner(ctx context.Context, h *host.Host) (Members, error) {
	local := c.Local
	members, err := c.Members(ctx, h)
	if _, added := members.ByPeerURL(local.PeerURL); added || err != nil {
		return members, err
	}
	if h.DryRun() {
		members = append(members, Member{PeerURLs: []string{local.PeerURL}, Learner: true})
	}
	err = c.apply(ctx, h, host.Add, "etcd member "+local.Name+" as a learner", "etcd to admit a learner", func(ctx context.Context) error {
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
	return members, err
}

// InitialCluster is the value of --initial-cluster with which local joins these members.
func (ms Members) InitialCluster(local Local) string {
	var peers []string
	for _, member := range ms {
		for _, url := range member.PeerURLs {
			peers = append(peers, lo.Ternary(url == local.PeerURL, local.Name, member.Label())+"="+url)
		}
	}
	return strings.Join(peers, ",")
}

// Promote makes this node's learner a voter once it has started, passes the check, and has caught up. It waits for as long as the data keeps arriving.
func (c *Client) Promote(ctx context.Context, h *host.Host, member Member, check func(context.Context) error) error {
	if !member.Learner {
		return nil
	}
	return h.Apply(ctx, host.Change{Verb: host.Promote, Target: "etcd member " + c.Local.Name}, func() error {
		for before := int64(0); ; {
			err := c.retry(ctx, h, "the etcd learner to catch up", func(ctx context.Context) error { return c.tryPromote(ctx, member, check) })
			received := Store{Local: c.Local}.largestFile(h)
			if !errors.Is(err, wait.ErrTimeout) || received < before+1<<20 {
				return err
			}
			h.Log.Infof("The etcd learner has received %d MiB so far", received>>20)
			before = received
		}
	})
}

func (c *Client) tryPromote(ctx context.Context, member Member, check func(context.Context) error) error {
	members, err := c.list(ctx)
	if err != nil {
		return err
	}
	// A voter that has not started would count against the quorum.
	if current, found := members.ByPeerURL(member.PeerURLs[0]); found && current.Name == "" {
		return errors.New("it has not started")
	} else if found {
		if err := check(ctx); err != nil {
			return err
		}
	}
	if _, err = c.etcd.MemberPromote(ctx, member.ID); errors.Is(err, rpctypes.ErrMemberNotFound) {
		return wait.Fatal(errors.New("somebody has removed it"))
	}
	return report.Except(err, rpctypes.ErrMemberNotLearner)
}

// CheckLocalServes asks this node's member for its status, which is all that a learner answers.
func (c *Client) CheckLocalServes(ctx context.Context) error {
	_, err := c.status(ctx, c.Local.ClientURLs[0])
	return report.Wrap(err, "it does not serve clients")
}

// Remove takes a member out of the cluster. Etcd itself refuses while that would cost the quorum.
func (c *Client) Remove(ctx context.Context, h *host.Host, members Members, member Member) error {
	return c.apply(ctx, h, host.Remove, "etcd member "+member.Label(), "etcd to remove the member", func(ctx context.Context) error {
		// A member that is asked to remove itself stops before it answers.
		c.etcd.SetEndpoints(lo.FlatMap(members.Without(member.ID).Voters(), func(other Member, _ int) []string { return other.ClientURLs })...)
		_, err := c.etcd.MemberRemove(ctx, member.ID)
		return report.Except(err, rpctypes.ErrMemberNotFound)
	})
}

// SetPeerURL tells the cluster that a member has moved.
func (c *Client) SetPeerURL(ctx context.Context, h *host.Host, member Member, url string) error {
	return c.apply(ctx, h, host.Update, "the peer URL of etcd member "+member.Label(), "etcd to update the member", func(ctx context.Context) error {
		_, err := c.etcd.MemberUpdate(ctx, member.ID, []string{url})
		return err
	})
}

// HandOver moves the leadership away from a member, if it has it, so that stopping it causes no election.
// members comes from Examine.
func (c *Client) HandOver(ctx context.Context, h *host.Host, members Members, member Member) error {
	return c.HandOverWithin(ctx, h, members, member, time.Second)
}

// HandOverWithin is HandOver with a limit on its wait for a pause between writes.
func (c *Client) HandOverWithin(ctx context.Context, h *host.Host, members Members, member Member, limit time.Duration) error {
	heirs := members.Without(member.ID).Voters().Healthy()
	if !member.Leader || len(heirs) == 0 {
		return nil
	}
	direct, err := c.dial(member.ClientURLs[0])
	if err != nil {
		return err
	}
	defer direct.Close()
	return c.apply(ctx, h, host.Move, "etcd's leadership to "+heirs[0].Label(), "the new etcd leader", func(ctx context.Context) error {
		awaitLull(ctx, direct, limit)
		_, err := direct.MoveLeader(ctx, heirs[0].ID)
		return report.Except(err, rpctypes.ErrNotLeader)
	})
}

// awaitLull returns when a write has been followed by a short pause, or at the limit. A handover takes a few milliseconds, in which
// the leader drops the writes that reach it. This keeps it out of a burst, and ahead of the next write of a client with a steady pace.
func awaitLull(ctx context.Context, leader *clientv3.Client, limit time.Duration) {
	const pause, askAgain = 10 * time.Millisecond, 2 * time.Millisecond
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var index uint64
	for written := (time.Time{}); written.IsZero() || time.Since(written) < pause; time.Sleep(askAgain) {
		status, err := etcdserverpb.NewMaintenanceClient(leader.ActiveConnection()).Status(ctx, &etcdserverpb.StatusRequest{})
		if err != nil {
			return
		}
		if index != 0 && status.RaftIndex != index {
			written = time.Now()
		}
		index = status.RaftIndex
	}
}

// apply is a change that takes one request.
func (c *Client) apply(ctx context.Context, h *host.Host, verb host.Verb, target, what string, request func(context.Context) error) error {
	return h.Apply(ctx, host.Change{Verb: verb, Target: target}, func() error { return c.retry(ctx, h, what, request) })
}

func (c *Client) retry(ctx context.Context, h *host.Host, what string, request func(context.Context) error) error {
	return wait.For(ctx, h.Log, what, c.timeout, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
		defer cancel()
		return request(ctx)
	})
}
