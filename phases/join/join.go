// Package join is `slipway join`, which adds a machine to a cluster.
package join

import (
	"context"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/converge/setup"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/manifest"
	"slipway/app/node/resolve"
	"slipway/app/objects/identity"
	"slipway/app/saved/unfinished"
	"slipway/phases"
)

// Join adds this machine to a cluster.
type Join struct {
	phases.Workflow
	// Config has a JoinConfiguration with its defaults. The cluster's documents are added to it.
	Config *api.Config
	// IdentityFile is the path of what `node issue` wrote, or "".
	IdentityFile string

	setup.Setup
	// identity is nil without an IdentityFile.
	identity *identity.File
	// bootstrap holds the cluster's endpoint and CA, and the credentials that client uses.
	bootstrap *kubeconfig.File
	// firstServer is the one through which a cluster with API failover was found.
	firstServer string
	hasProxy    bool
	// client is nil in a dry run that found no cluster.
	client                 *cluster.Client
	registered, etcdJoined bool
	// kubeletUp is when the kubelet was seen to be healthy.
	kubeletUp time.Time
}

// Phases lists what join does. Those for a control plane do nothing on a worker.
func (s *Join) Phases() []phases.Phase {
	const downloaded = "control-plane-prepare/download-certs"
	return []phases.Phase{
		{Name: "preflight", Summary: "Check the machine and the cluster, and pull the images", Run: s.preflight},
		{Name: "mark-unfinished", Hidden: true, Run: s.MarkUnfinished("join")},
		{Name: "failover", Hidden: true, Run: s.startFailover},
		{Name: "control-plane-prepare", Summary: "Write the files of a control-plane node", Heading: "Writing the certificates and manifests", Sub: []phases.Phase{
			{Name: "download-certs", Summary: "Fetch the shared keys that upload-certs stored", Run: s.onControlPlane(s.downloadCerts)},
			{Name: "certs", Summary: "Make this node's certificates", Run: s.onControlPlane(s.certs)},
			{Name: "kubeconfig", Summary: "Make the kubeconfigs", After: []string{downloaded}, Run: s.onControlPlane(s.kubeconfigs)},
			{Name: "control-plane", Summary: "Write the control plane's manifests", Run: s.onControlPlane(s.Writing(manifest.Kubernetes...))},
		}},
		{Name: "check-etcd", Hidden: true, Run: s.onLocalEtcd(s.checkEtcd)},
		{Name: "kubelet-start", Summary: "Write the kubelet's files and start it", Heading: "Starting the kubelet", Run: s.kubeletStart},
		{Name: "etcd-join", Summary: "Add this node's etcd member", Heading: "Joining etcd", Run: s.onLocalEtcd(s.joinEtcd)},
		{Name: "kubelet-wait-bootstrap", Summary: "Wait until the kubelet has its certificate and its Node", Run: s.awaitRegistration},
		{Name: "control-plane-join", Summary: "Make the node a member of the control plane", Sub: []phases.Phase{
			{Name: "etcd", Summary: "Add this node's etcd member, unless etcd-join has", Run: s.onLocalEtcd(s.joinEtcd)},
			{Name: "mark-control-plane", Summary: "Label and taint the Node", Run: s.onControlPlane(s.markControlPlane)},
		}},
		{Name: "wait-control-plane", Summary: "Wait until this node's control plane is healthy", Run: s.AwaitControlPlane},
		{Name: "former-nodes", Hidden: true, Run: s.removeFormerNodes},
		{Name: "mark-finished", Hidden: true, Run: s.MarkFinished},
	}
}

// Run does what is still to do. On a node that has joined it only confirms that.
func (s *Join) Run(ctx context.Context, h *host.Host) error {
	if err := s.prepare(h); err != nil {
		return err
	}
	if s.Whole() && s.Established() {
		if finished, err := s.confirmFinished(ctx, h); finished || err != nil {
			return err
		}
	}
	if s.Includes("preflight") {
		if err := preflight.RequireRoot(ctx, h, s.Config.Join.NodeRegistration.IgnorePreflightErrors); err != nil {
			return err
		}
	}
	if err := s.reviveMember(ctx, h); err != nil {
		return err
	}
	if err := s.discover(ctx, h.WithLog(h.Log.Named("discovery"))); err != nil {
		return err
	}
	if err := s.RunPhases(ctx, h, s.Phases()); err != nil {
		return err
	}
	switch {
	case h.DryRun():
		h.Log.Infof("This was a dry run: nothing was changed")
	case s.Whole():
		h.Log.Infof("This node has joined the cluster as %s", s.Node.Registration.Name)
		h.Log.Brieflyf("Next, run `kubectl get nodes` on a control-plane node, to see it become Ready")
	case s.registered && (!s.Node.ControlPlane || phases.Below(s.Only, "control-plane-join")):
		// Somebody who has gone on phase by phase to the end has a node to lose.
		return unfinished.Remove(ctx, h)
	}
	return nil
}

func (s *Join) prepare(h *host.Host) (err error) {
	join := s.Config.Join
	s.Skip = join.SkipPhases
	if err := s.ResolveNames(h, s.Phases()); err != nil {
		return err
	}
	// The two phases are one step under the names of different versions.
	if s.Whole() && (!s.Includes("etcd-join") || !s.Includes("control-plane-join/etcd")) {
		s.Skip = append(s.Skip, "etcd-join", "control-plane-join/etcd")
	}
	if err := s.adoptIdentity(h); err != nil {
		return err
	}
	if !s.Whole() && join.Discovery.BootstrapToken == nil && join.Discovery.File == nil {
		for _, name := range []string{kubeconfig.Kubelet, kubeconfig.Admin} {
			if h.Exists(kubeconfig.Path(name)) {
				join.Discovery.File = &api.FileDiscovery{KubeConfigPath: kubeconfig.Path(name)}
			}
		}
	}
	if err := resolve.Registration(h, &join.NodeRegistration); err != nil {
		return err
	}
	if join.ControlPlane != nil {
		if err := resolve.Address(&join.ControlPlane.LocalAPIEndpoint); err != nil {
			return err
		}
	}
	if fatal, _ := s.problems(h).Split(api.Error); fatal != nil {
		return fatal
	}
	return s.Survey(h, "join", s.Whole(), join.Patches, "")
}

func (s *Join) onControlPlane(step phases.Step) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		if s.Node.ControlPlane {
			return step(ctx, h)
		}
		if !s.Whole() {
			h.Log.Warnf("this phase does nothing without --control-plane")
		}
		return nil
	}
}

func (s *Join) onLocalEtcd(step phases.Step) phases.Step {
	return s.onControlPlane(func(ctx context.Context, h *host.Host) error {
		if s.Node.EtcdDataDir() == "" {
			return nil
		}
		return step(ctx, h)
	})
}
