package rollout

import (
	"context"
	"errors"
	"fmt"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/etcd"
	"slipway/app/machine/pki"
)

const (
	// answerTime tells a member that is down from one that is busy.
	answerTime = 2 * time.Second
	// lostAfter is how long etcd must be out of service to count as lost.
	lostAfter = 15 * time.Second
	// turnTimeout covers the restarts of all the other members.
	turnTimeout = 15 * time.Minute
	// rejoinTimeout is for a member whose own restart has only just ended.
	rejoinTimeout = 5 * time.Second
)

// etcdTurn is the right to restart this node's etcd member. The zero value is that of a member
// whose restart concerns no other.
type etcdTurn struct {
	client  *etcd.Client
	unlock  func()
	members etcd.Members
	own     etcd.Member
	// noQuorum means that a cluster of several members was out of service already.
	noQuorum bool
}

// awaitTurn takes the cluster-wide lock, and refuses if the other members could not keep the quorum.
func awaitTurn(ctx context.Context, h *host.Host, node *api.Node) (*etcdTurn, error) {
	client, local, err := etcd.ConnectLocal(h, pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return nil, err
	}
	turn := &etcdTurn{client: client}
	if err := turn.take(ctx, h, local); err != nil {
		turn.end()
		return nil, err
	}
	return turn, nil
}

func (t *etcdTurn) take(ctx context.Context, h *host.Host, local etcd.Local) (err error) {
	var isMember bool
	look := func(ctx context.Context) (err error) {
		t.members, err = t.client.Within(answerTime).Examine(ctx, h)
		t.own, isMember = t.client.Own(ctx, t.members, local)
		return err
	}
	// One slow answer, or an election, must not pass for a lost quorum.
	err = wait.For(ctx, h.Log, "etcd's quorum", lostAfter, func(ctx context.Context) error {
		if err := look(ctx); err != nil || len(t.members.Voters()) == 1 || t.members.HasQuorum() {
			return err
		}
		return t.members.Unhealthy()
	})
	if t.noQuorum = errors.Is(err, wait.ErrTimeout); t.noQuorum {
		h.Log.Warnf("etcd has no quorum already, or does not answer here, so this member restarts without waiting for its turn")
		return nil
	}
	if err != nil || len(t.members.Voters()) == 1 {
		return err
	}
	if len(t.members.Voters()) == 2 {
		h.Log.Warnf("etcd has two members, so the whole cluster pauses while this one restarts")
		return nil
	}
	if !h.DryRun() {
		if t.unlock, err = t.client.Lock(ctx, h, local.Name, turnTimeout); err != nil {
			return err
		}
	}
	rejoin := wait.GracePeriod{Limit: rejoinTimeout, Since: time.Now()}
	return wait.For(ctx, h.Log, "the other etcd members", turnTimeout, func(ctx context.Context) error {
		if err := look(ctx); err != nil {
			return wait.Fatal(err)
		}
		if !isMember {
			return rejoin.Check(report.WithFix(fmt.Errorf("cannot tell which of etcd's members (%s) runs here, and so whether its restart is safe", t.members.Labels()),
				"compare `slipway etcd member list` with the peer URL %s of this node's manifest", local.PeerURL))
		}
		return rejoin.Check(CanSpare(t.members, t.own))
	})
}

// CanSpare reports, as an error, whether a cluster of three or more keeps its quorum while own restarts.
func CanSpare(members etcd.Members, own etcd.Member) error {
	others := members.Without(own.ID).Voters()
	if len(others) < 2 || len(others.Healthy()) >= members.Quorum() {
		return nil
	}
	return report.WithFix(fmt.Errorf("restarting etcd here would cost its quorum: %w", members.Unhealthy()), "then run this command again")
}

func (t *etcdTurn) handOver(ctx context.Context, h *host.Host) error {
	if t.client == nil || t.noQuorum {
		return nil
	}
	return t.client.HandOver(ctx, h, t.members, t.own)
}

func (t *etcdTurn) end() {
	if t.unlock != nil {
		t.unlock()
	}
	t.client.Close()
}
