// Package pki makes, checks and renews a node's keys and certificates.
package pki

import (
	"crypto/x509"
	"net/netip"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
)

// The three authorities, by the name of their files.
const (
	ClusterCA    = "ca"
	FrontProxyCA = "front-proxy-ca"
	EtcdCA       = "etcd/ca"
)

// Other key pairs that more than this package needs, by the name of their files.
const (
	APIServer      = "apiserver"
	EtcdClient     = "apiserver-etcd-client"
	EtcdHealth     = "etcd/healthcheck-client"
	ServiceAccount = "sa"
)

const etcdHealthUser = "kube-etcd-healthcheck-client"

// Identities that RBAC rules name.
const (
	AdminGroup        = "kubeadm:cluster-admins"
	KubeletClientUser = "kube-apiserver-kubelet-client"
)

// The usages of the three sorts of leaf certificate.
var (
	ServerUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	ClientUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	peerUsage   = slices.Concat(ServerUsage, ClientUsage)
)

// Identity is what a certificate says about its holder.
type Identity struct {
	CommonName    string
	Organizations []string
	Usages        []x509.ExtKeyUsage
	// SANs holds DNS names and IP addresses.
	SANs []string
}

// Spec is one certificate of a control-plane node.
type Spec struct {
	// File is the path below the certificates directory, without .crt or .key.
	File    string
	Purpose string
	// Issuer is the File of the authority, or empty for an authority itself.
	Issuer string
	// LocalEtcd marks what a node with an external etcd does without.
	LocalEtcd bool
	identity  func(*api.Node) Identity
}

// Specs lists every certificate, each after its issuer.
var Specs = []Spec{
	{File: ClusterCA, Purpose: "the cluster's certificate authority", identity: authority("kubernetes")},
	{File: APIServer, Purpose: "the API server's serving certificate", Issuer: ClusterCA, identity: apiServer},
	{File: "apiserver-kubelet-client", Purpose: "the API server's client certificate for kubelets", Issuer: ClusterCA, identity: kubeletClient},
	{File: FrontProxyCA, Purpose: "the front proxy's certificate authority", identity: authority("front-proxy-ca")},
	{File: "front-proxy-client", Purpose: "the API server's client certificate for aggregated APIs", Issuer: FrontProxyCA, identity: client("front-proxy-client")},
	{File: EtcdCA, Purpose: "etcd's certificate authority", LocalEtcd: true, identity: authority("etcd-ca")},
	{File: "etcd/server", Purpose: "etcd's serving certificate", Issuer: EtcdCA, LocalEtcd: true, identity: etcdServer},
	{File: "etcd/peer", Purpose: "etcd's certificate for other members", Issuer: EtcdCA, LocalEtcd: true, identity: etcdPeer},
	{File: EtcdHealth, Purpose: "the client certificate for etcd health checks", Issuer: EtcdCA, LocalEtcd: true, identity: client(etcdHealthUser)},
	{File: EtcdClient, Purpose: "the API server's client certificate for etcd", Issuer: EtcdCA, LocalEtcd: true, identity: client("kube-apiserver-etcd-client")},
}

// Name is what commands and phases call a certificate: its file name with dashes.
func Name(file string) string { return strings.ReplaceAll(file, "/", "-") }

// Identity is what the certificate should say on this node.
func (s Spec) Identity(node *api.Node) Identity { return s.identity(node) }

// NeededBy reports whether a cluster with this config uses the certificate.
func (s Spec) NeededBy(cluster *api.ClusterConfiguration) bool {
	return !s.LocalEtcd || cluster.Etcd.External == nil
}

// IdentityOf reads the identity back from a certificate.
func IdentityOf(cert *x509.Certificate) Identity {
	sans := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		sans = append(sans, ip.String())
	}
	return Identity{CommonName: cert.Subject.CommonName, Organizations: cert.Subject.Organization, Usages: cert.ExtKeyUsage, SANs: sans}
}

// MissingFrom lists the SANs for which cert is not valid.
func (i Identity) MissingFrom(cert *x509.Certificate) []string {
	return slices.DeleteFunc(canonicalSANs(i.SANs), func(san string) bool {
		return slices.Contains(cert.DNSNames, san) || cert.VerifyHostname(san) == nil
	})
}

func authority(name string) func(*api.Node) Identity {
	return func(*api.Node) Identity { return Identity{CommonName: name, SANs: []string{name}} }
}

func client(name string) func(*api.Node) Identity {
	return func(*api.Node) Identity { return Identity{CommonName: name, Usages: ClientUsage} }
}

func kubeletClient(node *api.Node) Identity {
	identity := Identity{CommonName: KubeletClientUser, Usages: ClientUsage}
	if node.Release.KubeletClientInAdminGroup {
		identity.Organizations = []string{AdminGroup}
	}
	return identity
}

func apiServer(node *api.Node) Identity {
	network := node.Cluster.Networking
	sans := []string{
		node.Registration.Name, "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + network.DNSDomain,
		network.APIServiceIP().String(), node.Local.AdvertiseAddress, node.ClusterEndpoint().Host,
	}
	return Identity{CommonName: "kube-apiserver", Usages: ServerUsage, SANs: append(sans, node.Cluster.APIServer.CertSANs...)}
}

func etcdServer(node *api.Node) Identity {
	return etcdMember(node, node.Cluster.Etcd.Local.ServerCertSANs)
}

func etcdPeer(node *api.Node) Identity { return etcdMember(node, node.Cluster.Etcd.Local.PeerCertSANs) }

func etcdMember(node *api.Node, extra []string) Identity {
	sans := []string{node.Registration.Name, "localhost", node.Local.AdvertiseAddress, "127.0.0.1", "::1"}
	return Identity{CommonName: node.Registration.Name, Usages: peerUsage, SANs: append(sans, extra...)}
}

// CanonicalSAN lower-cases a name, and gives an address its one spelling.
func CanonicalSAN(san string) string {
	if address, err := netip.ParseAddr(san); err == nil {
		return address.Unmap().String()
	}
	return strings.ToLower(san)
}

// canonicalSANs also drops repeats.
func canonicalSANs(sans []string) []string {
	return lo.Compact(lo.Uniq(lo.Map(sans, func(san string, _ int) string { return CanonicalSAN(san) })))
}
