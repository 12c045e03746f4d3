package phases

import (
	"context"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/addon"
	"slipway/app/cluster"
	"slipway/app/host"
	"slipway/app/manifest"
	"slipway/app/patch"
	"slipway/app/upgrade"
	"slipway/app/wait"
)

type addonStep func(context.Context, *host.Host, *cluster.Client, *api.Node, *patch.Set) error

func (s *Upgrade) calling(step clusterStep) Step {
	return func(ctx context.Context, h *host.Host) error { return step(ctx, h, s.client, s.node) }
}

func grantNodeRights(ctx context.Context, h *host.Host, client *cluster.Client, _ *api.Node) error {
	return client.Ensure(ctx, h, cluster.NodeRules()...)
}

// afterLastNode holds an add-on back, since it must not be newer than any API server.
func (s *Upgrade) afterLastNode(name string, step addonStep) Step {
	return func(ctx context.Context, h *host.Host) error {
		if !s.node.ControlPlane {
			return nil
		}
		behind, err := upgrade.Behind(ctx, h, s.client, s.node)
		if err != nil {
			return err
		}
		if len(behind) > 0 {
			h.Log.Infof("%s stays as it is until `slipway upgrade node` has run on %s", name, strings.Join(behind, ", "))
			return nil
		}
		return step(ctx, h, s.client, s.node, s.patches)
	}
}

// upgradeDNS never installs a CoreDNS that somebody has removed.
func upgradeDNS(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, patches *patch.Set) error {
	live, err := addon.FindDNS(ctx, h, client)
	if err != nil || !live.Installed() {
		return err
	}
	return installDNS(ctx, h, client, node, patches)
}

// upgradeProxy keeps kube-proxy's config, and never installs one that somebody has removed.
func upgradeProxy(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, patches *patch.Set) error {
	for _, part := range []cluster.Object{&corev1.ConfigMap{ObjectMeta: cluster.System(cluster.ProxyName)}, &appsv1.DaemonSet{ObjectMeta: cluster.System(cluster.ProxyName)}} {
		if found, err := client.Get(ctx, h, part); err != nil || !found || node.Cluster.Proxy.Disabled {
			return err
		}
	}
	objects, err := addon.ProxyObjects(h, node, patches, proxyEnv(h))
	if err != nil {
		return err
	}
	return client.Ensure(ctx, h, objects...)
}

// awaitMirrorPods lets the next node, and any script, see from the API that this one is done.
func awaitMirrorPods(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	if h.DryRun() || !node.ControlPlane {
		return nil
	}
	return wait.For(ctx, h.Log, "the API to list this node's new pods", node.Timeouts.UpgradeManifests.Duration, func(ctx context.Context) error {
		for _, component := range manifest.Present(h) {
			if err := checkMirrorPod(ctx, h, client, node, component); err != nil {
				return err
			}
		}
		return nil
	})
}

func checkMirrorPod(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, component release.Component) error {
	pod, err := manifest.Read(h, component)
	if err != nil {
		return wait.Fatal(err)
	}
	mirror := &corev1.Pod{ObjectMeta: cluster.System(pod.Name + "-" + node.Registration.Name)}
	found, err := client.Get(ctx, h, mirror)
	if err != nil {
		return err
	}
	if !found {
		return fmt.Errorf("there is no pod %s", mirror.Name)
	}
	if listed, wanted := mirror.Spec.Containers[0].Image, pod.Spec.Containers[0].Image; api.ImageTag(listed) != api.ImageTag(wanted) {
		return fmt.Errorf("pod %s still has the image %s", mirror.Name, listed)
	}
	return nil
}
