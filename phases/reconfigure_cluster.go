package phases

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/app/addon"
	"slipway/app/cluster"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/rollout"
)

// restartedAt is the annotation with which kubectl, too, replaces a workload's pods.
const restartedAt = "kubectl.kubernetes.io/restartedAt"

// addons changes kube-proxy and CoreDNS, and puts both back if the first new pod of either fails.
func (s *Reconfigure) addons(ctx context.Context, h *host.Host) error {
	proxy, err := s.proxyObjects(ctx, h)
	if err != nil {
		return err
	}
	dns, err := s.dnsObjects(ctx, h)
	if err != nil {
		return err
	}
	var previous []cluster.Object
	for _, object := range slices.Concat(proxy, dns) {
		live, err := s.client.Live(ctx, h, object)
		if err != nil {
			return err
		}
		if live != nil {
			previous = append(previous, live)
			keepAnnotations(object, live)
		}
		if err := rollout.Workload(ctx, h, s.client, object, s.node.Timeouts.ControlPlaneComponentHealthCheck.Duration); err != nil {
			if ctx.Err() != nil {
				return err
			}
			return errors.Join(err, s.client.Ensure(ctx, h, previous...))
		}
	}
	return nil
}

// keepAnnotations spares a workload the restart that the loss of a template's annotation would cause.
func keepAnnotations(wanted, live cluster.Object) {
	if template := rollout.Template(wanted); template != nil {
		merged := maps.Clone(rollout.Template(live).Annotations)
		if merged != nil {
			maps.Copy(merged, template.Annotations)
			template.Annotations = merged
		}
	}
}

func (s *Reconfigure) proxyObjects(ctx context.Context, h *host.Host) ([]cluster.Object, error) {
	live := &corev1.ConfigMap{ObjectMeta: cluster.System(cluster.ProxyName)}
	found, err := s.client.Get(ctx, h, live)
	if err != nil || s.node.Cluster.Proxy.Disabled || !found && !s.stored.Cluster.Proxy.Disabled {
		return nil, err
	}
	objects, err := addon.ProxyObjects(h, s.node, s.patches, proxyEnv(h))
	if err != nil || found && s.node.Proxy == nil {
		return objects, err
	}
	configMap, err := addon.ProxyConfigMap(s.node)
	if err != nil {
		return nil, err
	}
	changed := !kubelet.SameConfig([]byte(live.Data[cluster.ProxyKey]), []byte(configMap.Data[cluster.ProxyKey]))
	// A killed run may have stored the config and not yet replaced the pods.
	if changed || s.resumed {
		daemonSet := objects[len(objects)-1].(*appsv1.DaemonSet)
		metav1.SetMetaDataAnnotation(&daemonSet.Spec.Template.ObjectMeta, restartedAt, time.Now().UTC().Format(time.RFC3339Nano))
	}
	if !changed {
		return objects, nil
	}
	if found {
		configMap.Data[addon.ProxyKubeconfigKey] = live.Data[addon.ProxyKubeconfigKey]
	}
	return append([]cluster.Object{configMap}, objects...), nil
}

func (s *Reconfigure) dnsObjects(ctx context.Context, h *host.Host) ([]cluster.Object, error) {
	live, err := addon.FindDNS(ctx, h, s.client)
	if err != nil || s.node.Cluster.DNS.Disabled || !live.Installed() && !s.stored.Cluster.DNS.Disabled {
		return nil, err
	}
	return addon.DNSObjects(h, s.node, s.patches, live)
}

// store writes only what differs in meaning: kubeadm spells the same config in another way.
func (s *Reconfigure) store(ctx context.Context, h *host.Host) error {
	before, beforeErr := kubelet.Shared(s.stored)
	after, afterErr := kubelet.Shared(s.node)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return err
	}
	if !kubelet.SameConfig(before, after) {
		if err := s.client.StoreKubeletConfig(ctx, h, after, false); err != nil {
			return err
		}
	}
	if equality.Semantic.DeepEqual(s.stored.Cluster, s.node.Cluster) {
		return nil
	}
	return storeClusterConfig(ctx, h, s.client, s.node)
}
