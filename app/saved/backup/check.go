package backup

import (
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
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

// Warn says what a sound backup still cannot do.
func (b *Backup) Warn(log *report.Log) {
	if b.Etcd == nil {
		log.Warnf("etcd is external, so the backup holds this node's files and none of the cluster's objects; back etcd up with its own tools")
	}
	if err := b.CheckKeys(); err != nil {
		log.Warnf("%v", err)
	}
	if expired := b.Expired(time.Now()); expired != nil {
		log.Warnf("certificates in the backup have expired: %s; a restore renews those whose CA is valid and has its key there", strings.Join(expired, ", "))
	}
}

// Complete checks for what no restore can do without.
func (b *Backup) Complete() error {
	certs := pki.Dir(b.Cluster.CertificatesDir)
	needed := []string{
		manifest.Path(release.APIServer), kubeconfig.KubeletPath, kubelet.ConfigFile, certs.Cert(pki.ClusterCA),
	}
	if b.Etcd != nil {
		needed = append(needed, manifest.Path(release.Etcd), certs.Cert(pki.EtcdCA))
	}
	if path, found := lo.Find(needed, func(path string) bool { return b.File(path) == nil }); found {
		return fmt.Errorf("a control plane cannot be restored without %s, which is missing", path)
	}
	return nil
}
