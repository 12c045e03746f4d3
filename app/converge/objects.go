package converge

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	appsv1 "k8s.io/api/apps/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
	"slipway/app/objects/addon"
	"slipway/app/render"
)

// ObjectStep changes objects in the API. Several workflows share these.
type ObjectStep func(context.Context, *host.Host, *cluster.Client, *api.Node) error

// StoreClusterConfig writes the ClusterConfiguration to its ConfigMap.
func StoreClusterConfig(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	return client.StoreConfig(ctx, h, &node.Cluster)
}

// StoreKubeletConfig writes the kubelets' shared config, and records this node's CRI socket.
func StoreKubeletConfig(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	shared, err := kubelet.Shared(node)
	if err != nil {
		return err
	}
	if err := client.StoreKubeletConfig(ctx, h, shared, node.Kubelet == nil); err != nil {
		return err
	}
	return client.RecordSocket(ctx, h, node.Registration.Name, node.Registration.CRISocket)
}

// MarkControlPlane adds the taints only together with the label, so one that an admin has removed
// since stays away, unless insist is set.
func MarkControlPlane(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, insist bool) error {
	return client.EditNode(ctx, h, node.Registration.Name, "the role", func(live *corev1.Node) {
		if metav1.HasLabel(live.ObjectMeta, api.ControlPlaneRole) && !insist {
			return
		}
		metav1.SetMetaDataLabel(&live.ObjectMeta, api.ControlPlaneRole, "")
		metav1.SetMetaDataLabel(&live.ObjectMeta, corev1.LabelNodeExcludeBalancers, "")
		if taints := kubelet.MergeTaints(live.Spec.Taints, node.Taints()); len(taints) > len(live.Spec.Taints) {
			live.Spec.Taints = taints
		}
	})
}

// InstallDNS installs or updates CoreDNS, unless the config disables it.
func InstallDNS(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, patches *patch.Set) error {
	if node.Cluster.DNS.Disabled {
		return nil
	}
	live, err := addon.FindDNS(ctx, h, client)
	if err != nil {
		return err
	}
	objects, err := addon.DNSObjects(h, node, patches, live)
	if err != nil {
		return err
	}
	return client.Ensure(ctx, h, objects...)
}

// ExplainCloudProvider says what a Node with an external provider is waiting for, if it still is.
func ExplainCloudProvider(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	if node.Registration.KubeletExtraArgs.Get("cloud-provider") != "external" {
		return nil
	}
	live, err := client.Node(ctx, h, node.Registration.Name)
	if live != nil && slices.ContainsFunc(live.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == cluster.UninitializedTaint }) {
		h.Log.Infof("Node %s is waiting for a cloud controller manager to set its addresses and remove the taint %s; until then ordinary pods are not scheduled on it",
			live.Name, cluster.UninitializedTaint)
	}
	return err
}

// UpgradeProxy keeps kube-proxy's config, and never installs one that somebody has removed.
func UpgradeProxy(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, patches *patch.Set) error {
	for _, part := range []cluster.Object{&corev1.ConfigMap{ObjectMeta: cluster.System(cluster.ProxyName)}, &appsv1.DaemonSet{ObjectMeta: cluster.System(cluster.ProxyName)}} {
		if found, err := client.Get(ctx, h, part); err != nil || !found || node.Cluster.Proxy.Disabled {
			return err
		}
	}
	objects, err := addon.ProxyObjects(h, node, patches, render.ProxyEnv(h))
	if err != nil {
		return err
	}
	return client.Ensure(ctx, h, objects...)
}

// AwaitMirrorPods lets the next node, and any script, see from the API that this one is done.
func AwaitMirrorPods(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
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
