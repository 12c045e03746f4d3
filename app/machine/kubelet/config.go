// Package kubelet renders the kubelet's files, and starts and watches its service.
package kubelet

import (
	_ "embed"
	"encoding/json"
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

// ownFields are the fields that slipway sets.
type ownFields struct {
	StaticPodPath            string          `json:"staticPodPath,omitempty"`
	ClusterDNS               []string        `json:"clusterDNS,omitempty"`
	ClusterDomain            string          `json:"clusterDomain,omitempty"`
	CgroupDriver             string          `json:"cgroupDriver,omitempty"`
	HealthzBindAddress       string          `json:"healthzBindAddress,omitempty"`
	RotateCertificates       bool            `json:"rotateCertificates,omitempty"`
	Authentication           *authentication `json:"authentication,omitempty"`
	ResolvConf               string          `json:"resolvConf,omitempty"`
	ContainerRuntimeEndpoint string          `json:"containerRuntimeEndpoint,omitempty"`
}

type authentication struct {
	X509 struct {
		ClientCAFile string `json:"clientCAFile"`
	} `json:"x509"`
}

// Shared returns the configuration of every kubelet in the cluster: the user's, with defaults.
func Shared(node *api.Node) (api.Document, error) {
	base, err := api.ParseDocument(skeleton)
	if err != nil {
		return nil, err
	}
	given, err := node.Kubelet.AsKubelet()
	if err != nil {
		return nil, err
	}
	// A kubelet that does not rotate its certificate drops out of the cluster after a year.
	defaults := ownFields{RotateCertificates: true}
	unless := func(given, value string) string {
		if given != "" {
			return ""
		}
		return value
	}
	defaults.StaticPodPath = unless(given.StaticPodPath, manifest.Dir)
	defaults.ClusterDomain = unless(given.ClusterDomain, node.Cluster.Networking.DNSDomain)
	defaults.CgroupDriver = unless(given.CgroupDriver, "systemd")
	defaults.HealthzBindAddress = unless(given.HealthzBindAddress, "127.0.0.1")
	if given.ClusterDNS == nil {
		defaults.ClusterDNS = []string{node.Cluster.Networking.DNSServiceIP().String()}
	}
	if given.Authentication.X509.ClientCAFile == "" {
		defaults.Authentication = &authentication{}
		defaults.Authentication.X509.ClientCAFile = pki.Dir(node.Cluster.CertificatesDir).Cert(pki.ClusterCA)
	}
	merged, err := base.With(node.Kubelet)
	if err != nil {
		return nil, fmt.Errorf("reading the %s: %w", api.KubeletKind, err)
	}
	return defaults.over(merged)
}

// Localize adds what belongs to this machine alone to a configuration that is already patched.
func Localize(doc api.Document, node *api.Node, usesResolved bool) (api.Document, error) {
	view, err := doc.AsKubelet()
	if err != nil {
		return nil, err
	}
	var local ownFields
	if node.Gate(release.NodeLocalCRISocket) {
		local.ContainerRuntimeEndpoint = node.Registration.CRISocket
	}
	// The stub in /etc/resolv.conf listens on loopback, which pods cannot reach.
	if usesResolved && view.ResolverConfig == nil {
		local.ResolvConf = ResolvedConf
	}
	return local.over(doc)
}

func (s ownFields) over(doc api.Document) (api.Document, error) {
	top, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	return doc.With(top)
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

func readView(h *host.Host, path string) (*kubeletapi.KubeletConfiguration, error) {
	data, err := h.ReadFile(path)
	if err != nil {
		return nil, err
	}
	doc, err := api.ParseDocument(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return doc.AsKubelet()
}
