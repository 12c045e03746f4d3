package phases

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"

	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/checkpoint"
	"slipway/app/cluster"
	"slipway/app/host"
	"slipway/app/installed"
	"slipway/app/lazy"
	"slipway/app/manifest"
	"slipway/app/patch"
	"slipway/app/report"
	"slipway/app/resolve"
	"slipway/app/unfinished"
	"slipway/app/upgrade"
)

// The commands that take checkpoints.
const (
	applyCommand       = "upgrade apply"
	nodeCommand        = "upgrade node"
	reconfigureCommand = "reconfigure"
)

// Upgrade moves a node to another version: the first control-plane node together with the cluster's
// config, and each further node to the version that the config then names.
type Upgrade struct {
	Workflow
	// First is set for upgrade apply. For upgrade node only the UpgradeNode of Options counts.
	First      bool
	Options    api.UpgradeApply
	Timeouts   api.Timeouts
	Kubeconfig string
	Confirm    Confirm
	// Stdout receives what was asked for by name: the config, a plan or a diff.
	Stdout io.Writer

	change
	// before is the node at the version that it runs now. change.node is at the target.
	before *api.Node
	// client is nil in a dry run that found no cluster.
	client   *cluster.Client
	patches  *patch.Set
	versions upgrade.Versions
	pods     lazy.Value[[]replacement]
}

// Phases lists what the command does.
func (s *Upgrade) Phases() []Phase {
	var (
		preflight    = Phase{Name: "preflight", Summary: "Check the node and the cluster, and pull the images", Run: s.preflight}
		controlPlane = Phase{Name: "control-plane", Summary: "Save the present state, renew the certificates, and replace etcd and the control plane", Run: s.controlPlane}
		uploadConfig = Phase{Name: "upload-config", Summary: "Store the configuration in the cluster", Sub: []Phase{
			{Name: "kubeadm", Summary: "Store the ClusterConfiguration", Run: s.calling(storeClusterConfig)},
			{Name: "kubelet", Summary: "Store the kubelets' configuration and this node's CRI socket", Run: s.calling(storeKubeletConfig)},
		}}
		kubeconfig    = Phase{Name: "kubeconfig", Hidden: true, Run: s.pointKubeletAtLocalAPI}
		kubeletConfig = Phase{Name: "kubelet-config", Summary: "Write the kubelet's config and flags for the new version", Run: s.kubeletConfig}
		rights        = Phase{Name: "bootstrap-token", Summary: "Bring the rights of nodes up to date", Run: s.calling(grantNodeRights)}
		addons        = Phase{Name: "addon", Summary: "Upgrade the add-ons, once every control-plane node is upgraded", Sub: []Phase{
			{Name: "coredns", Summary: "Upgrade CoreDNS and migrate its Corefile", Run: s.afterLastNode("CoreDNS", upgradeDNS)},
			{Name: "kube-proxy", Summary: "Upgrade kube-proxy", After: atOnce, Run: s.afterLastNode("kube-proxy", upgradeProxy)},
		}}
		postUpgrade = Phase{Name: "post-upgrade", Summary: "Wait until the API lists the new pods", Run: s.calling(awaitMirrorPods)}
	)
	if s.First {
		return []Phase{preflight, controlPlane, uploadConfig, kubeconfig, kubeletConfig, rights, addons, postUpgrade}
	}
	return []Phase{preflight, controlPlane, kubeconfig, kubeletConfig, addons, postUpgrade}
}

// Run does what is still to do, also after a kill.
func (s *Upgrade) Run(ctx context.Context, h *host.Host) error {
	s.Skip = s.Options.SkipPhases
	if err := s.resolve(h, s.Phases()); err != nil {
		return err
	}
	if s.First && s.Options.KubernetesVersion == "" && s.Whole() {
		return report.WithFix(errors.New("no version to upgrade to"), "name one, as in `slipway upgrade apply %s`; `slipway upgrade plan` lists them", release.Newest())
	}
	if err := checkRoot(ctx, h, s.Options.IgnorePreflightErrors); err != nil {
		return err
	}
	if err := s.recover(ctx, h, s.Timeouts); err != nil {
		return err
	}
	if err := s.prepare(ctx, h); err != nil {
		return err
	}
	if err := s.adoptCheckpoint(ctx, h); err != nil {
		return err
	}
	if err := s.enforcePolicy(h); err != nil {
		return err
	}
	if err := s.run(ctx, h, s.Phases()); err != nil || h.DryRun() {
		return err
	}
	return s.finish(ctx, h)
}

