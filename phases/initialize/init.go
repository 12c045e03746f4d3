// Package initialize is `slipway init`, which sets up the first control-plane node.
package initialize

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/lazy"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/converge/setup"
	"slipway/app/machine/kubeconfig"
	"slipway/app/node"
	"slipway/app/node/resolve"
	"slipway/app/saved/unfinished"
	"slipway/phases"
)

// Init sets up the first control-plane node.
type Init struct {
	phases.Workflow
	// Config has an InitConfiguration and a ClusterConfiguration, with their defaults.
	Config *api.Config
	// Program is the command's name in the join command.
	Program string
	// Kubeconfig replaces admin.conf for API calls, and KubeconfigDir the directory to write to.
	Kubeconfig, KubeconfigDir string
	UploadCerts               bool
	HideToken, HideKey        bool
	// PodNetwork is the one to install, or "".
	PodNetwork string
	// Manifests receives the add-ons, if it is set, instead of the cluster.
	Manifests io.Writer

	setup.Setup
	admin lazy.Value[*cluster.Client]
	// early is the answer of isAhead.
	early lazy.Value[bool]
	// hadKubeconfig tells a dry run whether there can be a cluster to read.
	hadKubeconfig bool
	difference    []string
	invitation    output.Invitation
	// kubeletFailure is why the kubelet did not come up, if that showed before the phase that waits for it.
	kubeletFailure error
}

const apiUp = "wait-control-plane"

// Phases lists what init does.
func (s *Init) Phases() []phases.Phase {
	return []phases.Phase{
		{Name: "preflight", Summary: "Check the machine and pull the images", Run: s.preflight},
		{Name: "mark-unfinished", Hidden: true, Run: s.MarkUnfinished("init")},
		{Name: "certs", Summary: "Make the keys and certificates", Heading: "Making the keys and certificates", Sub: s.certPhases()},
		{Name: "kubeconfig", Summary: "Make the kubeconfigs", After: []string{"certs/ca"}, Sub: s.kubeconfigPhases()},
		{Name: "etcd", Summary: "Write etcd's manifest", Sub: []phases.Phase{
			{Name: "local", Summary: "Write the manifest of an etcd with one member", Run: s.Writing(release.Etcd)},
		}},
		{Name: "control-plane", Summary: "Write the control plane's manifests", Heading: "Writing the manifests", Sub: []phases.Phase{
			{Name: "apiserver", Summary: "Write the API server's manifest", Run: s.Writing(release.APIServer)},
			{Name: "controller-manager", Summary: "Write the controller manager's manifest", Run: s.Writing(release.ControllerManager)},
			{Name: "scheduler", Summary: "Write the scheduler's manifest", Run: s.Writing(release.Scheduler)},
		}},
		{Name: "kubelet-start", Summary: "Write the kubelet's files and start it", Heading: "Starting the kubelet", Run: s.kubeletStart},
		{Name: apiUp, Summary: "Wait until the kubelet and the control plane are healthy", Run: s.waitControlPlane},
		{Name: "upload-config", Summary: "Store the configuration in the cluster", Sub: []phases.Phase{
			{Name: "kubeadm", Summary: "Store the ClusterConfiguration", Run: s.calling(s.storeConfig)},
			{Name: "kubelet", Summary: "Store the kubelets' configuration and this node's CRI socket", After: phases.AtOnce, Run: s.calling(converge.StoreKubeletConfig)},
		}},
		{Name: "upload-certs", Summary: "Store the shared keys, encrypted, for control-plane nodes that join", After: []string{apiUp}, Run: s.uploadCerts},
		{Name: "mark-control-plane", Summary: "Label and taint the Node", After: []string{apiUp}, Run: s.markControlPlane},
		{Name: "bootstrap-token", Summary: "Create the tokens and rights with which nodes join", After: []string{apiUp}, Run: s.bootstrapToken},
		{Name: "kubelet-finalize", Summary: "Settle the kubelet's credentials", After: []string{"upload-config"}, Sub: []phases.Phase{
			{
				Name: "enable-client-cert-rotation", Aliases: []string{"experimental-cert-rotation"},
				Summary: "Point kubelet.conf at the certificate that the kubelet rotates", Run: s.followRotation,
			},
		}},
		{Name: "addon", Summary: "Install the add-ons", Heading: "Installing the add-ons", After: []string{apiUp}, Sub: []phases.Phase{
			{Name: "coredns", Summary: "Install CoreDNS", Run: s.installing(converge.CoreDNS, s.awaitServiceAddress)},
			{Name: "kube-proxy", Summary: "Install kube-proxy", After: phases.AtOnce, Run: s.installKubeProxy},
			{Name: "pod-network", Summary: "Install the pod network that --pod-network names", After: phases.AtOnce, Run: s.installPodNetwork},
		}},
		{Name: "former-nodes", Hidden: true, Run: s.removeFormerNodes},
		{Name: "show-join-command", Summary: "Print how to use and join the cluster", Run: s.showJoinCommand},
		{Name: "mark-finished", Hidden: true, Run: s.MarkFinished},
	}
}

