package reset

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/etcd"
	"slipway/app/machine/manifest"
	"slipway/app/node"
)

const (
	// leaveTimeout outlasts an election, and the time for which etcd refuses changes after one.
	leaveTimeout = 20 * time.Second
	leaveAttempt = 4 * time.Second
)

var errStillNeeded = errors.New("etcd has not let this node's member go, and would lose its quorum if it stopped")

func (s *Reset) connectEtcd(ctx context.Context, h *host.Host, pod *corev1.Pod) (*etcd.Client, error) {
	endpoints := append(peerEndpoints(pod), etcd.LocalOf(pod).ClientURLs...)
	known, _ := etcd.Endpoints(ctx, h, s.client)
	return etcd.Connect(h, pod, s.Config.Timeouts.EtcdAPICall.Duration, append(endpoints, known...)...)
}

func (s *Reset) leaveEtcd(ctx context.Context, h *host.Host, pod *corev1.Pod) error {
	client, err := s.connectEtcd(ctx, h, pod)
	if err != nil {
		return err
	}
	defer client.Close()
	// Giving up on a member that is merely slow would cost a cluster of two its quorum.
	limit := node.ShortTimeout
	if containers, _ := s.runtime.Containers(ctx, release.Etcd); len(containers) > 0 && containers[0].Running {
		limit = leaveTimeout
	}
	// Each attempt looks anew, because other nodes may be leaving at the same time.
	client = client.Within(min(limit, leaveAttempt))
	grace := wait.GracePeriod{Limit: limit, Since: time.Now()}
	err = wait.For(ctx, h.Log, "etcd to let this member go", s.Config.Timeouts.EtcdAPICall.Duration, func(ctx context.Context) error {
		return grace.Check(leaveOnce(ctx, h, client))
	})
	if err != nil && ctx.Err() == nil && holdsQuorum(ctx, h, client) {
		return report.WithFix(fmt.Errorf("%w: %w", errStillNeeded, err),
			"run reset again; to give up the whole cluster, first stop etcd on the other control-plane nodes")
	}
	return err
}

// holdsQuorum reports whether the cluster would survive the member's removal, but not its mere stop.
func holdsQuorum(ctx context.Context, h *host.Host, client *etcd.Client) bool {
	members, _ := client.Examine(ctx, h)
	own, isMember := members.Own()
	others := members.Without(own.ID)
	return isMember && members.HasQuorum() && others.HasQuorum() && len(others.Voters().Healthy()) < members.Quorum()
}

func leaveOnce(ctx context.Context, h *host.Host, client *etcd.Client) error {
	members, err := client.Examine(ctx, h)
	own, isMember := members.Own()
	switch {
	case err != nil:
		return err
	case !isMember || len(members.Without(own.ID).Voters()) == 0:
		return nil
	case !members.HasQuorum() || !members.Without(own.ID).HasQuorum():
		return errors.New("too few of the other members are healthy")
	}
	// The next leader may be leaving too, and an election does the same job.
	if err := client.HandOver(ctx, h, members, own); err != nil {
		h.Log.Debugf("%v", err)
	}
	return client.Remove(ctx, h, members, own)
}

// clusterLoss says what the cluster loses with this node's member, or returns "".
func (s *Reset) clusterLoss(ctx context.Context, h *host.Host) string {
	pod, err := manifest.Read(h, release.Etcd)
	if err != nil {
		return ""
	}
	const unknown = "Its etcd cannot be examined; if that has other members, they may lose their quorum. "
	client, err := s.connectEtcd(ctx, h, pod)
	if err != nil {
		return unknown
	}
	defer client.Close()
	members, err := client.Within(node.ShortTimeout).Examine(ctx, h)
	own, isMember := members.Own()
	switch others := members.Without(own.ID); {
	case err != nil:
		return unknown
	case !isMember:
		return ""
	case len(others.Voters()) == 0:
		return "It is etcd's only member, so the whole cluster goes with it. "
	case !others.HasQuorum():
		return "Too few of etcd's other members are healthy, so the cluster will have no quorum. "
	}
	return ""
}

// peerEndpoints guesses where the members that this one joined serve their clients.
func peerEndpoints(pod *corev1.Pod) []string {
	var endpoints []string
	for peer := range strings.SplitSeq(manifest.Args(pod).Get("initial-cluster"), ",") {
		_, address, _ := strings.Cut(peer, "=")
		if parsed, err := url.Parse(address); err == nil && parsed.Hostname() != "" {
			endpoints = append(endpoints, api.Endpoint{Host: parsed.Hostname(), Port: manifest.EtcdClientPort}.URL())
		}
	}
	return endpoints
}
