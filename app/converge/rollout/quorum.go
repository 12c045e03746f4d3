package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway/api"
	"slipway/api/release"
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

// restartTurn is the right to restart this node's etcd member or API server. The zero value is that
// of a restart that concerns no other node.
type restartTurn struct {
	client  *etcd.Client
	unlock  func()
	members etcd.Members
	own     etcd.Member
	// noQuorum means that a cluster of several members was out of service already.
	noQuorum bool
}

// awaitTurn returns once the affected components may restart. One that is not running serves nobody, so its restart takes nothing away.
func awaitTurn(ctx context.Context, h *host.Host, node *api.Node, affected []release.Component) (*restartTurn, error) {
	stops := func(component release.Component) bool {
		return slices.Contains(affected, component) && !Stopped(ctx, h, node, component)
	}
	switch {
	case stops(release.Etcd):
		return awaitEtcdTurn(ctx, h, node)
	case !h.DryRun() && node.Cluster.Etcd.External == nil && !slices.Contains(affected, release.Etcd) && stops(release.APIServer):
		return awaitAPIServerTurn(ctx, h, node)
	}
	return &restartTurn{}, nil
}

// awaitAPIServerTurn takes the cluster-wide lock, so that another API server goes on serving.
// An etcd that cannot grant the lock never stands in the way, since the restart may be part of a repair.
func awaitAPIServerTurn(ctx context.Context, h *host.Host, node *api.Node) (*restartTurn, error) {
	turn := &restartTurn{}
	client, local, err := etcd.ConnectLocal(h, pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration)
	var members etcd.Members
	if err == nil {
		turn.client = client
		members, err = client.Within(answerTime).Examine(ctx, h)
	}
	if len(members.Voters()) == 1 {
		return turn, nil
	}
	hasAlarm := slices.ContainsFunc(members, func(member etcd.Member) bool { return len(member.Alarms) > 0 })
	if err != nil || !members.HasQuorum() || hasAlarm {
		h.Log.Warnf("etcd does not answer here or takes no writes, so the API server restarts without waiting for its turn")
		return turn, nil //nolint:nilerr // The warning is all that this failure calls for.
	}
	if turn.unlock, err = client.Lock(ctx, h, local.Name, turnTimeout); err != nil {
		turn.end()
		return nil, err
	}
	return turn, nil
}

// awaitEtcdTurn takes the cluster-wide lock, and refuses if the other members could not keep the quorum.
func awaitEtcdTurn(ctx context.Context, h *host.Host, node *api.Node) (*restartTurn, error) {
	client, local, err := etcd.ConnectLocal(h, pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return nil, err
	}
	turn := &restartTurn{client: client}
	if err := turn.take(ctx, h, local); err != nil {
		turn.end()
		return nil, err
	}
	return turn, nil
}

func (t *restartTurn) take(ctx context.Context, h *host.Host, local etcd.Local) (err error) {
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

func (t *restartTurn) handOver(ctx context.Context, h *host.Host) error {
	if t.client == nil || t.noQuorum {
		return nil
	}
	return t.client.HandOver(ctx, h, t.members, t.own)
}

func (t *restartTurn) end() {
	if t.unlock != nil {
		t.unlock()
	}
	if t.client != nil {
		t.client.Close()
	}
}
