package node

import (
	"context"
	"fmt"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/etcd"
	"slipway/app/machine/pki"
)

const (
	// RestartTimeout is how long a static pod that the kubelet is replacing may stay away.
	RestartTimeout = 30 * time.Second
	// MemberTimeout is how long a member may take to list the others.
	MemberTimeout = 4 * time.Second
	// ElectionTimeout keeps an election, or another node's join, from being taken for a dead member.
	ElectionTimeout = 4 * time.Second
)

// examineOrClose returns the members with their health. After an error the client is closed.
func examineOrClose(ctx context.Context, h *host.Host, client *etcd.Client, timeout time.Duration) (etcd.Members, error) {
	members, err := client.Within(timeout).Examine(ctx, h)
	if err != nil {
		client.Close()
	}
	return members, err
}

// ExamineEtcd asks this node's member about the cluster or, if that is down, those that the API knows.
// The caller closes the client.
func ExamineEtcd(ctx context.Context, h *host.Host, node *api.Node, kubeconfigPath string) (*etcd.Client, etcd.Members, error) {
	certs, timeout := pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration
	client, _, err := etcd.ConnectLocal(h, certs, timeout)
	if err != nil {
		return nil, nil, err
	}
	members, localErr := examineOrClose(ctx, h, client, MemberTimeout)
	if localErr == nil {
		return client, members, nil
	}
	if admin := ConnectIfUp(ctx, h, kubeconfigPath, MemberTimeout); admin != nil {
		endpoints, _ := etcd.Endpoints(ctx, h, admin)
		if client, err = etcd.Connect(h, certs, endpoints, timeout); err == nil {
			if members, err = examineOrClose(ctx, h, client, MemberTimeout); err == nil {
				return client, members, nil
			}
		}
	}
	return nil, nil, report.WithFix(localErr, "`slipway doctor` says why this node's member is down. If most members are: %s", etcd.LostQuorumAdvice)
}

// OwnMember is examineEtcd for work on this node's own member, for which no other can stand in.
// It sits out a restart, which a kubelet of another minor may cause at any moment after its own start.
func OwnMember(ctx context.Context, h *host.Host, node *api.Node) (*etcd.Client, etcd.Member, etcd.Members, error) {
	client, local, err := etcd.ConnectLocal(h, pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return nil, etcd.Member{}, nil, err
	}
	members, err := examineOrClose(ctx, h, client, RestartTimeout)
	if err != nil {
		return nil, etcd.Member{}, nil, err
	}
	// A lone member's recorded peer URL may be stale, since nobody dials it.
	if len(members) == 1 {
		return client, members[0], members, nil
	}
	own, isMember := client.Own(ctx, members, local)
	if !isMember {
		client.Close()
		return nil, own, nil, fmt.Errorf("etcd has no member with this node's peer URL %s", local.PeerURL)
	}
	return client, own, members, nil
}
