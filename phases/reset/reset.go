// Package reset is `slipway reset`, which undoes an init or a join.
package reset

import (
	"cmp"
	"context"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/node"
	"slipway/app/node/resolve"
	"slipway/phases"
)

// Reset takes a node out of its cluster and removes what init or join made.
type Reset struct {
	phases.Workflow
	Config *api.ResetConfiguration
	// Kubeconfig is tried for what the node's own files do not say. It need not exist.
	Kubeconfig     string
	CleanupNetwork bool

	runtime *cri.Runtime
	// client is nil if the API does not answer.
	client *cluster.Client
}

// Phases lists what reset does.
func (s *Reset) Phases() []phases.Phase {
	return []phases.Phase{
		{Name: "preflight", Summary: "Check for root, and ask", Run: s.preflight},
		{Name: "remove-etcd-member", Summary: "Take this node's member out of etcd, and delete its data", Run: s.removeEtcdMember},
		{Name: "cleanup-node", Summary: "Stop the kubelet, and remove the pods and the node's files", Run: s.cleanupNode},
	}
}

// Run removes what is still there.
func (s *Reset) Run(ctx context.Context, h *host.Host) error {
	s.Skip = s.Config.SkipPhases
	if err := s.ResolveNames(h, s.Phases()); err != nil {
		return err
	}
	s.client = node.ConnectIfUp(ctx, h, s.Kubeconfig, node.ShortTimeout)
	socket := cmp.Or(s.Config.CRISocket, kubelet.Socket(h))
	if socket == "" {
		socket = s.recordedSocket(ctx, h)
	}
	socket, err := resolve.Socket(h, socket)
	if err != nil {
		return err
	}
	s.runtime = cri.At(h, socket)
	return s.RunPhases(ctx, h, s.Phases())
}

// recordedSocket returns the Node's annotation, or "".
func (s *Reset) recordedSocket(ctx context.Context, h *host.Host) string {
	name, err := kubelet.NodeName(h)
	if err != nil {
		return ""
	}
	client := s.client
	if client == nil {
		client = node.ConnectIfUp(ctx, h, kubeconfig.KubeletPath, node.ShortTimeout)
	}
	if live, _ := client.Node(ctx, h, name); live != nil {
		return live.Annotations[cluster.SocketAnnotation]
	}
	return ""
}

func (s *Reset) preflight(ctx context.Context, h *host.Host) error {
	if err := preflight.RequireRoot(ctx, h, s.Config.IgnorePreflightErrors); err != nil || s.Config.Force {
		return err
	}
	loss, beyond := "its pods, keys and settings", ""
	if dir := s.etcdDataDir(ctx, h); dir != "" && s.Includes("remove-etcd-member") {
		loss, beyond = loss+", and etcd's data in "+dir, s.clusterLoss(ctx, h)
	}
	return h.Confirm("This node will lose %s. %sReset it?", loss, beyond)
}
