package phases

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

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
			if ctx.Err() != nil {
				return err
			}
			h.Log.Warnf("cannot take this node's member out of etcd: %v; if the cluster lives on, run `slipway etcd member remove %s` on another control-plane node",
				err, etcd.LocalOf(pod).Name)
		}
	}
	if err := kubelet.Stop(ctx, h); err != nil {
		return err
	}
	if err := rollout.Retire(ctx, h, s.runtime, []release.Component{release.Etcd, release.APIServer}); err != nil {
		h.Log.Warnf("cannot stop etcd: %v", err)
	}
	if err := h.Empty(ctx, dataDir); err != nil {
		return err
	}
	// A kubelet that starts again must not begin a new etcd here.
	return h.RemoveFile(ctx, manifest.Path(release.Etcd))
}

func (s *Reset) leaveEtcd(ctx context.Context, h *host.Host, pod *corev1.Pod) error {
	local := etcd.LocalOf(pod)
	endpoints := append(peerEndpoints(pod), local.ClientURLs...)
	if s.client != nil {
		known, _ := etcd.Endpoints(ctx, h, s.client)
		endpoints = append(endpoints, known...)
	}
	caFile, _ := manifest.HostPath(pod, manifest.Args(pod).Get("trusted-ca-file"))
	certs := pki.Dir(cmp.Or(filepath.Dir(filepath.Dir(caFile)), s.Config.CertificatesDir))
	client, err := etcd.Connect(h, certs, endpoints, s.Config.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return err
	}
	defer client.Close()
	members, err := client.Within(glance).Examine(ctx, h)
	own, isMember := members.ByPeerURL(local.PeerURL)
	switch {
	case err != nil:
		return err
	case !isMember || len(members.Without(own.ID).Voters()) == 0:
		return nil
	case !members.HasQuorum() || !members.Without(own.ID).HasQuorum():
		return errors.New("too few of the other members are healthy")
	}
	if err := client.HandOver(ctx, h, members, own); err != nil {
		return err
	}
	return client.Remove(ctx, h, members, own)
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
