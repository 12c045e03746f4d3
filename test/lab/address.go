package lab

import (
	"fmt"
	"net/netip"
)

// The ranges that the lab's pod network routes, for a cluster's podSubnet.
const (
	PodSubnet     = "10.244.0.0/16"
	PodSubnetIPv6 = "fd00:10:244::/48"
)

// Host numbers end where the lab's own addresses begin.
const (
	maxHosts       = 199
	balancerNumber = 200
	gatewayNumber  = 254
)

// Family is an IP version.
type Family int

// The families of the lab's network.
const (
	IPv4 Family = iota
	IPv6
)

// addressPlans hold format strings over a host's number. IPv6 addresses spell
// it in decimal digits too, so that they read like their IPv4 twins.
var addressPlans = [...]struct{ address, prefix, podRange, everywhere string }{
	IPv4: {"10.77.0.%d", "10.77.0.%d/24", "10.244.%d.0/24", "0.0.0.0/0"},
	IPv6: {"fd77::%d", "fd77::%d/64", "fd00:10:244:%d::/64", "::/0"},
}

func (f Family) address(number int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf(addressPlans[f].address, number))
}

func (f Family) prefix(number int) string   { return fmt.Sprintf(addressPlans[f].prefix, number) }
func (f Family) podRange(number int) string { return fmt.Sprintf(addressPlans[f].podRange, number) }
func (f Family) everywhere() string         { return addressPlans[f].everywhere }

// IP is the host's main address: 10.77.0.N, unless it is IPv6-only.
func (h *Host) IP() netip.Addr { return h.families()[0].address(h.record.Number) }

// IPv6 is the address fd77::N, which every host has.
func (h *Host) IPv6() netip.Addr { return IPv6.address(h.record.Number) }

// APIEndpoint is the host's main address with the API server's default port.
func (h *Host) APIEndpoint() string { return netip.AddrPortFrom(h.IP(), apiPort).String() }

const apiPort = 6443

// families lists the host's families, the main one first.
func (h *Host) families() []Family {
	if h.record.IPv6Only {
		return []Family{IPv6}
	}
	return []Family{IPv4, IPv6}
}
