package reconfigure

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/equality"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
)

// addons changes kube-proxy and CoreDNS, and puts both back if the first new pod of either fails.
func (s *Reconfigure) addons(ctx context.Context, h *host.Host) error {
	if held, err := s.HoldsBack(ctx, h, "Each add-on"); held && s.Config.Origins.Has(api.ProxyKind) {
		return report.WithFix(errors.New("kube-proxy cannot change while an upgrade of the cluster is under way"), "finish it, or leave the %s out of the file", api.ProxyKind)
	} else if held || err != nil {
		return err
	}
	// One that the stored config disables is being turned on.
	mode := func(disabled bool) converge.AddonMode { return lo.Ternary(disabled, converge.Install, converge.Update) }
	proxy, proxyErr := converge.KubeProxy(ctx, h, s.Client, s.Description, mode(s.stored.Cluster.Proxy.Disabled))
	dns, dnsErr := converge.CoreDNS(ctx, h, s.Client, s.Description, mode(s.stored.Cluster.DNS.Disabled))
	if err := cmp.Or(proxyErr, dnsErr); err != nil {
		return err
	}
	objects := slices.Concat(proxy, dns)
	var previous []string
	for _, object := range objects {
		live, err := s.Client.Live(ctx, h, object)
		if err != nil {
			return err
		}
		// A killed run may have changed a workload, or only its config, and not seen the outcome.
		if s.resumed && s.Saved.Objects != nil {
			converge.ReplacePods(object)
		}
		if live != nil {
			keepAnnotations(object, live)
			previous = append(previous, cluster.YAML(live))
		}
	}
	if err := s.saveObjects(ctx, h, objects, previous); err != nil {
		return err
	}
	for _, object := range objects {
		if err := rollout.Workload(ctx, h, s.Client, object, s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration); err != nil {
			// After an interrupt it is for the next run to go on or back.
			if ctx.Err() != nil || s.Saved == nil {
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
	if err := s.Client.Ensure(ctx, dryRun, wanted...); err != nil || len(dryRun.Changes()) == 0 {
		return err
	}
	s.Saved.Objects = previous
	return s.Saved.Mark(ctx, h, s.Saved.State)
}

func (s *Reconfigure) restoreObjects(ctx context.Context, h *host.Host) error {
	for _, text := range s.Saved.Objects {
		object, err := cluster.Decode(text)
		if err == nil {
			err = s.Client.Ensure(ctx, h, object)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keepAnnotations spares a workload the restart that the loss of a template's annotation would cause.
func keepAnnotations(wanted, live cluster.Object) {
	if template := rollout.Template(wanted); template != nil {
		template.Annotations = lo.Assign(rollout.Template(live).Annotations, template.Annotations)
	}
}

// store writes only what differs in meaning: kubeadm spells the same config in another way.
func (s *Reconfigure) store(ctx context.Context, h *host.Host, client *cluster.Client, _ *api.Node) error {
	if after := kubelet.Shared(s.Node); !kubelet.SameConfig(kubelet.Shared(s.stored), after) {
		if err := client.StoreKubeletConfig(ctx, h, after, false); err != nil {
			return err
		}
	}
	if equality.Semantic.DeepEqual(s.stored.Cluster, s.Node.Cluster) {
		return nil
	}
	return converge.StoreClusterConfig(ctx, h, client, s.Node)
}
