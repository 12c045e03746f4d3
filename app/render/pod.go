// Package render turns the description of a node into its pods and the kubelet's flags, for every workflow alike.
package render

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/etcd"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
	"slipway/app/machine/rootless"
)

// StaticPod returns a component's pod as it should be on the node. Etcd never goes back a version.
func StaticPod(ctx context.Context, h *host.Host, node *api.Node, patches *patch.Set, component release.Component, facts manifest.Facts) (*corev1.Pod, error) {
	if component == release.Etcd {
		node = WithRunningEtcd(h, node)
	}
	pod := manifest.Render(node, component, facts)
	if node.Gate(release.RootlessControlPlane) {
		if err := rootless.Demote(ctx, h, node, component, pod); err != nil {
			return nil, err
		}
	}
	return patches.Pod(h.Log, component, pod)
}

// WithRunningEtcd returns node, or a copy with the etcd tag on disk if that is newer and has data.
func WithRunningEtcd(h *host.Host, node *api.Node) *api.Node {
	now, err := manifest.Read(h, release.Etcd)
	if err != nil || node.Cluster.Etcd.Local == nil || !etcd.HasData(h, manifest.EtcdDataDir(now)) {
		return node
	}
	running, err := release.ParseEtcd(manifest.Tag(now))
	if err != nil || !manifest.EtcdVersion(node).LessThan(running.Version) {
		return node
	}
	kept, local := *node, *node.Cluster.Etcd.Local
	local.ImageTag, kept.Cluster.Etcd.Local = manifest.Tag(now), &local
	// A spelling of the probes is no reason to restart it.
	kept.Release.NamedProbePorts = len(manifest.Container(now).Ports) > 0
	return &kept
}

// ProxyEnv returns this process's HTTP proxy settings, or else those that the node was set up with.
func ProxyEnv(h *host.Host) []corev1.EnvVar {
	pod, err := manifest.Read(h, release.APIServer)
	if env := manifest.ProxyEnv(); err != nil || len(env) > 0 {
		return env
	}
	// What all three components have did not come from one's extraEnvs.
	scheduler, err := manifest.Read(h, release.Scheduler)
	return slices.DeleteFunc(manifest.Container(pod).Env, func(v corev1.EnvVar) bool {
		return err != nil || !manifest.IsProxyVariable(v.Name) || !slices.Contains(manifest.Container(scheduler).Env, v)
	})
}
