package render

import (
	"cmp"
	"fmt"
	"slices"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	"slipway/app/node"
)

func kubeletFiles(log *report.Log, d node.Description, facts *node.Facts, _ release.Component) ([]host.File, error) {
	doc, err := d.Patches.Kubelet(log, kubelet.Shared(d.Node))
	if err != nil {
		return nil, err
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
		args := WithoutRefusedFlags(log, current, d.Node.Release)
		if d.Node.Gate(release.NodeLocalCRISocket) {
			args = args.Without(kubelet.SocketFlag)
		} else if !args.Has(kubelet.SocketFlag) {
			args = append(args, api.Arg{Name: kubelet.SocketFlag, Value: d.Node.Registration.CRISocket})
		}
		flags, err := flagsFile(facts, args)
		return append(files, flags), err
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
