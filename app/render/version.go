package render

import (
	"context"
	"maps"
	"slices"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
)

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

// WithoutRefusedFlags returns the flags file, if the installed kubelet would not start with it as it is.
func WithoutRefusedFlags(ctx context.Context, h *host.Host) ([]host.File, error) {
	installed, versionErr := kubelet.Version(ctx, h)
	args, flagsErr := kubelet.ReadFlags(h)
	if versionErr != nil || flagsErr != nil {
		return nil, nil //nolint:nilerr // The kubelet's restart shows whether it can start.
	}
	kept := DropRefused(h, args, installed)
	if len(kept) == len(args) {
		return nil, nil
	}
	file, err := kubelet.EncodeFlags(kept)
	return []host.File{file}, err
}

// DropRefused returns the flags that a kubelet of that version takes.
func DropRefused(h *host.Host, args api.Args, version release.Release) api.Args {
	return slices.DeleteFunc(slices.Clone(args), func(arg api.Arg) bool {
		refused := version.Refuses(release.Kubelet, arg.Name)
		if refused && arg.Name != kubelet.PauseFlag {
			h.Log.Warnf("dropping the kubelet's flag --%s, which %s refuses", arg.Name, version)
		}
		return refused
	})
}
