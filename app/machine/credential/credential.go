// Package credential lists, renews and requests the certificates of a node, in files and in kubeconfigs alike.
package credential

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// Credential is one certificate that a CA of the cluster has issued.
type Credential struct {
	// Name is what commands call it.
	Name    string
	Purpose string
	// Issuer is the file name of its CA.
	Issuer string
	// Path is the certificate or the kubeconfig. KeyPath is empty for a kubeconfig.
	Path, KeyPath string
}

// ControlPlane lists the credentials that nothing renews by itself, by name.
func ControlPlane(cluster *api.ClusterConfiguration) []Credential {
	dir := pki.Dir(cluster.CertificatesDir)
	var list []Credential
	for _, spec := range pki.Specs {
		if spec.Issuer != "" && spec.NeededBy(cluster) {
			list = append(list, Credential{Name: pki.Name(spec.File), Purpose: spec.Purpose, Issuer: spec.Issuer, Path: dir.Cert(spec.File), KeyPath: dir.Key(spec.File)})
		}
	}
	for _, spec := range kubeconfig.Specs {
		if spec.File != kubeconfig.Kubelet {
			list = append(list, Credential{Name: spec.File, Purpose: "the kubeconfig for " + spec.Purpose, Issuer: pki.ClusterCA, Path: kubeconfig.Path(spec.File)})
		}
	}
	slices.SortFunc(list, func(a, b Credential) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// KubeletClient is the certificate with which the kubelet calls the API. The kubelet rotates it.
var KubeletClient = Credential{Name: kubeconfig.Kubelet, Issuer: pki.ClusterCA, Path: kubeconfig.KubeletPath}

// Read returns the certificate, or nil if its file is absent.
func (c Credential) Read(h *host.Host) (*x509.Certificate, error) {
	if !h.Exists(c.Path) {
		return nil, nil
	}
	chain, err := c.chain(h)
	if err != nil {
		return nil, err
	}
	return chain[0], nil
}

func (c Credential) chain(h *host.Host) ([]*x509.Certificate, error) {
	if c.KeyPath != "" {
		return pki.ReadCerts(h, c.Path)
	}
	return kubeconfig.ClientCerts(h, c.Path)
}

// External reports whether the CA's key is kept elsewhere, so that nothing here can renew.
func External(h *host.Host, dir pki.Dir, issuer string) bool {
	_, err := h.ReadFile(dir.Key(issuer))
	return errors.Is(err, fs.ErrNotExist)
}
