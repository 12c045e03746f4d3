package backup

import (
	"crypto/tls"
	"fmt"
	"time"

	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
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

// CheckKeys fails if a certificate lies beside a key that is not its own, with which a restored component would not start.
func (b *Backup) CheckKeys() error {
	dir := pki.Dir(b.Cluster.CertificatesDir)
	for _, spec := range pki.Specs {
		certFile, keyFile := b.File(dir.Cert(spec.File)), b.File(dir.Key(spec.File))
		if certFile == nil || keyFile == nil {
			continue
		}
		if _, err := tls.X509KeyPair(certFile.Data, keyFile.Data); err != nil {
			return report.WithFix(fmt.Errorf("the backup's %s and %s are not a pair: %w", certFile.Path, keyFile.Path, err),
				"on the node, put the right pair in place (`slipway certs renew` does so for all but a CA), and make a new backup")
		}
	}
	return nil
}
