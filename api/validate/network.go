package validate

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/net/http/httpproxy"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/api"
)

const (
	// A service range must reach the DNS Service at its tenth address, and fit the API server's allocator.
	minServiceBits, maxServiceBits = 4, 20
	// maxNodeBits is the controller manager's limit on the number of node ranges.
	maxNodeBits = 16
	// minNodeBits leaves a node's range room for a gateway and a pod.
	minNodeBits = 2
)

func (c *checker) networking(at field) {
	networking := c.cfg.Cluster.Networking
	if len(validation.IsDNS1123Subdomain(networking.DNSDomain)) > 0 {
		at.child("dnsDomain").errorf("%q is not a DNS name", networking.DNSDomain).fix("write one like %s", api.DefaultDNSDomain)
	}
	serviceField, podField := at.child("serviceSubnet"), at.child("podSubnet")
	services, pods := serviceField.subnets(networking.ServiceSubnet), podField.subnets(networking.PodSubnet)
	for _, subnet := range services {
		switch width := subnet.Addr().BitLen(); {
		case width-subnet.Bits() < minServiceBits:
			serviceField.errorf("%s is too small: DNS takes its tenth address", subnet).fix("use /%d or a shorter prefix", width-minServiceBits)
		case width-subnet.Bits() > maxServiceBits && !c.joining():
			serviceField.errorf("%s is too large", subnet).fix("use /%d or a longer prefix", width-maxServiceBits)
		}
	}
	if len(services) > 0 && len(pods) > 0 && (len(services) > len(pods) || len(pods) == 1 && family(services[0].Addr()) != family(pods[0].Addr())) {
		podField.warnf("lacks an address family that networking.serviceSubnet has, so those Services will have no endpoints").fix("give both the same families")
	}
	allocates := !isFalse(c.cfg.Cluster.ControllerManager.ExtraArgs.Get("allocate-node-cidrs"))
	for _, pod := range pods {
		mask := pod.Addr().BitLen()
		if allocates {
			mask = c.nodeMask(podField, pod, len(pods) > 1)
		}
		for _, service := range services {
			switch {
			case !pod.Overlaps(service):
			case allocates && (service.Bits() <= pod.Bits() || mask == pod.Bits()):
				podField.breaksf("networking.serviceSubnet %s leaves no part of %s for any node's pods", service, pod).fix("choose ranges that do not overlap")
			default:
				podField.warnf("%s overlaps networking.serviceSubnet %s, and pods cannot use the shared part", pod, service).fix("choose ranges that do not overlap")
			}
		}
	}
}

// nodeMask checks and returns the prefix length of each node's share of a pod range.
func (c *checker) nodeMask(podField field, pod netip.Prefix, dualStack bool) int {
	const general = "node-cidr-mask-size"
	flags := c.flagsOf(controllerManager)
	mask, name, other := 24, general+"-ipv4", general+"-ipv6"
	if pod.Addr().Is6() {
		mask, name, other = 64, other, name
	}
	switch {
	case dualStack && flags.Has(general) && pod.Addr().Is4():
		flags.value(general).breaksf("the controller manager refuses %s in a dual-stack cluster", general).fix("use %s and %s", name, other)
	case dualStack:
	case flags.Has(other):
		flags.value(other).breaksf("the controller manager refuses %s, since networking.podSubnet is only %s", other, family(pod.Addr())).fix("remove it")
	case flags.Has(general) && flags.Has(name):
		flags.value(name).breaksf("the controller manager refuses %s together with %s", name, general).fix("remove one of them")
	case !flags.Has(name):
		name = general
	}
	if value, isSet := flags.Lookup(name); isSet {
		var err error
		if mask, err = strconv.Atoi(value); err != nil || mask < 1 || mask > pod.Addr().BitLen()-minNodeBits {
			flags.value(name).errorf("%s must be a prefix length from 1 to %d", name, pod.Addr().BitLen()-minNodeBits).fix("write it without a slash")
			return pod.Addr().BitLen()
		}
	}
	switch {
	case mask < pod.Bits():
		podField.breaksf("%s is smaller than the /%d that each node gets", pod, mask).
			fix("widen it, or set %s to %d or more in controllerManager.extraArgs", name, pod.Bits())
	case mask-pod.Bits() > maxNodeBits && pod.Addr().Is6():
		podField.breaksf("%s holds more node ranges of /%d than the controller manager can track", pod, mask).
			fix("narrow it to /%d, or set %s to %d or less in controllerManager.extraArgs", mask-maxNodeBits, name, pod.Bits()+maxNodeBits)
	case mask == pod.Bits() && !c.joining():
		podField.warnf("%s has room for the pods of one node only", pod).fix("for more nodes widen it, or raise %s in controllerManager.extraArgs", name)
	}
	return mask
}

// subnets returns the ranges of a list, or none if it has a fault.
func (f field) subnets(list string) []netip.Prefix {
	subnets, err := api.ParseSubnets(list)
	switch {
	case err != nil:
		f.errorf("%v", err).fix("write an address, a slash and a prefix length, with a comma between an IPv4 and an IPv6 range")
	case len(subnets) > 2, len(subnets) == 2 && family(subnets[0].Addr()) == family(subnets[1].Addr()):
		f.errorf("holds more than one range of an address family").fix("write one range, or one for IPv4 and one for IPv6")
	default:
		return subnets
	}
	return nil
}

// ranges returns the service and pod ranges that parse.
func (c *checker) ranges() (services, pods []netip.Prefix) {
	if c.cfg.Cluster != nil {
		services, _ = api.ParseSubnets(c.cfg.Cluster.Networking.ServiceSubnet)
		pods, _ = api.ParseSubnets(c.cfg.Cluster.Networking.PodSubnet)
	}
	return services, pods
}

// endpoint checks an address that clients connect to.
func (f field) endpoint(text string) (api.Endpoint, bool) {
	endpoint, err := api.ParseEndpoint(text)
	address, _ := netip.ParseAddr(endpoint.Host)
	switch {
	case err != nil:
		f.errorf("%q is not an endpoint: %v", text, err).fix(`write it like lb.example.com:6443, 192.0.2.10:6443 or "[2001:db8::10]:6443"`)
	case !address.IsValid() && looksNumeric(endpoint.Host):
		f.errorf("%s is not a valid IP address", endpoint.Host).fix("write four numbers from 0 to 255, with no leading zeros")
	case address.IsMulticast():
		f.errorf("nothing can connect to %s", endpoint.Host).fix("write the address of the API server or its load balancer")
	case address.IsUnspecified():
		f.warnf("other machines cannot connect to %s", endpoint.Host).fix("write the address of the API server or its load balancer")
	default:
		return endpoint, true
	}
	return endpoint, false
}

func (f field) port(port int32) {
	if port < 0 || port > 65535 {
		f.errorf("%d is not a port", port).fix("write a number from 1 to 65535")
	}
}

func family(address netip.Addr) string { return lo.Ternary(address.Unmap().Is4(), "IPv4", "IPv6") }

func isIP(text string) bool {
	address, err := netip.ParseAddr(text)
	return err == nil && address.Zone() == ""
}

var looksNumeric = regexp.MustCompile(`^\d+(\.\d+)+$`).MatchString

func isFalse(text string) bool {
	value, err := strconv.ParseBool(strings.TrimSpace(text))
	return err == nil && !value
}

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
