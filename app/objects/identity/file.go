// Package identity turns the operator's inventory into certificates for kubelets: before the
// machine exists, or when its kubelet asks.
package identity

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"slipway/api"
	"slipway/api/load"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/pki"
)

// ServingFile holds an issued serving certificate and its key. One file is replaced in one step.
const ServingFile = kubelet.Dir + "/pki/kubelet-issued.pem"

const (
	extensionName = "slipway/identity"
	fileVersion   = 1
	reissue       = "write a new one with `slipway node issue`, and copy it unchanged"
)

// extension is what an identity file has beyond a kubeconfig. It lies in the user's entry.
type extension struct {
	Version    int    `json:"version"`
	ProviderID string `json:"providerID,omitempty"`
	// Serving is the serving certificate and its key, as PEM.
	Serving []byte `json:"serving-data"`
}

// File is an identity file: a kubeconfig for one kubelet, which also carries its serving certificate.
type File struct {
	Path, Name, ProviderID string
	Client, Serving        *x509.Certificate
	// ServingPEM is the content of ServingFile.
	ServingPEM []byte
}

// Load reads an identity file, and checks that its parts belong together. Dates are left to Current.
func Load(h *host.Host, path string) (*File, error) {
	if info, err := os.Stat(h.Path(path)); path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, report.WithFix(fmt.Errorf("identity file %s: it is not a regular file", path), "save it as one, with mode 0600")
	} else if err == nil && info.Mode().Perm()&0o077 != 0 {
		h.Log.Warnf("other users can read %s, and with it act as this node; delete it once the node has joined", path)
	}
	data, problems := load.Read(h.Path(path))
	if problems != nil {
		return nil, problems
	}
	file, err := parse(h, path, data)
	if err != nil {
		return nil, report.WithFix(fmt.Errorf("identity file %s: %w", path, err), reissue)
	}
	return file, nil
}

func parse(h *host.Host, path string, data []byte) (*File, error) {
	config, err := kubeconfig.Parse(path, data)
	if err != nil || len(data) > load.MaxSize {
		return nil, errors.New("it is cut short, or is another kind of file")
	}
	raw, found := config.User.Extensions[extensionName].(*runtime.Unknown)
	if !found {
		return nil, errors.New("it is a kubeconfig with no serving certificate")
	}
	var extra extension
	if err := json.Unmarshal(raw.Raw, &extra); extra.Version > fileVersion {
		return nil, fmt.Errorf("it has version %d, and this slipway reads only version %d", extra.Version, fileVersion)
	} else if err != nil || extra.Version != fileVersion {
		return nil, errors.New("it is damaged or cut short")
	}
	authorities, err := config.Authorities(h)
	if err != nil {
		return nil, errors.New("it has no CA certificate")
	}
	ca, file := &pki.Authority{File: pki.ClusterCA, Bundle: authorities}, &File{Path: path, ProviderID: extra.ProviderID, ServingPEM: extra.Serving}
	if file.Client, err = pair(ca, slices.Concat(config.User.ClientCertificateData, config.User.ClientKeyData)); err != nil {
		return nil, fmt.Errorf("its client certificate: %w", err)
	}
	if file.Serving, err = pair(ca, extra.Serving); err != nil {
		return nil, fmt.Errorf("its serving certificate: %w", err)
	}
	user := file.Client.Subject.CommonName
	if file.Name, found = strings.CutPrefix(user, kubeconfig.NodeUserPrefix); !found || file.Serving.Subject.CommonName != user {
		return nil, errors.New("its two certificates are not those of one node")
	}
	return file, nil
}

// pair returns the certificate in PEM text that also holds its key.
func pair(ca *pki.Authority, text []byte) (*x509.Certificate, error) {
	chain, err := pki.ParseCerts(text)
	if err != nil {
		return nil, err
	}
	key, err := pki.ParseKey(text)
	if err != nil {
		return nil, err
	}
	if !pki.KeyFits(key, chain[0]) {
		return nil, errors.New("the key is another certificate's")
	}
	return chain[0], ca.Issued(chain)
}

