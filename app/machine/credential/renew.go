package credential

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// Renewal says how a certificate is issued again.
type Renewal struct {
	// NewKey also replaces the key. Without it, the renewal is one atomic write.
	NewKey bool
	// OwnOnly leaves a certificate from another CA alone.
	OwnOnly bool
	// SANs replace the certificate's own, unless they are nil.
	SANs []string
}

// ErrNotOurs is in the chain of the error for a certificate that is somebody else's to renew.
var ErrNotOurs = errors.New("cannot renew")

// Renewed is the one way to issue a certificate again. It returns the files that give the same holder a new one.
func (c Credential) Renewed(h *host.Host, cluster *api.ClusterConfiguration, renewal Renewal) ([]host.File, error) {
	ca, caErr := pki.Dir(cluster.CertificatesDir).Authority(h, c.Issuer)
	chain, err := c.chain(h)
	switch err = cmp.Or(caErr, err); {
	case err != nil:
		return nil, err
	case ca.Key == nil:
		return nil, fmt.Errorf("%w %s: its CA is external; have that sign what `slipway certs generate-csr` writes", ErrNotOurs, c.Path)
	case time.Now().After(ca.Bundle[0].NotAfter):
		return nil, report.WithFix(fmt.Errorf("the CA %s expired on %s, so nothing that it signs is valid", ca.File, ca.Bundle[0].NotAfter.Format(time.DateOnly)),
			"replace the CA's certificate first; see docs/certificates.md")
	case renewal.OwnOnly && ca.Issued(chain[:1]) != nil:
		return nil, fmt.Errorf("%w %s, which is from another CA than the one in %s", ErrNotOurs, c.Path, cluster.CertificatesDir)
	}
	identity := pki.IdentityOf(chain[0])
	if renewal.SANs != nil {
		identity.SANs = renewal.SANs
	}
	issue := func(keyPEM []byte) (_, _ []byte, err error) {
		key, err := pki.ParseKey(keyPEM)
		if renewal.NewKey {
			key, keyPEM, err = pki.NewKey(cluster.KeyAlgorithm())
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the key of %s: %w", c.Path, err)
		}
		cert, err := ca.Sign(identity, key, cluster.CertificateValidityPeriod.Duration)
		if err != nil {
			return nil, nil, err
		}
		pki.WarnIfOutlivesCA(h, c.Path, cert, ca)
		return pki.EncodeCerts(cert), keyPEM, nil
	}
	if c.KeyPath != "" {
		return renewPair(h, c.Path, c.KeyPath, issue)
	}
	return c.renewKubeconfig(h, ca, issue)
}

type issuer func(oldKey []byte) (certPEM, keyPEM []byte, err error)

func renewPair(h *host.Host, certPath, keyPath string, issue issuer) ([]host.File, error) {
	// A key that cannot be read is reported by issue, if it is needed.
	oldKey, _ := h.ReadFile(keyPath)
	cert, key, err := issue(oldKey)
	if err != nil {
		return nil, err
	}
	if certPath == keyPath {
		parsed, err := pki.ParseKey(key)
		if err == nil {
			key, err = pki.EncodeKey(parsed)
		}
		return []host.File{{Path: certPath, Data: append(cert, key...), Mode: host.Private, Opaque: true}}, err
	}
	return []host.File{host.Secret(keyPath, key), {Path: certPath, Data: cert, Mode: h.Mode(certPath), Opaque: true}}, nil
}

func (c Credential) renewKubeconfig(h *host.Host, ca *pki.Authority, issue issuer) ([]host.File, error) {
	file, err := kubeconfig.Load(h, c.Path)
	if err != nil {
		return nil, err
	}
	user := file.User
	if len(user.ClientCertificateData) == 0 {
		return renewPair(h, user.ClientCertificate, user.ClientKey, issue)
	}
	if user.ClientCertificateData, user.ClientKeyData, err = issue(user.ClientKeyData); err != nil {
		return nil, err
	}
	// After the CA has been replaced, renewal is how the kubeconfigs learn of it.
	if trusted, err := pki.ParseCerts(file.Cluster.CertificateAuthorityData); err == nil && ca.Issued(ca.Bundle) == nil && !slices.ContainsFunc(trusted, ca.Bundle[0].Equal) {
		file.Cluster.CertificateAuthorityData = pki.EncodeCerts(ca.Bundle...)
	}
	return []host.File{host.Secret(c.Path, file.Bytes())}, nil
}
