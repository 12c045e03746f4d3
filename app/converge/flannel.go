package converge

import (
	"context"
	"errors"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/machine/patch"
	"slipway/app/node"
	"slipway/app/objects/addon"
)

// Flannel is the pod network that init can install. An update keeps its ConfigMap and the registry of its image,
// and leaves a flannel that somebody else has installed alone.
var Flannel Addon = func(ctx context.Context, h *host.Host, client *cluster.Client, d node.Description, mode AddonMode) ([]cluster.Object, error) {
	live := addon.FlannelDaemonSet()
	found, err := client.Get(ctx, h, live)
	switch {
	case err != nil || mode == Update && (!found || !addon.IsOwnFlannel(live)):
		return nil, err
	case !found:
		return addon.FlannelObjects(d.Node)
	case !addon.IsOwnFlannel(live):
		return nil, report.Refused.WithFix(errors.New("the cluster has a flannel that slipway did not install"), "keep that one, and leave --pod-network out")
	}
	objects, err := withEdits(ctx, h, client, d, Update, func(*host.Host, *patch.Set) ([]cluster.Object, error) { return addon.FlannelObjects(d.Node) })
	return lo.Filter(objects, func(object cluster.Object, _ int) bool {
		if daemonSet, found := object.(*appsv1.DaemonSet); found {
			addon.FlannelContainer(daemonSet).Image = addon.CurrentFlannelImage(addon.FlannelContainer(live).Image)
		}
		_, isConfig := object.(*corev1.ConfigMap)
		return !isConfig
	}), err
}

// FlannelImages returns the image that Flannel is going to run after an update, or none if the cluster lacks slipway's.
func FlannelImages(ctx context.Context, h *host.Host, client *cluster.Client) ([]string, error) {
	live := addon.FlannelDaemonSet()
	if found, err := client.Get(ctx, h, live); !found || !addon.IsOwnFlannel(live) {
		return nil, err
	}
	return []string{addon.CurrentFlannelImage(addon.FlannelContainer(live).Image)}, nil
}
