package api

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Endpoint is a host name or address, and a port that is zero when none was given.
type Endpoint struct {
	Host string
	Port int32
}

// ParseEndpoint reads host, host:port, an IPv6 address, or one in brackets with or without a port.
// The host comes back in lower case and without a final dot.
func ParseEndpoint(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if strings.Contains(text, "/") {
		return Endpoint{}, errors.New("expected host or host:port, with no scheme or path")
	}
	host, port, err := net.SplitHostPort(text)
	hasPort := err == nil
	if !hasPort {
		host = text
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			host = text[1 : len(text)-1]
		}
	}
	endpoint := Endpoint{Host: strings.TrimSuffix(strings.ToLower(host), ".")}
	if address, err := netip.ParseAddr(endpoint.Host); err == nil && address.Zone() == "" {
		endpoint.Host = address.String()
	} else if len(validation.IsDNS1123Subdomain(endpoint.Host)) > 0 {
		return Endpoint{}, errors.New("the host is neither an IP address nor a DNS name")
	}
	if hasPort {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return Endpoint{}, errors.New("the port is not a number from 1 to 65535")
		}
		endpoint.Port = int32(number)
	}
	return endpoint, nil
}

func (e Endpoint) String() string {
	if e.Port == 0 {
		return e.Host
	}
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Port)))
}

// URL is the endpoint's HTTPS URL. The port must be set.
func (e Endpoint) URL() string { return "https://" + e.String() }

// Hosts returns the host of each URL in a comma-separated list that has one.
func Hosts(urls string) (hosts []string) {
	for text := range strings.SplitSeq(urls, ",") {
		if parsed, err := url.Parse(text); err == nil && parsed.Hostname() != "" {
			hosts = append(hosts, parsed.Hostname())
		}
	}
	return hosts
}

// ParseSubnets reads a comma-separated list of CIDRs, which may be empty.
func ParseSubnets(list string) ([]netip.Prefix, error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	var subnets []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%q is not a CIDR such as 10.96.0.0/12", text)
		}
		subnets = append(subnets, subnet.Masked())
	}
	return subnets, nil
}

// APIServiceIP is the address of the Service "kubernetes". It is invalid if the range is.
func (n Networking) APIServiceIP() netip.Addr { return n.serviceIP(1) }

// DNSServiceIP is the address of the Service "kube-dns". It is invalid if the range is, or is too small.
func (n Networking) DNSServiceIP() netip.Addr { return n.serviceIP(10) }

func (n Networking) serviceIP(index int) netip.Addr {
	subnets, err := ParseSubnets(n.ServiceSubnet)
	if err != nil || len(subnets) == 0 {
		return netip.Addr{}
	}
	address := subnets[0].Addr()
	for range index {
		address = address.Next()
	}
	if !subnets[0].Contains(address) {
		return netip.Addr{}
	}
	return address
}

// Loopback returns the loopback address of the same family as address.
func Loopback(address string) string {
	return lo.Ternary(strings.Contains(address, ":"), "::1", "127.0.0.1")
}
