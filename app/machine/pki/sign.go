package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/samber/lo"
	certutil "k8s.io/client-go/util/cert"

	"slipway/api"
	"slipway/app/base/report"
)

// backdate lets a machine whose clock is a little behind accept a new certificate.
const backdate = 5 * time.Minute

// Authority is a certificate authority.
type Authority struct {
	// File names it, as in Spec.
	File string
	// Bundle is the whole certificate file. Its first certificate is the one that signs.
	Bundle []*x509.Certificate
	// Key is nil for an external authority.
	Key crypto.Signer
}

// Sign issues a certificate for key.
func (a *Authority) Sign(identity Identity, key crypto.Signer, validity time.Duration) (*x509.Certificate, error) {
	if a.Key == nil {
		return nil, report.WithFix(fmt.Errorf("cannot sign a certificate for %s: %s.key is absent, so the CA is external", identity.CommonName, a.File),
			"put the key in place, or have your CA sign the requests that `slipway certs generate-csr` writes")
	}
	return sign(template(identity, validity), a.Bundle[0], key, a.Key)
}

// NewPair issues a certificate for a new key, and returns both as PEM.
func (a *Authority) NewPair(identity Identity, algorithm api.KeyAlgorithm, validity time.Duration) (certPEM, keyPEM []byte, err error) {
	key, keyPEM, err := NewKey(algorithm)
	if err != nil {
		return nil, nil, err
	}
	cert, err := a.Sign(identity, key, validity)
	if err != nil {
		return nil, nil, err
	}
	return EncodeCerts(cert), keyPEM, nil
}

// Issued reports, as an error, whether chain[0] was signed by this authority, directly or through
// the rest of the chain. Dates are not looked at.
func (a *Authority) Issued(chain []*x509.Certificate) error {
	var err error
	for i, cert := range chain {
		for _, ca := range a.Bundle {
			if err = cert.CheckSignatureFrom(ca); err == nil {
				return nil
			}
		}
		if i+1 == len(chain) || cert.CheckSignatureFrom(chain[i+1]) != nil {
			break
		}
	}
	return fmt.Errorf("not signed by CA certificate %s: %w", a.File, err)
}

func selfSign(identity Identity, key crypto.Signer, validity time.Duration) (*x509.Certificate, error) {
	cert := template(identity, validity)
	cert.IsCA = true
	cert.KeyUsage |= x509.KeyUsageCertSign
	return sign(cert, cert, key, key)
}

func sign(cert, issuer *x509.Certificate, key, issuerKey crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, cert, issuer, key.Public(), issuerKey)
	if err != nil {
		return nil, fmt.Errorf("signing a certificate for %s: %w", cert.Subject.CommonName, err)
	}
	return x509.ParseCertificate(der)
}

func template(identity Identity, validity time.Duration) *x509.Certificate {
	now := time.Now()
	cert := &x509.Certificate{
		Subject:               pkix.Name{CommonName: identity.CommonName, Organization: identity.Organizations},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(validity),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment,
		ExtKeyUsage:           identity.Usages,
		BasicConstraintsValid: true,
	}
	for _, san := range canonicalSANs(identity.SANs) {
		if ip := net.ParseIP(san); ip != nil {
			cert.IPAddresses = append(cert.IPAddresses, ip)
		} else {
			cert.DNSNames = append(cert.DNSNames, san)
		}
	}
	slices.Sort(cert.DNSNames)
	return cert
}

// Request returns a PEM signing request, for an external authority.
func Request(identity Identity, key crypto.Signer) ([]byte, error) {
	cert := template(identity, 0)
	return certutil.MakeCSR(key, &cert.Subject, cert.DNSNames, cert.IPAddresses)
}

// ParseCerts reads every certificate in PEM text; there is at least one.
func ParseCerts(data []byte) ([]*x509.Certificate, error) {
	certs, err := certutil.ParseCertsPEM(data)
	if err != nil {
		return nil, errors.New("it holds no certificate in PEM form")
	}
	return certs, nil
}

// EncodeCerts writes certificates as PEM.
func EncodeCerts(certs ...*x509.Certificate) []byte {
	// Only the buffer could fail, and it does not.
	text, _ := certutil.EncodeCertificates(certs...)
	return text
}

// Pin is the hash by which a joining node recognises an authority.
func Pin(cert *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo))
}

// Pins returns the Pin of each certificate.
func Pins(certs []*x509.Certificate) []string {
	return lo.Map(certs, func(cert *x509.Certificate, _ int) string { return Pin(cert) })
}

// ShareAuthority reports whether two bundles have a key in common.
func ShareAuthority(a, b []*x509.Certificate) bool { return lo.Some(Pins(a), Pins(b)) }
