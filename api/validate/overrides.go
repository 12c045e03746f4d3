package validate

import (
	"net/netip"
	"slices"
	"strings"

	"slipway/api"
	"slipway/api/release"
)

// overriddenAddresses warns of each flag that moves a component away from the node's address, from which its
// certificates, its probes and the kubeconfigs are still made.
func (c *checker) overriddenAddresses(n node, address netip.Addr) {
	field, server := n.localAt.child("advertiseAddress").Path, c.flagsOf(apiServer)
	if advertised, err := netip.ParseAddr(server.Get("advertise-address")); err == nil && !advertised.IsUnspecified() && advertised != address {
		server.value("advertise-address").warnf("advertise-address sends pods to %s, but the certificate, the probes and the kubeconfigs follow %s (%s)", advertised, field, address).
			fix("remove the flag and set %s; behind NAT, keep it and add %s to apiServer.certSANs", field, advertised)
	}
	local := c.cfg.Cluster.Etcd.Local
	if local == nil {
		return
	}
	member := flags{local.ExtraArgs, c.at(api.ClusterKind, "etcd.local.extraArgs"), release.Etcd}
	own := []string{address.String(), n.registration.Name, "localhost", "127.0.0.1", "::1"}
	member.hostsAmong("advertise-client-urls", slices.Concat(own, local.ServerCertSANs), "etcd.local.serverCertSANs")
	member.hostsAmong("initial-advertise-peer-urls", slices.Concat(own, local.PeerCertSANs), "etcd.local.peerCertSANs")
	for _, pair := range [][2]string{{"listen-client-urls", "advertise-client-urls"}, {"listen-peer-urls", "initial-advertise-peer-urls"}} {
		listens := func(host string) bool { return host == address.String() || host == "0.0.0.0" || host == "::" }
		if member.Has(pair[0]) && !member.Has(pair[1]) && !slices.ContainsFunc(api.Hosts(member.Get(pair[0])), listens) {
			member.value(pair[0]).warnf("%s leaves out %s, at which other nodes and slipway look for this member", pair[0], address).fix("add it, or set %s too", pair[1])
		}
	}
	if hosts := api.Hosts(server.Get("etcd-servers")); len(hosts) > 0 && !slices.ContainsFunc(hosts, func(host string) bool { return slices.Contains(own, host) }) {
		server.value("etcd-servers").warnf("etcd-servers leaves out this node's own member, which is the one that slipway looks after and backs up").
			fix("add https://127.0.0.1:2379, or describe that etcd in etcd.external")
	}
}

// hostsAmong warns of a URL whose host the certificate behind it does not name.
func (f flags) hostsAmong(name string, names []string, sansField string) {
	for _, host := range api.Hosts(f.Get(name)) {
		_, domain, _ := strings.Cut(host, ".")
		if !slices.ContainsFunc(names, func(known string) bool {
			return strings.EqualFold(known, host) || strings.EqualFold(known, "*."+domain)
		}) {
			f.value(name).warnf("%s names %s, which the certificate that is made for this member does not", name, host).fix("add %s to %s, or remove the flag", host, sansField)
		}
	}
}
