// Package render turns the description of a node into its files, for every workflow alike.
// It is pure: all that it knows of the machine is in node.Facts, and it changes nothing.
package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/rootless"
	"slipway/app/node"
)

// Files returns the files of those components, of which the kubelet may be one.
// A file that means the same as the one on disk is returned as that is, so that spelling restarts nothing.
func Files(log *report.Log, d node.Description, facts *node.Facts, components ...release.Component) (files []host.File, err error) {
	for _, component := range components {
		render := lo.Ternary(component == release.Kubelet, kubeletFiles, podFile)
		more, err := render(log, d, facts, component)
		if err != nil {
			return nil, err
		}
		files = append(files, more...)
	}
	return files, nil
}

func podFile(log *report.Log, d node.Description, facts *node.Facts, component release.Component) ([]host.File, error) {
	machine := facts.Machine
	machine.ProxyEnv, machine.EtcdPeers = d.ProxyEnv, cmp.Or(d.EtcdPeers, machine.EtcdPeers)
	if component == release.Etcd {
		d.Node = WithEtcdVersion(d, facts)
	}
	pod := manifest.Render(d.Node, component, machine)
	if d.Node.Gate(release.RootlessControlPlane) {
		rootless.Demote(facts, component, pod)
	}
	pod, err := d.Patches.Pod(log, component, pod)
	if err != nil {
		return nil, err
	}
	// A cluster with an endpoint may have several API servers. That one cannot drain yet is by itself no reason to restart it.
	if component == release.APIServer && d.Node.Cluster.ControlPlaneEndpoint != "" {
		if now, err := manifest.Read(facts, component); err != nil || !manifest.Same(now, pod) {
			pod = manifest.WithDrain(pod)
		}
	}
	file, err := manifest.File(facts, component, pod)
	return []host.File{file}, err
}

// WithEtcdVersion returns the node with the etcd that it gets: the present one, if that is newer or is to be kept.
func WithEtcdVersion(d node.Description, facts *node.Facts) *api.Node {
	now, err := manifest.Read(facts, release.Etcd)
	if err != nil || d.Node.Cluster.Etcd.Local == nil || !facts.EtcdHasData(now) {
		return d.Node
	}
	kept, local := *d.Node, *d.Node.Cluster.Etcd.Local
	running, err := release.ParseEtcd(manifest.Tag(now))
	isNewer, isHeld := err == nil && manifest.EtcdVersion(d.Node).LessThan(running.Version), d.KeepEtcd && local.ImageTag == ""
	if !isNewer && !isHeld {
		return d.Node
	}
	local.ImageTag, kept.Cluster.Etcd.Local = manifest.Tag(now), &local
	// A spelling of the probes is no reason to restart it.
	kept.Release.NamedProbePorts = len(manifest.Container(now).Ports) > 0
	return &kept
}

// AtVersion returns a copy of node for another version, without the feature gates that it no longer has.
func AtVersion(log *report.Log, node *api.Node, version release.Release) *api.Node {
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

func kubeletFiles(log *report.Log, d node.Description, facts *node.Facts, _ release.Component) ([]host.File, error) {
	doc, err := d.Patches.Kubelet(log, kubelet.Shared(d.Node))
	if _, invalid := doc.AsKubelet(); cmp.Or(err, invalid) != nil {
		return nil, cmp.Or(err, invalid)
	}
	doc = kubelet.Localize(doc, d.Node, facts.UsesResolved)
	files := []host.File{{Path: kubelet.ConfigFile, Mode: host.Public, Data: doc.YAML()}}
	if current, err := facts.ReadFile(kubelet.ConfigFile); err == nil && kubelet.SameConfig(current, files[0].Data) {
		files[0].Data = current
	}
	if d.Node.Gate(release.NodeLocalCRISocket) {
		instance := fmt.Appendf(nil, "containerRuntimeEndpoint: %q\n", d.Node.Registration.CRISocket)
		files = slices.Insert(files, 0, host.File{Path: kubelet.InstanceFile, Mode: host.Public, Data: instance})
	}
	switch current, unread := kubelet.ReadFlags(facts); {
	case d.KubeletFlags == node.FlagsFromConfig:
		// The config comes last: some units start the kubelet as soon as it exists.
		flags, err := configuredFlags(d.Node, facts, doc)
		return append([]host.File{flags}, files...), err
	case d.KubeletFlags == node.FlagsUpgraded && unread == nil:
		// The flags come last: one that is dropped has moved to the config.
		args := WithOwnName(log, WithoutRefusedFlags(log, current, d.Node.Release), d.Node, facts)
		if d.Node.Gate(release.NodeLocalCRISocket) {
			args = args.Without(kubelet.SocketFlag)
		} else if !args.Has(kubelet.SocketFlag) {
			args = append(args, api.Arg{Name: kubelet.SocketFlag, Value: d.Node.Registration.CRISocket})
		}
		flags, err := flagsFile(facts, args)
		return append(files, flags), err
	case unread == nil:
		if args := WithOwnName(log, current, d.Node, facts); len(args) > len(current) {
			flags, err := flagsFile(facts, args)
			return append(files, flags), err
		}
	}
	return files, nil
}

func configuredFlags(self *api.Node, facts *node.Facts, config api.Document) (host.File, error) {
	view, viewErr := config.AsKubelet()
	hostname, err := facts.Hostname()
	if err = cmp.Or(viewErr, err); err != nil {
		return host.File{}, err
	}
	args := kubelet.Flags(self, hostname, view.RegisterWithTaints)
	// The taints count only at registration, and kubeadm does not pass them on a control plane.
	if current, err := kubelet.ReadFlags(facts); err == nil && facts.Registered && !current.Has(kubelet.TaintsFlag) && self.ControlPlane {
		args = args.Without(kubelet.TaintsFlag)
	}
	return flagsFile(facts, args)
}

// flagsFile returns the one on disk if that only differs in order.
func flagsFile(facts *node.Facts, args api.Args) (host.File, error) {
	if current, err := kubelet.ReadFlags(facts); err == nil && slices.Equal(current.Sorted(), args.Sorted()) {
		data, err := facts.ReadFile(kubelet.FlagsFile)
		return host.File{Path: kubelet.FlagsFile, Data: data, Mode: host.Public}, err
	}
	return kubelet.EncodeFlags(args)
}

// WithOwnName returns the flags with which the kubelet keeps its Node after the host's name has changed.
// Under the new name its credentials would be refused.
func WithOwnName(log *report.Log, args api.Args, self *api.Node, facts *node.Facts) api.Args {
	own := self.Registration.Name
	if hostname, err := facts.Hostname(); err != nil || hostname == own || args.Has(kubelet.NameFlag) || !facts.Registered {
		return args
	}
	name, err := facts.KubeletName()
	if err != nil || name == own {
		return args
	}
	log.Warnf("the host is now called %s, so the kubelet gets --%s to stay the Node %s", name, kubelet.NameFlag, own)
	return append(slices.Clone(args), api.Arg{Name: kubelet.NameFlag, Value: own})
}

// WithoutRefusedFlags returns the flags that a kubelet of that version takes.
func WithoutRefusedFlags(log *report.Log, args api.Args, version release.Release) api.Args {
	return slices.DeleteFunc(slices.Clone(args), func(arg api.Arg) bool {
		refused := version.Refuses(release.Kubelet, arg.Name)
		if refused && arg.Name != kubelet.PauseFlag {
			log.Warnf("dropping the kubelet's flag --%s, which %s refuses", arg.Name, version)
		}
		return refused
	})
}
