// Package kubelet renders the kubelet's files, and starts and watches its service.
package kubelet

import (
	_ "embed"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	kubeletapi "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

// The kubelet's directory and files.
const (
	Dir          = "/var/lib/kubelet"
	ConfigFile   = Dir + "/config.yaml"
	InstanceFile = Dir + "/instance-config.yaml"
	FlagsFile    = Dir + "/kubeadm-flags.env"
	// RecordFile is slipway's own: what the node was made from, besides the cluster's config.
	RecordFile = Dir + "/slipway-node.json"
	// ClientCert is where the kubelet keeps the certificate that it rotates, together with its key.
	ClientCert = Dir + "/pki/kubelet-client-current.pem"
)

// ResolvedConf lists the name servers behind systemd-resolved.
const ResolvedConf = "/run/systemd/resolve/resolv.conf"

// skeleton spells out zero values as kubeadm does, because scripts edit those lines.
//
//go:embed skeleton.yaml
var skeleton []byte

// Shared returns the configuration of every kubelet in the cluster: the user's, with defaults.
func Shared(node *api.Node) api.Document {
	// Both are JSON objects.
	doc, _ := api.ParseDocument(skeleton)
	doc, _ = doc.With(node.Kubelet)
	if doc.Fields()["clusterDNS"] == "" {
		doc = api.Set(doc, "clusterDNS", []string{node.Cluster.Networking.DNSServiceIP().String()})
	}
	// A kubelet that does not rotate its certificate drops out of the cluster after a year.
	return api.Set(doc, "rotateCertificates", true).
		Default("staticPodPath", manifest.Dir).
		Default("clusterDomain", node.Cluster.Networking.DNSDomain).
		Default("cgroupDriver", "systemd").
		Default("healthzBindAddress", "127.0.0.1").
		Default("authentication.x509.clientCAFile", pki.Dir(node.Cluster.CertificatesDir).Cert(pki.ClusterCA))
}

// Localize adds what belongs to this machine alone to a configuration that is already patched.
func Localize(doc api.Document, node *api.Node, usesResolved bool) api.Document {
	if node.Gate(release.NodeLocalCRISocket) && node.Registration.CRISocket != "" {
		doc = api.Set(doc, "containerRuntimeEndpoint", node.Registration.CRISocket)
	}
	// The stub in /etc/resolv.conf listens on loopback, which pods cannot reach.
	if usesResolved && doc.Fields()["resolvConf"] == "" {
		doc = api.Set(doc, "resolvConf", ResolvedConf)
	}
	return doc
}

// SameConfig reports whether two config files differ only in layout and spelling, such as 2m0s for 120s.
// If either has a field that this build does not know, spelling counts.
func SameConfig(a, b []byte) bool {
	var viewA, viewB kubeletapi.KubeletConfiguration
	if yaml.UnmarshalStrict(a, &viewA) == nil && yaml.UnmarshalStrict(b, &viewB) == nil && equality.Semantic.DeepEqual(viewA, viewB) {
		return true
	}
	docA, errA := api.ParseDocument(a)
	docB, errB := api.ParseDocument(b)
	return errA == nil && errB == nil && equality.Semantic.DeepEqual(docA.Fields(), docB.Fields())
}

// ReadConfig returns the meaning of the config file on disk.
func ReadConfig(h *host.Host) (*kubeletapi.KubeletConfiguration, error) {
	return readView(h, ConfigFile)
}

// Socket returns the CRI socket that this node's files name, or "".
func Socket(h *host.Host) string {
	if args, err := ReadFlags(h); err == nil && args.Has(SocketFlag) {
		return args.Get(SocketFlag)
	}
	for _, path := range []string{InstanceFile, ConfigFile} {
		if view, err := readView(h, path); err == nil && view.ContainerRuntimeEndpoint != "" {
			return view.ContainerRuntimeEndpoint
		}
	}
	return ""
}

// readView lays the files over each other, in order.
func readView(h *host.Host, paths ...string) (*kubeletapi.KubeletConfiguration, error) {
	var merged api.Document
	for _, path := range paths {
		data, err := h.ReadFile(path)
		if err != nil {
			return nil, err
		}
		doc, err := api.ParseDocument(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		// Both are JSON objects.
		merged, _ = merged.With(doc)
	}
	return merged.AsKubelet()
}
