package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/health"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/manifest"
)

const (
	// finishTime is for the requests that an API server has accepted, while others serve. It ends sooner unless somebody follows a log.
	finishTime = 15 * time.Second
	countTime  = 2 * time.Second
)

// apiServerGrace is how long the running API server gets to stop. drain is the part of that in which its clients turn to another, or 0.
func apiServerGrace(ctx context.Context, h *host.Host) (grace, drain time.Duration) {
	pod, err := manifest.Read(h, release.APIServer)
	if err != nil {
		return shortGrace, 0
	}
	delay, isOurs := manifest.ShutdownDelay(pod)
	switch {
	case delay > 0 && manifest.EndsWatches(pod) && !h.DryRun() && isReady(ctx, h) && !isAlone(ctx, h, manifest.LocalAPI(pod)):
		return delay + finishTime, delay
	case isOurs:
		return shortGrace, 0
	}
	return delay + shortGrace, 0
}

// Drains reports whether Stop would let the API server hand its clients over to others.
func Drains(ctx context.Context, h *host.Host) bool {
	_, drain := apiServerGrace(ctx, h)
	return drain > 0
}

func isReady(ctx context.Context, h *host.Host) bool {
	probe, err := health.For(h, release.APIServer)
	return err == nil && (probe.URL == "" || probe.Serves(ctx, h.Log))
}

// isAlone is false if it cannot be told. It counts Nodes, since a server that has just restarted may not be back in the Service yet.
func isAlone(ctx context.Context, h *host.Host, local api.APIEndpoint) bool {
	client, err := cluster.Open(h, kubeconfig.AdminPath, countTime)
	if err == nil {
		client, err = client.At(api.Endpoint{Host: local.AdvertiseAddress, Port: local.BindPort}.URL())
	}
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, countTime)
	defer cancel()
	nodes, err := client.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: api.ControlPlaneRole, Limit: 2})
	return err == nil && len(nodes.Items) < 2
}

// companions are the static pods of other software that stop with the API server, as kube-vip must: it then hands
// its address over while this node still serves, and comes back with the admin.conf that it would otherwise never read anew.
func companions(h *host.Host) (names []release.Component) {
	paths, _ := h.Visible(manifest.Dir)
	for _, path := range lo.Without(paths, manifest.Paths(manifest.All)...) {
		data, _ := h.ReadFile(path)
		if pod, err := manifest.Parse(data); err == nil && IsCompanion(pod) {
			names = append(names, release.Component(pod.Name))
		}
	}
	return names
}

// IsCompanion reports whether Stop takes a static pod down with the API server.
func IsCompanion(pod *corev1.Pod) bool {
	mountsAdmin := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.HostPath != nil && (v.HostPath.Path == kubeconfig.AdminPath || v.HostPath.Path == kubeconfig.Path(kubeconfig.SuperAdmin))
	})
	return mountsAdmin && pod.Name == "kube-vip" && pod.Namespace == metav1.NamespaceSystem && manifest.Container(pod).Name == pod.Name
}
