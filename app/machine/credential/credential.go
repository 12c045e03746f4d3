// Package credential lists, renews and requests the certificates of a node, in files and in kubeconfigs alike.
package credential

import (
	"cmp"
	"crypto/x509"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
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

// kubeletServing returns the kubelet's serving certificate, unless it signs one for itself.
func kubeletServing(h *host.Host) (Credential, bool) {
	serving := Credential{Name: "kubelet-serving", Issuer: pki.ClusterCA}
	// Without these files the kubelet has neither setting.
	flags, _ := kubelet.ReadFlags(h)
	if config, err := kubelet.ReadConfig(h); err == nil {
		serving.Path = config.TLSCertFile
	}
	if rotated := kubelet.Dir + "/pki/kubelet-server-current.pem"; h.Exists(rotated) && flags.Get("rotate-server-certificates") != "false" {
		serving.Path = rotated
	} else {
		serving.Path = cmp.Or(flags.Get("tls-cert-file"), serving.Path)
	}
	serving.KeyPath = serving.Path
	return serving, serving.Path != ""
}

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

// Expiries lists a control-plane node's certificates, or on a worker the kubelet's, and then their CAs.
func Expiries(h *host.Host, cluster *api.ClusterConfiguration) (leaves, authorities []output.Expiry, err error) {
	dir, list := pki.Dir(cluster.CertificatesDir), ControlPlane(cluster)
	worker := h.Exists(KubeletClient.Path) && !slices.ContainsFunc(list, func(c Credential) bool { return c.Name != kubeconfig.Admin && h.Exists(c.Path) })
	if worker {
		list = []Credential{KubeletClient}
		if serving, has := kubeletServing(h); has {
			list = append(list, serving)
		}
	}

	for _, c := range list {
		cert, err := c.Read(h)
		if err != nil {
			return nil, nil, err
		}
		leaf := expiryOf(c.Name, cert, !worker && External(h, dir, c.Issuer))
		if cert != nil {
			leaf.CAName = pki.Name(c.Issuer)
		}
		leaves = append(leaves, leaf)
	}
	for _, issuer := range slices.Sorted(maps.Keys(lo.KeyBy(list, func(c Credential) string { return c.Issuer }))) {
		cert, err := Credential{Path: dir.Cert(issuer), KeyPath: dir.Key(issuer)}.Read(h)
		if err != nil {
			return nil, nil, err
		}
		authorities = append(authorities, expiryOf(pki.Name(issuer), cert, External(h, dir, issuer)))
	}
	return leaves, authorities, nil
}

func expiryOf(name string, cert *x509.Certificate, external bool) output.Expiry {
	if cert == nil {
		return output.Expiry{Name: name, Missing: true}
	}
	return output.Expiry{Name: name, Expires: metav1.NewTime(cert.NotAfter), Seconds: int64(time.Until(cert.NotAfter).Seconds()), External: external}
}
