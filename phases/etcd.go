package phases

import (
	"context"
	"fmt"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/etcd"
	"slipway/app/host"
	"slipway/app/pki"
	"slipway/app/report"
)

const (
	// memberPatience is how long a member may take to list the others.
	memberPatience = 4 * time.Second
	// electionPatience keeps an election, or another node's join, from being taken for a dead member.
	electionPatience = 4 * time.Second
)

var onlyEtcd = []release.Component{release.Etcd}

// examineOrClose returns the members with their health. After an error the client is closed.
func examineOrClose(ctx context.Context, h *host.Host, client *etcd.Client, patience time.Duration) (etcd.Members, error) {
	members, err := client.Within(patience).Examine(ctx, h)
	if err != nil {
		client.Close()
	}
	return members, err
}

// examineEtcd asks this node's member about the cluster or, if that is down, those that the API knows.
// The caller closes the client.
func examineEtcd(ctx context.Context, h *host.Host, node *api.Node, kubeconfigPath string) (*etcd.Client, etcd.Members, error) {
	certs, timeout := pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration
	client, _, err := etcd.ConnectLocal(h, certs, timeout)
	if err != nil {
		return nil, nil, err
	}
	members, localErr := examineOrClose(ctx, h, client, memberPatience)
	if localErr == nil {
		return client, members, nil
	}
	if admin := answering(ctx, h, kubeconfigPath, memberPatience); admin != nil {
		endpoints, _ := etcd.Endpoints(ctx, h, admin)
		if client, err = etcd.Connect(h, certs, endpoints, timeout); err == nil {
			if members, err = examineOrClose(ctx, h, client, memberPatience); err == nil {
				return client, members, nil
			}
		}
	}
	return nil, nil, report.WithFix(localErr, "`slipway doctor` says why this node's member is down. If most members are: %s", etcd.LostQuorumAdvice)
}

// ownMember is examineEtcd for work on this node's own member, for which no other can stand in.
// It sits out a restart, which a kubelet of another minor may cause at any moment after its own start.
func ownMember(ctx context.Context, h *host.Host, node *api.Node) (*etcd.Client, etcd.Member, etcd.Members, error) {
	client, local, err := etcd.ConnectLocal(h, pki.Dir(node.Cluster.CertificatesDir), node.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return nil, etcd.Member{}, nil, err
	}
	members, err := examineOrClose(ctx, h, client, restartPatience)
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