// Current reports, as an error, whether both certificates are valid at that time.
func (f *File) Current(now time.Time) error {
	for _, cert := range []*x509.Certificate{f.Client, f.Serving} {
		if now.After(cert.NotAfter) {
			return report.WithFix(fmt.Errorf("identity file %s: it expired at %s", f.Path, cert.NotAfter.Format(time.RFC3339)), reissue)
		}
		if now.Before(cert.NotBefore) {
			return report.WithFix(fmt.Errorf("identity file %s: it is not valid before %s", f.Path, cert.NotBefore.Format(time.RFC3339)),
				"set the clock of this machine, or of the one that issued the file")
		}
	}
	return nil
}

// KubeletFlags make a kubelet the node that the file describes. They are flags because those outlast
// a new config from the cluster.
func (f *File) KubeletFlags() api.Args {
	flags := api.Args{
		{Name: "tls-cert-file", Value: ServingFile},
		{Name: "tls-private-key-file", Value: ServingFile},
		// With serverTLSBootstrap as well, a kubelet would serve one certificate by name and another by address.
		{Name: "rotate-server-certificates", Value: "false"},
	}
	if f.ProviderID != "" {
		flags = append(flags, api.Arg{Name: "provider-id", Value: f.ProviderID})
	}
	return flags
}

// Issuer signs identities for one cluster.
type Issuer struct {
	Cluster  *api.ClusterConfiguration
	CA       *pki.Authority
	Endpoint api.Endpoint
	Reserved Reserved
	Validity time.Duration
}

// Issue returns the content of a worker's identity file.
func (i Issuer) Issue(entry api.InventoryEntry) ([]byte, error) {
	place := fmt.Sprintf("%s:%d: %s", entry.Origin.File, entry.Origin.Line, entry.Name)
	if len(entry.Addresses) == 0 {
		return nil, report.WithFix(fmt.Errorf("%s has no addresses", place), "list those on which the API server will call its kubelet")
	}
	endpoint := Reserved{}
	endpoint.Add("the control-plane endpoint", i.Endpoint.Host)
	for _, reserved := range []Reserved{endpoint, i.Reserved} {
		if err := reserved.Check(entry.Hosts()); err != nil {
			return nil, report.WithFix(fmt.Errorf("%s: %w", place, err), "correct the entry; a control-plane node joins with a token, and gets its certificate from `slipway node approve`")
		}
	}
	if i.CA.Key == nil {
		return nil, report.WithFix(fmt.Errorf("%s is absent, so nothing can be signed here", pki.Dir(i.Cluster.CertificatesDir).Key(pki.ClusterCA)),
			"run the command where the CA's key is")
	}
	subject := pki.Identity{CommonName: kubeconfig.NodeUserPrefix + entry.Name, Organizations: []string{kubeconfig.NodeGroup}, Usages: pki.ClientUsage}
	config, err := kubeconfig.Issue(i.Cluster, i.CA, i.Endpoint.URL(), subject, i.Validity)
	if err != nil {
		return nil, err
	}
	subject.Usages, subject.SANs = pki.ServerUsage, entry.Hosts()
	certPEM, keyPEM, err := i.CA.NewPair(subject, i.Cluster.KeyAlgorithm(), i.Validity)
	if err != nil {
		return nil, err
	}
	extra, err := json.Marshal(extension{Version: fileVersion, ProviderID: entry.ProviderID, Serving: append(certPEM, keyPEM...)})
	if err != nil {
		return nil, err
	}
	config.User.Extensions = map[string]runtime.Object{extensionName: &runtime.Unknown{Raw: extra, ContentType: runtime.ContentTypeJSON}}
	return config.Bytes(), nil
}

// Save writes a node's identity file. It replaces only an empty file, or an earlier identity of that node.
func Save(ctx context.Context, h *host.Host, path, name string, data []byte) error {
	if info, err := os.Stat(h.Path(path)); err == nil && info.Size() > 0 {
		if earlier, err := Load(h.Silently(), path); err != nil || earlier.Name != name {
			return report.WithFix(fmt.Errorf("%s exists, and is not an identity file of %s", path, name), "choose another path, or remove that one")
		}
	}
	return h.WriteFile(ctx, host.Secret(path, data))
}
