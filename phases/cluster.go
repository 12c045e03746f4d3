package phases

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/app/addon"
	"slipway/app/cluster"
	"slipway/app/host"
	"slipway/app/kubeconfig"
	"slipway/app/kubelet"
	"slipway/app/patch"
)

// glance bounds a look at the cluster that the command can do without.
const glance = 2 * time.Second

// clusterStep changes objects in the API. Several workflows share these.
type clusterStep func(context.Context, *host.Host, *cluster.Client, *api.Node) error

// answering returns a client for the kubeconfig at path, or nil if the API does not answer it now.
func answering(ctx context.Context, h *host.Host, path string, timeout time.Duration) *cluster.Client {
	client, err := cluster.Open(h, path, timeout)
	if err == nil {
		err = client.Ping(ctx)
	}
	if err != nil {
		h.Log.Debugf("No answer from the API: %v", err)
		return nil
	}
	return client
}

func storeClusterConfig(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	return client.StoreConfig(ctx, h, &node.Cluster)
}

func storeKubeletConfig(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	shared, err := kubelet.Shared(node)
	if err != nil {
		return err
	}
	if err := client.StoreKubeletConfig(ctx, h, shared, node.Kubelet == nil); err != nil {
		return err
	}
	return client.RecordSocket(ctx, h, node.Registration.Name, node.Registration.CRISocket)
}

// markControlPlane adds the taints only together with the label, so one that an admin has removed
// since stays away, unless insist is set.
func markControlPlane(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, insist bool) error {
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

// publishInfo makes cluster-info say what the admin's kubeconfig says.
func publishInfo(ctx context.Context, h *host.Host, client *cluster.Client, adminPath string) error {
	admin, err := kubeconfig.Load(h, adminPath)
	if err != nil {
		return err
	}
	authorities, err := admin.Authorities(h)
	if err != nil {
		return err
	}
	return client.PublishInfo(ctx, h, admin.Cluster.Server, authorities)
}

func installDNS(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, patches *patch.Set) error {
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
