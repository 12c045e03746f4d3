package initialize

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/converge"
	"slipway/app/machine/network"
	"slipway/app/machine/software"
	"slipway/app/node"
	"slipway/app/objects/addon"
)

const podNetworkPhase = "addon/pod-network"

// choosePodNetwork gives the config a pod range, if the pod network needs one. Its refusal of a second network
// cannot be ignored, since two would give pods addresses that cannot reach each other.
func (s *Init) choosePodNetwork(h *host.Host) error {
	switch {
	case s.PodNetwork == "" && s.Only == podNetworkPhase:
		return report.Usage.WithFix(errors.New("no pod network is named"), "add --pod-network %s", api.Flannel)
	case s.PodNetwork == "":
		return nil
	case s.PodNetwork != api.Flannel:
		return report.Usage.WithFix(fmt.Errorf("--pod-network: slipway cannot install %q", s.PodNetwork),
			"write --pod-network %s; install any other network after init, and give a pod range with --pod-network-cidr", api.Flannel)
	}
	if networking := &s.Config.Cluster.Networking; networking.PodSubnet == "" {
		networking.PodSubnet = addon.DefaultPodSubnet(networking.ServiceSubnet)
	}
	others, err := network.OtherCNIConfigs(h)
	if err != nil || len(others) == 0 || !s.Includes(podNetworkPhase) || s.Manifests != nil {
		return err
	}
	return report.Refused.WithFix(fmt.Errorf("this machine has the config of another pod network: %s", strings.Join(others, ", ")),
		"to keep that one, leave --pod-network out; if it is left from an earlier cluster, remove the file")
}

func (s *Init) installsPodNetwork() bool { return s.PodNetwork != "" && s.Includes(podNetworkPhase) }

// podNetworkChecks judge a machine that slipway may not have prepared, and the pod range.
func (s *Init) podNetworkChecks() []preflight.Check {
	if !s.installsPodNetwork() {
		return nil
	}
	return []preflight.Check{{Name: "PodNetwork", Run: func(ctx context.Context, h *host.Host) preflight.Result {
		if !h.Exists(software.BridgeFilter) {
			return preflight.Failf("flannel needs the kernel module br_netfilter; `slipway prepare` loads it, now and at each boot")
		}
		subnets, _ := api.ParseSubnets(s.Node.Cluster.Networking.PodSubnet)
		own, _ := netip.ParseAddr(s.Node.Local.AdvertiseAddress)
		if slices.ContainsFunc(subnets, func(subnet netip.Prefix) bool { return subnet.Contains(own) }) {
			return preflight.Failf("this machine's address %s lies in the pod range %s; choose another with --pod-network-cidr", own, s.Node.Cluster.Networking.PodSubnet)
		}
		// A runtime that does not answer has its own check.
		info, _ := cri.At(h, s.Node.Registration.CRISocket).Info(ctx)
		missing := lo.Reject([]string{"bridge", "host-local", "portmap"}, func(plugin string, _ int) bool {
			return slices.ContainsFunc(info.PluginDirs, func(dir string) bool { return h.Exists(filepath.Join(dir, plugin)) })
		})
		return preflight.FailIf(len(info.PluginDirs) > 0 && len(missing) > 0, "flannel needs the CNI plugins %s in %s; install them there, as `slipway prepare` does in %s",
			strings.Join(missing, ", "), strings.Join(info.PluginDirs, " or "), software.PluginDir)
	}}}
}

func (s *Init) podNetworkImages() []string {
	return lo.Ternary(s.installsPodNetwork(), []string{release.FlannelImage}, nil)
}

func (s *Init) installPodNetwork(ctx context.Context, h *host.Host) error {
	if s.PodNetwork == "" {
		return nil
	}
	return s.installing(lo.Ternary(s.Whole(), converge.Flannel, flannelForStoredConfig))(ctx, h)
}

// flannelForStoredConfig is for a cluster that exists, whose Nodes have their ranges from its config and not from this command's.
func flannelForStoredConfig(ctx context.Context, h *host.Host, client *cluster.Client, d node.Description, mode converge.AddonMode) ([]cluster.Object, error) {
	if client == nil {
		return converge.Flannel(ctx, h, client, d, mode)
	}
	stored, err := client.StoredConfig(ctx, h)
	if err != nil {
		return nil, err
	}
	if stored.Cluster.Networking.PodSubnet == "" {
		return nil, report.Refused.WithFix(errors.New("this cluster was made with no pod range, so its Nodes have none for flannel to use"),
			"install a network that hands out ranges itself, or reset and run `slipway init --pod-network flannel`")
	}
	d.Node = new(*d.Node)
	d.Node.Cluster = *stored.Cluster
	return converge.Flannel(ctx, h, client, d, mode)
}

// warnOfNoPodNetwork is for a second init, which changes nothing.
func (s *Init) warnOfNoPodNetwork(ctx context.Context, h *host.Host, client *cluster.Client) {
	if !s.installsPodNetwork() {
		return
	}
	if found, err := client.Get(ctx, h, addon.FlannelDaemonSet()); !found && err == nil {
		h.Log.Warnf("the cluster has no flannel; `slipway init phase addon pod-network --pod-network flannel` installs it")
		s.PodNetwork = ""
	}
}
