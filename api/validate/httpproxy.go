package validate

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/net/http/httpproxy"

	"slipway/api"
)

// httpProxy warns when the control plane, which inherits this machine's proxy settings, would send
// the cluster's own traffic to the proxy. The proxy's URL may hold a password, and is never shown.
func (c *checker) httpProxy() {
	getenv := c.machine.Getenv
	if getenv == nil || cmp.Or(getenv("HTTPS_PROXY"), getenv("https_proxy")) == "" {
		return
	}
	noProxy := cmp.Or(getenv("NO_PROXY"), getenv("no_proxy"))
	proxyFor := (&httpproxy.Config{HTTPSProxy: "http://proxy.invalid", NoProxy: noProxy}).ProxyFunc()
	isProxied := func(host string) bool {
		proxy, _ := proxyFor(&url.URL{Scheme: "https", Host: net.JoinHostPort(host, "443")})
		return proxy != nil
	}
	var hosts []string
	services, pods := c.ranges()
	for _, n := range c.nodes {
		if n.local != nil && isIP(n.local.AdvertiseAddress) {
			hosts = append(hosts, n.local.AdvertiseAddress)
		}
	}
	if endpoint, err := api.ParseEndpoint(c.cfg.Cluster.ControlPlaneEndpoint); err == nil {
		hosts = append(hosts, endpoint.Host)
	}
	missing := lo.FilterMap(slices.Concat(services, pods), func(subnet netip.Prefix, _ int) (string, bool) {
		return subnet.String(), isProxied(subnet.Addr().String()) || isProxied(lastOf(subnet).String())
	})
	missing = append(missing, slices.DeleteFunc(slices.Compact(hosts), func(host string) bool { return !isProxied(host) })...)
	if len(missing) > 0 {
		c.at("", "").warnf("https_proxy is set, and the control plane would use the proxy to reach %s", strings.Join(missing, ", ")).
			fix("set NO_PROXY=%s", strings.TrimPrefix(noProxy+","+strings.Join(missing, ","), ","))
	}
}

func lastOf(subnet netip.Prefix) netip.Addr {
	octets := subnet.Addr().AsSlice()
	for bit := subnet.Bits(); bit < len(octets)*8; bit++ {
		octets[bit/8] |= 0x80 >> (bit % 8)
	}
	last, _ := netip.AddrFromSlice(octets)
	return last
}
