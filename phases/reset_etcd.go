package phases

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/etcd"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/pki"
	"slipway/app/report"
	"slipway/app/rollout"
	"slipway/app/unfinished"
	"slipway/app/wait"
)

const (
	// leavePatience outlasts an election, and the time for which etcd refuses changes after one.
	leavePatience = 20 * time.Second
	leaveAttempt  = 4 * time.Second
)

var errStillNeeded = errors.New("etcd has not let this node's member go, and would lose its quorum if it stopped")

// etcdDataDir returns the directory of the etcd that init or join made here, or "". The default
// directory is never assumed: somebody else's etcd may live there.
func (s *Reset) etcdDataDir(ctx context.Context, h *host.Host) string {
	if s.client != nil {
		if stored, err := s.client.StoredConfig(ctx, h.WithLog(report.Discard())); err == nil && stored.Cluster.Etcd.External != nil {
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
		return nil
	}
	if pod, err := manifest.Read(h, release.Etcd); err == nil {
		if err := s.leaveEtcd(ctx, h, pod); err != nil {
			if ctx.Err() != nil || errors.Is(err, errStillNeeded) {
				return err
			}
			h.Log.Warnf("cannot take this node's member out of etcd: %v; if the cluster lives on, run `slipway etcd member remove %s` on another control-plane node",
				err, etcd.LocalOf(pod).Name)
		}
	}
	if err := kubelet.Stop(ctx, h); err != nil {
		return err
	}
	stopErr := rollout.Retire(ctx, h, s.runtime, []release.Component{release.Etcd, release.APIServer})
	inUse := !h.DryRun() && isDatabaseOpen(h, dataDir)
	if stopErr != nil && inUse {
		return report.WithFix(fmt.Errorf("an etcd is running on %s, and cannot be stopped: %w", dataDir, stopErr), "start the container runtime, then run reset again")
	} else if stopErr != nil {
		h.Log.Warnf("cannot stop etcd: %v", stopErr)
	}
	// An init whose checks were waived may have pointed its manifest at another etcd's directory.
	if inUse {
		h.Log.Warnf("leaving %s: an etcd that is not this node's pod is running on it", dataDir)
	} else if err := h.Empty(ctx, dataDir); err != nil {
		return err
	}
	// A kubelet that starts again must not begin a new etcd here.
	return h.RemoveFile(ctx, manifest.Path(release.Etcd))
}

// isDatabaseOpen looks for the lock that a running etcd holds.
func isDatabaseOpen(h *host.Host, dataDir string) bool {
	database, err := os.Open(h.Path(etcd.Store{Local: etcd.Local{DataDir: dataDir}}.Database()))
	if err != nil {
		return false
	}
	defer database.Close()
	return errors.Is(unix.Flock(int(database.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

func (s *Reset) connectEtcd(ctx context.Context, h *host.Host, pod *corev1.Pod) (*etcd.Client, error) {
	endpoints := append(peerEndpoints(pod), etcd.LocalOf(pod).ClientURLs...)
	if s.client != nil {
		known, _ := etcd.Endpoints(ctx, h, s.client)
		endpoints = append(endpoints, known...)
	}
	certs := s.Config.CertificatesDir
	if caFile, mounted := manifest.HostPath(pod, manifest.Args(pod).Get("trusted-ca-file")); mounted {
		certs = filepath.Dir(filepath.Dir(caFile))
	}
	return etcd.Connect(h, pki.Dir(certs), endpoints, s.Config.Timeouts.EtcdAPICall.Duration)
}

func (s *Reset) leaveEtcd(ctx context.Context, h *host.Host, pod *corev1.Pod) error {
	client, err := s.connectEtcd(ctx, h, pod)
	if err != nil {
		return err
	}
	defer client.Close()
	// Giving up on a member that is merely slow would cost a cluster of two its quorum.
	patience := glance
	if containers, _ := s.runtime.Containers(ctx, release.Etcd); len(containers) > 0 && containers[0].Running {
		patience = leavePatience
	}
	// Each attempt looks anew, because other nodes may be leaving at the same time.
	client = client.Within(min(patience, leaveAttempt))
	deadline := time.Now().Add(patience)
	err = wait.For(ctx, h.Log, "etcd to let this member go", s.Config.Timeouts.EtcdAPICall.Duration, func(ctx context.Context) error {
		err := leaveOnce(ctx, h, client, etcd.LocalOf(pod))
		if time.Now().After(deadline) {
			return wait.Fatal(err)
		}
		return err
	})
	if err != nil && ctx.Err() == nil && holdsQuorum(ctx, h, client, etcd.LocalOf(pod)) {
		return report.WithFix(fmt.Errorf("%w: %w", errStillNeeded, err),
			"run reset again; to give up the whole cluster, first stop etcd on the other control-plane nodes")
	}
	return err
}

// holdsQuorum reports whether the cluster would survive the member's removal, but not its mere stop.
func holdsQuorum(ctx context.Context, h *host.Host, client *etcd.Client, local etcd.Local) bool {
	members, _ := client.Examine(ctx, h)
	own, isMember := members.ByPeerURL(local.PeerURL)
	others := members.Without(own.ID)
	return isMember && members.HasQuorum() && others.HasQuorum() && len(others.Voters().Healthy()) < members.Quorum()
}

func leaveOnce(ctx context.Context, h *host.Host, client *etcd.Client, local etcd.Local) error {
	members, err := client.Examine(ctx, h)
	own, isMember := members.ByPeerURL(local.PeerURL)
	switch {
	case err != nil:
		return err
	case !isMember || len(members.Without(own.ID).Voters()) == 0:
		return nil
	case !members.HasQuorum() || !members.Without(own.ID).HasQuorum():
		return errors.New("too few of the other members are healthy")
	}
	// The heir may be leaving too, and an election does the same job.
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
	members, err := client.Within(glance).Examine(ctx, h)
	own, isMember := members.ByPeerURL(etcd.LocalOf(pod).PeerURL)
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
