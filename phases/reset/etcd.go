package reset

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/etcd"
	"slipway/app/converge/rollout"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/app/saved/unfinished"
)

// etcdDataDir returns the directory of the etcd that init or join made here, or "". The default
// directory is never assumed: somebody else's etcd may live there.
func (s *Reset) etcdDataDir(ctx context.Context, h *host.Host) string {
	if s.client != nil {
		if stored, err := s.client.StoredConfig(ctx, h.Silently()); err == nil && stored.Cluster.Etcd.External != nil {
			return ""
		}
	}
	if pod, err := manifest.Read(h, release.Etcd); err == nil {
		// Both tools put this annotation on their pod, and a manifest from elsewhere lacks it.
		if !metav1.HasAnnotation(pod.ObjectMeta, manifest.EtcdURLsAnnotation) {
			return ""
		}
		return manifest.EtcdDataDir(pod)
	}
	if marker, _ := unfinished.Read(h); marker != nil {
		return marker.EtcdDataDir
	}
	return ""
}

func (s *Reset) removeEtcdMember(ctx context.Context, h *host.Host) error {
	dataDir := s.etcdDataDir(ctx, h)
	if dataDir == "" {
		h.Log.Infof("This node has no etcd member")
		if !h.Exists(manifest.Path(release.Etcd)) && etcd.HasData(h, api.DefaultEtcdDataDir) {
			h.Log.Warnf("%s stays, since no manifest shows that its data is this node's; if it is, empty it before the machine joins a control plane again", api.DefaultEtcdDataDir)
		}
		return nil
	}
	store := etcd.Store{Local: etcd.Local{DataDir: dataDir}}
	if pod, err := manifest.Read(h, release.Etcd); err == nil {
		store = etcd.StoreOf(pod)
		if err := s.leaveEtcd(ctx, h, pod); err != nil {
			if ctx.Err() != nil || errors.Is(err, errStillNeeded) {
				return err
			}
			h.Log.Warnf("cannot take this node's member out of etcd: %v; if the cluster lives on, run `slipway etcd member remove %s` on another control-plane node",
				err, store.Name)
		}
	}
	kubeletStopped := false
	stopErr := rollout.Stop(ctx, h, s.runtime, []release.Component{release.Etcd, release.APIServer}, func() error {
		// The next phase tries again and warns, and it is where a dry run lists these pods.
		if kubeletStopped = true; s.Includes("cleanup-node") && !h.DryRun() {
			_ = s.removePods(ctx, h, false)
		}
		return nil
	})
	if !kubeletStopped {
		return stopErr
	}
	inUse := !h.DryRun() && store.DatabaseOpen(h)
	if stopErr != nil && inUse {
		return report.WithFix(fmt.Errorf("an etcd is running on %s, and cannot be stopped: %w", dataDir, stopErr), "start the container runtime, then run reset again")
	} else if stopErr != nil {
		h.Log.Warnf("cannot stop etcd: %v", stopErr)
	}
	// An init whose checks were ignored may have pointed its manifest at another etcd's directory.
	if inUse {
		h.Log.Warnf("leaving %s: an etcd that is not this node's pod is running on it", dataDir)
	} else if err := store.Erase(ctx, h); err != nil {
		return err
	}
	// A kubelet that starts again must not begin a new etcd here.
	return h.RemoveFile(ctx, manifest.Path(release.Etcd))
}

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
		return report.Refused.WithFix(fmt.Errorf("%w: %w", errStillNeeded, err),
			"run reset again; to destroy the whole cluster, first stop etcd on the other control-plane nodes")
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
	urls := regexp.MustCompile(`[^,=]*=`).ReplaceAllString(manifest.Args(pod).Get("initial-cluster"), "")
	return lo.Map(api.Hosts(urls), func(host string, _ int) string { return api.Endpoint{Host: host, Port: manifest.EtcdClientPort}.URL() })
}
