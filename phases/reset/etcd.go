package reset

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/etcd"
	"slipway/app/converge/rollout"
	"slipway/app/machine/manifest"
	"slipway/app/saved/unfinished"
)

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
