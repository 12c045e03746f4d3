package validate

import (
	"net/netip"
	"slices"

	"slipway/api"
)

func (c *checker) proxy() {
	root := c.at(api.ProxyKind, "")
	config, err := c.cfg.Proxy.AsProxy()
	if err != nil {
		root.errorf("%v", err)
		return
	}
	skipped := c.cfg.Init != nil && (slices.Contains(c.cfg.Init.SkipPhases, "addon/kube-proxy") || slices.Contains(c.cfg.Init.SkipPhases, "addon"))
	if skipped || c.joining() || c.cfg.Cluster != nil && c.cfg.Cluster.Proxy.Disabled {
		return
	}
	if config.Mode == "none" {
		root.child("mode").warnf("kube-proxy has no mode none, and exits").fix("to go without it, set proxy.disabled in the ClusterConfiguration")
	} else {
		oneOf(root.child("mode").errorf, config.Mode, "iptables", "nftables", "ipvs")
	}
	if config.Mode == "ipvs" && c.target != nil && c.target.IPVSDeprecated {
		root.child("mode").warnf("ipvs is deprecated in %s", c.target).fix("plan a move to nftables")
	}
	oneOf(root.child("detectLocalMode").errorf, config.DetectLocalMode, "ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix")
	if config.DetectLocalMode == "BridgeInterface" && config.DetectLocal.BridgeInterface == "" ||
		config.DetectLocalMode == "InterfaceNamePrefix" && config.DetectLocal.InterfaceNamePrefix == "" {
		root.child("detectLocalMode").errorf("%s needs the name of an interface", config.DetectLocalMode).fix("set it under detectLocal")
	}
	if config.BindAddress != "" && !isIP(config.BindAddress) {
		root.child("bindAddress").errorf("%q is not an IP address", config.BindAddress).fix("write it with no port or brackets")
	}
	root.child("healthzBindAddress").addressAndPort(config.HealthzBindAddress)
	root.child("metricsBindAddress").addressAndPort(config.MetricsBindAddress)
	_, pods := c.ranges()
	if own := root.child("clusterCIDR").subnets(config.ClusterCIDR); own != nil && pods != nil && !slices.Equal(own, pods) {
		root.child("clusterCIDR").warnf("differs from networking.podSubnet (%s), so some pod traffic would count as foreign", c.cfg.Cluster.Networking.PodSubnet).fix("remove the field")
	}
	// The keywords that stand for a set of addresses grow with the versions.
	root.child("nodePortAddresses").cidrs(slices.DeleteFunc(slices.Clone(config.NodePortAddresses), func(text string) bool {
		return text == "primary" || text == "localhost" || text == "all"
	}))
	root.child("ipvs.excludeCIDRs").cidrs(config.IPVS.ExcludeCIDRs)
	if bit := config.IPTables.MasqueradeBit; bit != nil && (*bit < 0 || *bit > 31) {
		root.child("iptables.masqueradeBit").errorf("%d is not a bit of the packet mark", *bit).fix("write a number from 0 to 31")
	}
}

func (f field) addressAndPort(text string) {
	if _, err := netip.ParseAddrPort(text); err != nil && text != "" && !isIP(text) {
		f.errorf("%q is not an IP address with an optional port", text).fix("write it like 0.0.0.0:10249")
	}
}

func (f field) cidrs(list []string) {
	for _, text := range list {
		if _, err := netip.ParsePrefix(text); err != nil {
			f.errorf("%q is not a CIDR", text).fix("write it like 192.0.2.0/24")
		}
	}
}
