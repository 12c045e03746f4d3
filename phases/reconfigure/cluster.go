package reconfigure

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
	"slipway/app/objects/addon"
	"slipway/app/render"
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
	objects := slices.Concat(proxy, dns)
	var previous []string
	for _, object := range objects {
		live, err := s.client.Live(ctx, h, object)
		if err != nil {
			return err
		}
		// A killed run may have changed a workload, or only its config, and not seen the outcome.
		if s.resumed && s.Saved.Objects != nil {
			replacePods(object)
		}
		if live != nil {
			keepAnnotations(object, live)
			text, err := cluster.YAML(live)
			if previous = append(previous, text); err != nil {
				return err
			}
		}
	}
	if err := s.saveObjects(ctx, h, objects, previous); err != nil {
		return err
	}
	for _, object := range objects {
		if err := rollout.Workload(ctx, h, s.client, object, s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration); err != nil {
			// After an interrupt it is for the next run to go on or back.
			if ctx.Err() != nil || h.DryRun() {
				return err
			}
			return errors.Join(err, s.restoreObjects(ctx, h))
		}
	}
	return nil
}

// saveObjects puts the add-ons into the checkpoint before the first change to them.
func (s *Reconfigure) saveObjects(ctx context.Context, h *host.Host, wanted []cluster.Object, previous []string) error {
	if h.DryRun() || s.Saved.Objects != nil {
		return nil
	}
	dryRun := h.Trial()
	if err := s.client.Ensure(ctx, dryRun, wanted...); err != nil || len(dryRun.Changes()) == 0 {
		return err
	}
	s.Saved.Objects = previous
	return s.Saved.Mark(ctx, h, s.Saved.State)
}

func (s *Reconfigure) restoreObjects(ctx context.Context, h *host.Host) error {
	for _, text := range s.Saved.Objects {
		object, err := cluster.Decode(text)
		if err == nil {
			err = s.client.Ensure(ctx, h, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replacePods makes a workload's pods start again.
func replacePods(object cluster.Object) {
	if template := rollout.Template(object); template != nil {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, restartedAt, time.Now().UTC().Format(time.RFC3339Nano))
	}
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
	if err != nil || s.Node.Cluster.Proxy.Disabled || !found && !s.stored.Cluster.Proxy.Disabled {
		return nil, err
	}
	objects, err := addon.ProxyObjects(h, s.Node, s.patches, render.ProxyEnv(h))
	if err != nil || found && s.Node.Proxy == nil {
		return objects, err
	}
	configMap, err := addon.ProxyConfigMap(s.Node)
	if err != nil {
		return nil, err
	}
	if kubelet.SameConfig([]byte(live.Data[cluster.ProxyKey]), []byte(configMap.Data[cluster.ProxyKey])) {
		return objects, nil
	}
	for _, object := range objects {
		replacePods(object)
	}
	if found {
		configMap.Data[addon.ProxyKubeconfigKey] = live.Data[addon.ProxyKubeconfigKey]
	}
	return append([]cluster.Object{configMap}, objects...), nil
}

func (s *Reconfigure) dnsObjects(ctx context.Context, h *host.Host) ([]cluster.Object, error) {
	live, err := addon.FindDNS(ctx, h, s.client)
	if err != nil || s.Node.Cluster.DNS.Disabled || !live.Installed() && !s.stored.Cluster.DNS.Disabled {
		return nil, err
	}
	return addon.DNSObjects(h, s.Node, s.patches, live)
}

// store writes only what differs in meaning: kubeadm spells the same config in another way.
func (s *Reconfigure) store(ctx context.Context, h *host.Host) error {
	before, beforeErr := kubelet.Shared(s.stored)
	after, afterErr := kubelet.Shared(s.Node)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return err
	}
	if !kubelet.SameConfig(before, after) {
		if err := s.client.StoreKubeletConfig(ctx, h, after, false); err != nil {
			return err
		}
	}
	if equality.Semantic.DeepEqual(s.stored.Cluster, s.Node.Cluster) {
		return nil
	}
	return converge.StoreClusterConfig(ctx, h, s.client, s.Node)
}