// prepare learns what the node is, and what it is to become.
func (s *Upgrade) prepare(ctx context.Context, h *host.Host) (err error) {
	if s.patches, err = patch.Load(h, s.Options.Patches.Directory); err != nil {
		return err
	}
	if err := s.readCluster(ctx, h); err != nil {
		return err
	}
	if s.First && !s.before.ControlPlane {
		return report.WithFix(errors.New("this is not a control-plane node: it has no "+manifest.Path(release.APIServer)), "on a worker, run `slipway upgrade node`")
	}
	configured, target := s.before.Release, s.before.Release
	if s.Options.KubernetesVersion != "" {
		if target, err = resolve.Version(ctx, h, s.Options.KubernetesVersion); err != nil {
			return err
		}
	}
	s.before.Timeouts, s.before.Patches = s.Timeouts, s.Options.Patches
	s.node = atVersion(h.Log, s.before, target)
	if s.Options.PrintConfig {
		text, err := yaml.Marshal(s.node.Cluster)
		if _, printErr := s.Stdout.Write(text); err != nil || printErr != nil {
			return errors.Join(err, printErr)
		}
	}
	if !s.node.ControlPlane {
		return nil
	}
	if running, err := manifest.Release(h); err == nil {
		s.before = atVersion(report.Discard(), s.before, running)
	}
	s.versions, err = upgrade.Survey(ctx, h, s.client, s.node, configured)
	return err
}

func (s *Upgrade) readCluster(ctx context.Context, h *host.Host) (err error) {
	path, timeout := installed.Kubeconfig(h, s.Kubeconfig), s.Timeouts.KubernetesAPICall.Duration
	if !h.DryRun() || answering(ctx, h, path, timeout) != nil {
		if s.client, err = cluster.Open(h, path, timeout); err == nil {
			s.before, err = installed.Node(ctx, h, s.client)
		}
		return err
	}
	h.Log.Warnf("no cluster answers, so this dry run assumes one with default settings")
	version, err := resolve.Version(ctx, h, s.Options.KubernetesVersion)
	if err != nil {
		return err
	}
	if s.before, err = installed.With(h, &api.Config{Cluster: &api.ClusterConfiguration{KubernetesVersion: version.String()}}); err != nil {
		return err
	}
	if s.First && !s.before.ControlPlane {
		s.before.ControlPlane, s.before.Local = true, api.APIEndpoint{AdvertiseAddress: "192.0.2.1", BindPort: api.DefaultBindPort}
	}
	return nil
}

// adoptCheckpoint keeps the checkpoint of a killed run only if this run is its continuation.
func (s *Upgrade) adoptCheckpoint(ctx context.Context, h *host.Host) error {
	switch earlier := s.saved; {
	case earlier == nil || earlier.Command != reconfigureCommand && earlier.To == s.node.Release.String():
		return nil
	case earlier.From != earlier.To && s.node.ControlPlane && s.before.Release.String() == earlier.To && s.versions.Configured.String() != earlier.To:
		return report.WithFix(fmt.Errorf("the upgrade to %s is not finished", earlier.To), "run `slipway upgrade apply %s` first, or `slipway upgrade rollback`", earlier.To)
	default:
		s.saved = nil
		return earlier.Mark(ctx, h, checkpoint.Done)
	}
}

// checkpoint saves the present state before the first change.
func (s *Upgrade) checkpoint(ctx context.Context, h *host.Host) error {
	if s.saved != nil {
		return nil
	}
	record := checkpoint.Checkpoint{Command: nodeCommand, From: s.before.Release.String(), To: s.node.Release.String()}
	if s.First {
		record.Command = applyCommand
	}
	if s.node.ControlPlane {
		local, err := s.client.At(s.node.LocalEndpoint().URL())
		if err != nil {
			return err
		}
		if record.Resources, err = upgrade.Resources(ctx, h, local); err != nil {
			return err
		}
	} else if running, err := resolve.Installed(ctx, h); err == nil {
		record.From = running.String()
	}
	return s.save(ctx, h, record, true)
}

func (s *Upgrade) finish(ctx context.Context, h *host.Host) error {
	if s.saved != nil {
		if err := s.saved.Mark(ctx, h, checkpoint.Done); err != nil {
			return err
		}
		h.Log.Infof("Keeping %s", s.saved)
	}
	if s.Whole() {
		h.Log.Infof("This node is set up for Kubernetes %s. Next, install that version of the kubelet here and restart it", s.node.Release)
	}
	return unfinished.Remove(ctx, h)
}

// atVersion returns a copy of node for another version, without the feature gates that it no longer has.
func atVersion(log *report.Log, node *api.Node, version release.Release) *api.Node {
	moved := *node
	moved.Release, moved.Cluster.KubernetesVersion = version, version.String()
	moved.Cluster.EncryptionAlgorithm = node.Cluster.KeyAlgorithm()
	moved.Cluster.FeatureGates = maps.Clone(node.Cluster.FeatureGates)
	for gate, on := range node.Cluster.FeatureGates {
		if !version.KnowsGate(release.Gate(gate)) || version.Gates[release.Gate(gate)] == release.Locked && !on {
			log.Warnf("dropping the feature gate %s, which %s does not let you set", gate, version)
			delete(moved.Cluster.FeatureGates, gate)
		}
	}
	return &moved
}
