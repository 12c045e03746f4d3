package backup

import (
	"time"

	"slipway/app/kubeconfig"
	"slipway/app/pki"
)

// Expired lists the control plane's certificates and kubeconfigs that are no longer valid at that time.
func (b *Backup) Expired(now time.Time) (paths []string) {
	check := func(path string, certPEM []byte) {
		if chain, err := pki.ParseCerts(certPEM); err == nil && now.After(chain[0].NotAfter) {
			paths = append(paths, path)
		}
	}
	for _, spec := range pki.Specs {
		if file := b.File(pki.Dir(b.Cluster.CertificatesDir).Cert(spec.File)); file != nil {
			check(file.Path, file.Data)
		}
	}
	for _, spec := range kubeconfig.Specs {
		if file := b.File(kubeconfig.Path(spec.File)); file != nil {
			if parsed, err := kubeconfig.Parse(file.Path, file.Data); err == nil {
				check(file.Path, parsed.User.ClientCertificateData)
			}
		}
	}
	return paths
}
