package credential

import (
	"crypto"
	"fmt"
	"slices"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// Renewal says how a certificate is issued again.
type Renewal struct {
	CA       *pki.Authority
	Validity time.Duration
	// NewKey is the algorithm of a new key. If it is empty the key stays, and the renewal is one atomic write.
	NewKey api.KeyAlgorithm
	// SANs replace the certificate's own, unless they are nil.
	SANs []string
}

// Renewed returns the files that give the credential a new certificate for the same holder.
func (c Credential) Renewed(h *host.Host, renewal Renewal) ([]host.File, error) {
	chain, err := c.chain(h)
	if err != nil {
		return nil, err
	}
	identity := pki.IdentityOf(chain[0])
	if renewal.SANs != nil {
		identity.SANs = renewal.SANs
	}
	issue := func(oldKey []byte) (certPEM, keyPEM []byte, err error) {
		var key crypto.Signer
		if key, err = pki.ParseKey(oldKey); renewal.NewKey != "" {
			key, err = pki.NewKey(renewal.NewKey)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the key of %s: %w", c.Path, err)
		}
		cert, err := renewal.CA.Sign(identity, key, renewal.Validity)
		if err != nil {
			return nil, nil, err
		}
		pki.WarnIfOutlivesCA(h, c.Path, cert, renewal.CA)
		if keyPEM = oldKey; renewal.NewKey != "" {
			keyPEM, err = pki.EncodeKey(key)
		}
		return pki.EncodeCerts(cert), keyPEM, err
	}
	if c.KeyPath != "" {
		return renewPair(h, c.Path, c.KeyPath, issue)
	}
	return c.renewKubeconfig(h, renewal.CA, issue)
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
	return []host.File{
		{Path: keyPath, Data: key, Mode: host.Private, Opaque: true},
		{Path: certPath, Data: cert, Mode: h.Mode(certPath), Opaque: true},
	}, nil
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
	data, err := file.Bytes()
	return []host.File{{Path: c.Path, Data: data, Mode: host.Private, Opaque: true}}, err
}
