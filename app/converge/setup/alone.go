package setup

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

// This file holds what a restore and a recovery have in common: both leave a cluster of one.

// StopControlPlane stops the kubelet, and then removes the static pods. Their manifests stay.
func (s *Setup) StopControlPlane(ctx context.Context, h *host.Host) error {
	runtime := cri.At(h, s.Node.Registration.CRISocket)
	// Without the runtime the kubelet would be stopped for nothing.
	if err := runtime.Ping(ctx); err != nil {
		return err
	}
	return rollout.Stop(ctx, h, runtime, manifest.Components(s.Node), nil)
}

// StartControlPlane undoes StopControlPlane. A dry run has not stopped the kubelet, and must still report its start.
func StartControlPlane(ctx context.Context, h *host.Host) error {
	if h.DryRun() {
		return h.ControlService(ctx, host.Restart, kubelet.ServiceName)
	}
	return kubelet.EnsureRunning(ctx, h)
}

// ReleaseOtherNodes says of the other control-plane Nodes what the controller manager would after
// a minute. Until then they count as Ready, and no machine could join under their names. It also ends their leaderships.
// It then waits until the cluster's endpoint answers, and gives the fix if that does not.
func (s *Setup) ReleaseOtherNodes(ctx context.Context, h *host.Host, kubeconfigPath, fix string) error {
	if h.DryRun() || s.Node.Cluster.Etcd.External != nil || !h.Exists(kubeconfigPath) {
		return nil
	}
	public, err := cluster.Open(h, kubeconfigPath, s.Node.Timeouts.KubernetesAPICall.Duration)
	if err != nil {
		return err
	}
	// The endpoint may have been lost with the other nodes.
	local, err := public.At(s.Node.LocalEndpoint().URL())
	if err != nil {
		return err
	}
	if err := s.releaseOtherNodes(ctx, h, local); err != nil {
		return err
	}
	return s.ExplainEndpoint(public.Call(ctx, h, "the API at the cluster's endpoint", public.Ping), fix)
}

// ExplainEndpoint adds the fix to the error of a call that did not reach the cluster's endpoint, unless that is this node's own.
func (s *Setup) ExplainEndpoint(err error, fix string) error {
	if _, unreachable := errors.AsType[*url.Error](err); !unreachable || s.Node.ClusterEndpoint() == s.Node.LocalEndpoint() {
		return err
	}
	return report.WithFix(err, "%s", fix)
}

func (s *Setup) releaseOtherNodes(ctx context.Context, h *host.Host, client *cluster.Client) error {
	if err := s.releaseLeases(ctx, h, client); err != nil {
		return err
	}
	var others, ready []string
	err := client.EachNode(ctx, h, func(node *corev1.Node) {
		if node.Name == s.Node.Registration.Name || !metav1.HasLabel(node.ObjectMeta, api.ControlPlaneRole) {
			return
		}
		others = append(others, node.Name)
		if condition, _ := cluster.ReadyCondition(node); condition.Status == corev1.ConditionTrue && condition.LastHeartbeatTime.Time.Before(s.Started) {
			ready = append(ready, node.Name)
		}
	})
	if err != nil || others == nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","status":"Unknown","reason":"NodeStatusUnknown",`+
		`"message":"Its etcd member is no longer part of the cluster.","lastTransitionTime":%q}]}}`, time.Now().UTC().Format(time.RFC3339))
	for _, name := range ready {
		err := h.Apply(ctx, host.Change{Verb: host.Update, Target: "Node " + name + " to not Ready"}, func() error {
			return client.Call(ctx, h, "Node "+name, func(ctx context.Context) error {
				_, err := client.Core.Nodes().PatchStatus(ctx, name, patch)
				return err
			})
		})
		if err != nil {
			return err
		}
	}
	h.Log.Infof("Without an etcd member now: %s. Run `slipway reset` on each before it serves again, then `slipway join --control-plane`; "+
		"delete the Node of one that is permanently gone. docs/etcd.md has the steps, also for a cluster file", strings.Join(others, ", "))
	return nil
}

// releaseLeases ends the leadership of the processes that the data remembers. None of them runs any more, and the new
// controller manager would otherwise sign nothing for a node that joins until it had watched the lease run out.
func (s *Setup) releaseLeases(ctx context.Context, h *host.Host, client *cluster.Client) error {
	for _, component := range []release.Component{release.ControllerManager, release.Scheduler} {
		lease := &coordinationv1.Lease{ObjectMeta: cluster.System(string(component))}
		found, err := client.Get(ctx, h, lease)
		if found && lease.Spec.RenewTime != nil && lease.Spec.RenewTime.Time.Before(s.Started) {
			err = client.DeleteUnlessChanged(ctx, h.Quietly(), lease)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
