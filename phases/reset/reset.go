// Package reset is `slipway reset`, which undoes an init or a join.
package reset

import (
	"cmp"
	"context"
	"errors"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/converge/install"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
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
	// Uninstall also removes what prepare has installed.
	Uninstall bool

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
	if s.Uninstall {
		return s.runAndUninstall(ctx, h)
	}
	return s.RunPhases(ctx, h, s.Phases())
}

func (s *Reset) runAndUninstall(ctx context.Context, h *host.Host) error {
	if !s.Includes("cleanup-node") {
		return report.Usage.WithFix(errors.New("--uninstall would take the kubelet and the runtime from under the node's pods"), "let the phase cleanup-node run too")
	}
	if err := preflight.RequireRoot(ctx, h, s.Config.IgnorePreflightErrors); err != nil {
		return err
	}
	machine, err := install.Observe(h, s.runtime.Socket)
	if err != nil {
		return err
	}
	if err := machine.RefuseUninstall(ctx, h); err != nil {
		return err
	}
	if err := s.RunPhases(ctx, h, s.Phases()); err != nil {
		return err
	}
	if h = h.WithLog(h.Log.Named("uninstall")); !install.Installed(h) {
		h.Log.Infof("`slipway prepare` has installed nothing here")
		return nil
	}
	return machine.Uninstall(ctx, h)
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
	if err := preflight.RequireRoot(ctx, h, s.Config.IgnorePreflightErrors); err != nil {
		return err
	}
	if s.warnIfEndpoint(ctx, h); s.Config.Force {
		return nil
	}
	loss, beyond := "its pods, keys and settings", ""
	if dir := s.etcdDataDir(ctx, h); dir != "" && s.Includes("remove-etcd-member") {
		loss, beyond = loss+", and etcd's data in "+dir, s.clusterLoss(ctx, h)
	}
	if s.Uninstall {
		beyond += "All that `slipway prepare` has installed goes too. "
	}
	return h.Confirm("This node will lose %s. %sReset it?", loss, beyond)
}

// warnIfEndpoint speaks up if the cluster's endpoint is this node's own address, and other nodes may depend on it.
func (s *Reset) warnIfEndpoint(ctx context.Context, h *host.Host) {
	pod, podErr := manifest.Read(h, release.APIServer)
	admin, adminErr := kubeconfig.Load(h, kubeconfig.AdminPath)
	if podErr != nil || adminErr != nil {
		return
	}
	endpoint, _ := api.ParseEndpoint(admin.Endpoint())
	addresses := preflight.AddressesOf(ctx, endpoint.Host)
	if len(addresses) != 1 || addresses[0].String() != manifest.LocalAPI(pod).AdvertiseAddress {
		return
	}
	losers := "every other node"
	if s.client != nil {
		own, _ := kubelet.NodeName(h)
		var names []string
		if err := s.client.EachNode(ctx, h, func(node *corev1.Node) { names = append(names, node.Name) }); err == nil {
			if names = lo.Without(names, own); len(names) == 0 {
				return
			}
			losers += " (" + report.List(names) + ")"
		}
	}
	h.Log.Warnf("the cluster's endpoint %s is this node's address, so %s and every kubeconfig will lose the API", endpoint, losers)
}
