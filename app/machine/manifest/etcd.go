package manifest

import (
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/machine/pki"
)

// EtcdURLsAnnotation tells joining nodes where a member serves clients.
const EtcdURLsAnnotation = "kubeadm.kubernetes.io/etcd.advertise-client-urls"

// The default ports of etcd.
const (
	EtcdClientPort  = 2379
	EtcdPeerPort    = 2380
	EtcdMetricsPort = 2381
)

func etcd(node *api.Node, facts Facts) blueprint {
	local, certs := node.Cluster.Etcd.Local, pki.Dir(node.Cluster.CertificatesDir)
	address := node.Local.AdvertiseAddress
	loopback := api.Loopback(address)
	clientURL := api.Endpoint{Host: address, Port: EtcdClientPort}.URL()
	peerURL := api.Endpoint{Host: address, Port: EtcdPeerPort}.URL()
	metricsURL := "http://" + api.Endpoint{Host: loopback, Port: EtcdMetricsPort}.String()
	// The initial cluster must agree with a name or peer URL that the user has changed.
	self := cmp.Or(local.ExtraArgs.Get("name"), node.Registration.Name) + "=" + cmp.Or(local.ExtraArgs.Get("initial-advertise-peer-urls"), peerURL)

	values := map[string]string{
		"name":                        node.Registration.Name,
		"data-dir":                    local.DataDir,
		"advertise-client-urls":       clientURL,
		"listen-client-urls":          api.Endpoint{Host: loopback, Port: EtcdClientPort}.URL() + "," + clientURL,
		"initial-advertise-peer-urls": peerURL,
		"listen-peer-urls":            peerURL,
		"listen-metrics-urls":         metricsURL,
		"initial-cluster":             cmp.Or(facts.EtcdPeers, self),
		"cert-file":                   certs.Cert("etcd/server"),
		"key-file":                    certs.Key("etcd/server"),
		"trusted-ca-file":             certs.Cert(pki.EtcdCA),
		"client-cert-auth":            "true",
		"peer-cert-file":              certs.Cert("etcd/peer"),
		"peer-key-file":               certs.Key("etcd/peer"),
		"peer-trusted-ca-file":        certs.Cert(pki.EtcdCA),
		"peer-client-cert-auth":       "true",
		"snapshot-count":              "10000",
	}
	if facts.EtcdPeers != "" {
		values["initial-cluster-state"] = "existing"
	}
	if EtcdVersion(node).HasFeatureGates() {
		values["feature-gates"] = "InitialCorruptCheck=true"
		values["watch-progress-notify-interval"] = "5s"
	} else {
		values["experimental-initial-corrupt-check"] = "true"
		values["experimental-watch-progress-notify-interval"] = "5s"
	}
	defaults := flags(values)
	// A user's flag in its older spelling overrides the default too.
	for _, arg := range local.ExtraArgs {
		if successor, clashes := EtcdVersion(node).Clash(arg.Name, defaults.Lookup); clashes {
			defaults = defaults.Without(successor)
		}
	}
	requests := cpu("100m")
	requests[corev1.ResourceMemory] = resource.MustParse("100Mi")
	return blueprint{
		image:       node.EtcdImage(),
		annotations: map[string]string{EtcdURLsAnnotation: announcedURL(local.ExtraArgs.Get("advertise-client-urls"), clientURL)},
		args:        defaults,
		mounts:      []api.HostPathMount{directory("etcd-data", local.DataDir, false), directory("etcd-certs", filepath.Join(string(certs), "etcd"), false)},
		extra:       api.Component{ExtraArgs: local.ExtraArgs, ExtraEnvs: local.ExtraEnvs},
		requests:    requests,
		probes:      etcdProbes(cmp.Or(local.ExtraArgs.Get("listen-metrics-urls"), metricsURL), loopback),
	}
}

// announcedURL is one URL, which is all that kubeadm reads: the usual one, unless the member has moved to another port.
func announcedURL(advertised, usual string) string {
	first, _, _ := strings.Cut(advertised, ",")
	if first == "" || strings.Contains(advertised, ":"+strconv.Itoa(EtcdClientPort)) {
		return usual
	}
	return first
}

// EtcdVersion is the version of the node's etcd image, or the release's if a custom tag names none.
func EtcdVersion(node *api.Node) release.EtcdVersion {
	version, err := release.ParseEtcd(api.ImageTag(node.EtcdImage()))
	if err != nil {
		// Every tag in the table parses.
		version, _ = release.ParseEtcd(node.Release.Tags.Etcd)
	}
	return version
}

// etcdProbes follow the first metrics listener. A wildcard there is probed on its family's loopback.
func etcdProbes(metricsURLs, loopback string) probes {
	health := probes{host: loopback, port: EtcdMetricsPort, scheme: corev1.URISchemeHTTP, liveness: "/livez", readiness: "/readyz", startup: "/readyz"}
	first, _, _ := strings.Cut(metricsURLs, ",")
	listener, err := url.Parse(strings.TrimSpace(first))
	if err != nil {
		return health
	}
	health.host = cmp.Or(listener.Hostname(), loopback)
	if address, err := netip.ParseAddr(health.host); err == nil && address.IsUnspecified() {
		health.host = api.Loopback(health.host)
	}
	if port, err := strconv.ParseUint(listener.Port(), 10, 16); err == nil {
		health.port = int32(port)
	}
	if listener.Scheme == "https" {
		health.scheme = corev1.URISchemeHTTPS
	}
	return health
}