// Run does what is still to do. On a node that is finished it only confirms that.
func (s *Init) Run(ctx context.Context, h *host.Host) error {
	defer func() { s.Invitation = s.shown() }()
	if err := s.prepare(ctx, h); err != nil {
		return err
	}
	if s.Whole() && s.Established() {
		if finished, err := s.confirmFinished(ctx, h); finished || err != nil {
			return err
		}
	}
	list := s.Phases()
	if s.Whole() {
		h.Log.Infof("Setting up Kubernetes %s", s.Node.Release)
		if s.makeKeysAhead(h); s.mayStartKubeletFirst(ctx, h) {
			list = s.withKubeletFirst(list)
		}
	}
	if err := s.RunPhases(ctx, h, list); err != nil {
		return err
	}
	// Somebody who has gone on phase by phase as far as the add-ons has a cluster to lose.
	if s.Manifests == nil && phases.Below(s.Only, "addon") {
		return unfinished.Remove(ctx, h)
	}
	return nil
}

func (s *Init) prepare(ctx context.Context, h *host.Host) (err error) {
	s.Skip = s.Config.Init.SkipPhases
	if err := s.ResolveNames(h, s.Phases()); err != nil {
		return err
	}
	if s.Whole() {
		// The stored config tells upgrades which add-ons are somebody else's.
		s.Config.Cluster.DNS.Disabled = s.Config.Cluster.DNS.Disabled || !s.Includes("addon/coredns")
		s.Config.Cluster.Proxy.Disabled = s.Config.Cluster.Proxy.Disabled || !s.Includes("addon/kube-proxy")
	}
	if err := s.choosePodNetwork(h); err != nil {
		return err
	}
	if s.Node, err = resolve.FirstNode(ctx, h, s.Config, s.needsAddress()); err != nil {
		return err
	}
	s.KubeconfigDir = cmp.Or(s.KubeconfigDir, kubeconfig.Dir)
	s.hadKubeconfig = h.Exists(s.adminPath())
	if err := s.Survey(h, "init", s.Whole(), s.Node.Patches, s.Node.EtcdDataDir()); err != nil {
		return err
	}
	if s.Resuming() {
		return s.checkResumable(h)
	}
	return nil
}

// needsAddress is false for the phases whose results hold no address of this machine.
func (s *Init) needsAddress() bool {
	if certificate, isCert := strings.CutPrefix(s.Only, "certs/"); isCert {
		return slices.Contains([]string{"apiserver", "etcd-server", "etcd-peer"}, certificate)
	}
	return !slices.Contains([]string{"kubelet-start", "upload-certs", "mark-control-plane", "addon/coredns"}, s.Only)
}

func (s *Init) adminPath() string { return cmp.Or(s.Kubeconfig, kubeconfig.AdminPath) }

// client is nil in a dry run that has no cluster to read.
func (s *Init) client(ctx context.Context, h *host.Host) (*cluster.Client, error) {
	return s.admin.Get(func() (*cluster.Client, error) {
		timeout := s.Node.Timeouts.KubernetesAPICall.Duration
		if h.DryRun() && (!s.hadKubeconfig || node.ConnectIfUp(ctx, h, s.adminPath(), timeout) == nil) {
			return nil, nil
		}
		if s.adminPath() != kubeconfig.AdminPath {
			return cluster.Open(h, s.adminPath(), timeout)
		}
		// What brings up the endpoint may need admin.conf's rights to do so, as kube-vip does.
		local := s.Node.LocalEndpoint().URL()
		if s.Whole() && s.Includes(apiUp) && !h.DryRun() && local != s.Node.ClusterEndpoint().URL() {
			if _, err := cluster.OpenAdmin(ctx, h, local, timeout); err != nil {
				return nil, err
			}
		}
		return cluster.OpenAdmin(ctx, h, "", timeout)
	})
}

// calling makes a phase of a step that needs the cluster.
func (s *Init) calling(step converge.ObjectStep) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		client, err := s.client(ctx, h)
		if err != nil {
			return err
		}
		return step(ctx, h, client, s.Node)
	}
}
