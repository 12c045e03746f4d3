package preflight

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"golang.org/x/net/http/httpproxy"

	"slipway/api"
	"slipway/app/base/host"
)

// lookupTime bounds a look-up whose only outcome is a warning.
const lookupTime = 200 * time.Millisecond

func (m *machine) checkHostname(ctx context.Context, _ *host.Host) Result {
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	name := m.Registration.Name
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return WarnIf(err != nil && ctx.Err() == nil, "hostname %q could not be reached: %v; add it to /etc/hosts or to DNS", name, err)
}

func (m *machine) checkFirewalld(ctx context.Context, h *host.Host) Result {
	if service, err := h.Service(ctx, "firewalld"); err != nil || !service.Running {
		return Result{}
	}
	ports := lo.Ternary(m.ControlPlane, fmt.Sprintf("%d, 2379, 2380 and 10250", m.Local.BindPort), "10250")
	return Warnf("firewalld is active; let the other nodes reach TCP %s", ports)
}

// HasAddress reports whether one of the machine's interfaces has the address. If they cannot be listed, it may.
func HasAddress(address netip.Addr) bool {
	assigned, err := net.InterfaceAddrs()
	return err != nil || address.IsLoopback() || slices.ContainsFunc(assigned, func(candidate net.Addr) bool {
		prefix, err := netip.ParsePrefix(candidate.String())
		return err == nil && prefix.Addr() == address.Unmap()
	})
}

// AddressesOf returns those that a name or an address stands for, or none if it does not resolve at once.
func AddressesOf(ctx context.Context, name string) []netip.Addr {
	ctx, cancel := context.WithTimeout(ctx, 10*lookupTime)
	defer cancel()
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	return lo.Map(addresses, func(address netip.Addr, _ int) netip.Addr { return address.Unmap() })
}

func (m *machine) checkAdvertiseAddress(context.Context, *host.Host) Result {
	address, err := netip.ParseAddr(m.Local.AdvertiseAddress)
	return WarnIf(err == nil && !HasAddress(address),
		"no interface of this machine has the advertise address %s, so a local etcd cannot listen on it; "+
			"set --apiserver-advertise-address to an address that `ip address` shows", address)
}

// forwardingChecks covers each address family that the cluster uses.
func (m *machine) forwardingChecks() []Check {
	subnets, _ := api.ParseSubnets(m.Cluster.Networking.ServiceSubnet)
	return lo.Map(subnets, func(subnet netip.Prefix, i int) Check {
		setting := lo.Ternary(subnet.Addr().Is6(), "net.ipv6.conf.default.forwarding", "net.ipv4.ip_forward")
		// A worker can join with the first family alone.
		return forwarding(setting, m.ControlPlane || i == 0)
	})
}

func forwarding(setting string, required bool) Check {
	path := "/proc/sys/" + strings.ReplaceAll(setting, ".", "/")
	return Check{pathCheckName("FileContent", path), func(_ context.Context, h *host.Host) Result {
		var result Result
		if value, err := h.ReadFile(path); err != nil {
			result = Failf("%v; enable this address family in the kernel", err)
		} else if strings.TrimSpace(string(value)) != "1" {
			// Setting "all" covers the interfaces that exist, and "default" with them.
			wanted := strings.Replace(setting, "default", "all", 1)
			result = Failf("%s contents are not set to 1, so pods could not be reached; run sysctl -w %s=1 and keep that in /etc/sysctl.d", path, wanted)
		}
		return lo.Ternary(required, result, result.asWarnings())
	}}
}

func (m *machine) checkProxiedAPI(context.Context, *host.Host) Result {
	var result Result
	for _, name := range slices.Compact([]string{m.LocalEndpoint().Host, m.ClusterEndpoint().Host}) {
		result.add(proxied(name, name))
	}
	return result
}

func (m *machine) checkProxiedRanges(context.Context, *host.Host) Result {
	var result Result
	for _, list := range []string{m.Cluster.Networking.ServiceSubnet, m.Cluster.Networking.PodSubnet} {
		subnets, _ := api.ParseSubnets(list)
		for _, subnet := range subnets {
			result.add(proxied(subnet.Addr().Next().String(), subnet.String()))
		}
	}
	return result
}

// proxied warns if HTTPS to target would go through a proxy, and names the entry that prevents it.
func proxied(target, entry string) Result {
	if target == "" {
		return Result{}
	}
	config := httpproxy.FromEnvironment()
	proxy, err := config.ProxyFunc()(&url.URL{Scheme: "https", Host: net.JoinHostPort(target, "443")})
	if err != nil || proxy == nil {
		return Result{}
	}
	// The host alone, since the rest may hold a password.
	return Warnf("connections to %s would go through the proxy %s; unless that is meant, set NO_PROXY=%s",
		entry, proxy.Host, strings.TrimPrefix(config.NoProxy+","+entry, ","))
}
