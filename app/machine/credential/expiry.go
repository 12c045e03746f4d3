package credential

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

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
