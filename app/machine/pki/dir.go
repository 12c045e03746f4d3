package pki

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Dir is a certificates directory.
type Dir string

// Cert is the path of a certificate.
func (d Dir) Cert(file string) string { return filepath.Join(string(d), file+".crt") }

// Key is the path of a private key.
func (d Dir) Key(file string) string { return filepath.Join(string(d), file+".key") }

// PublicKey is the path of a bare public key.
func (d Dir) PublicKey(file string) string { return filepath.Join(string(d), file+".pub") }

// Files lists every path that init could write here, each certificate before its key.
func (d Dir) Files() []string {
	files := []string{d.PublicKey(ServiceAccount), d.Key(ServiceAccount)}
	for _, spec := range slices.Backward(Specs) {
		files = append(files, d.Cert(spec.File), d.Key(spec.File))
	}
	return files
}

// Authority loads a certificate authority. A certificate with no key is an external one.
func (d Dir) Authority(h *host.Host, file string) (*Authority, error) {
	bundle, err := ReadCerts(h, d.Cert(file))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, report.WithFix(err, "copy the cluster's CA there; for a new cluster, run `slipway init phase certs %s`", Name(file))
	}
	if err != nil {
		return nil, err
	}
	if !bundle[0].IsCA {
		return nil, fmt.Errorf("%s is not the certificate of an authority", d.Cert(file))
	}
	key, err := ReadKey(h, d.Key(file))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &Authority{File: file, Bundle: bundle}, nil
	case err != nil:
		return nil, err
	case !KeyFits(key, bundle[0]):
		return nil, report.WithFix(fmt.Errorf("%s is not the key of %s", d.Key(file), d.Cert(file)),
			"put the matching pair in place; in a bundle, the signing certificate comes first")
	}
	return &Authority{File: file, Bundle: bundle, Key: key}, nil
}

// ReadCerts loads a certificate file.
func ReadCerts(h *host.Host, path string) ([]*x509.Certificate, error) {
	data, err := h.ReadFile(path)
	if err != nil {
		return nil, err
	}
	certs, err := ParseCerts(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certs, nil
}

// ReadKey loads a private key file.
func ReadKey(h *host.Host, path string) (crypto.Signer, error) {
	data, err := h.ReadFile(path)
	if err != nil {
		return nil, err
	}
	key, err := ParseKey(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key, nil
}

// ClientTLS returns the settings for a mutually authenticated connection.
func ClientTLS(h *host.Host, caPath, certPath, keyPath string) (*tls.Config, error) {
	authorities, err := ReadCerts(h, caPath)
	if err != nil {
		return nil, err
	}
	chain, err := ReadCerts(h, certPath)
	if err != nil {
		return nil, err
	}
	key, err := ReadKey(h, keyPath)
	if err != nil {
		return nil, err
	}
	return clientTLS(authorities, chain, key), nil
}

// EtcdClientTLS is for slipway's own calls to etcd. If the certificate on disk has expired or is unusable, it signs
// one that is never written: a check of the quorum must not fail for want of it.
func (d Dir) EtcdClientTLS(h *host.Host) (*tls.Config, error) {
	stored, storedErr := ClientTLS(h, d.Cert(EtcdCA), d.Cert(EtcdHealth), d.Key(EtcdHealth))
	if storedErr == nil && time.Now().Before(stored.Certificates[0].Leaf.NotAfter) {
		return stored, nil
	}
	ca, err := d.Authority(h, EtcdCA)
	if err != nil || ca.Key == nil {
		return stored, storedErr
	}
	key, err := NewKey(api.ECDSAP256)
	if err != nil {
		return nil, err
	}
	cert, err := ca.Sign(Identity{CommonName: etcdHealthUser, Usages: ClientUsage}, key, 24*time.Hour)
	if err != nil {
		return nil, err
	}
	return clientTLS(ca.Bundle, []*x509.Certificate{cert}, key), nil
}

func clientTLS(authorities, chain []*x509.Certificate, key crypto.Signer) *tls.Config {
	pair := tls.Certificate{PrivateKey: key, Leaf: chain[0]}
	for _, cert := range chain {
		pair.Certificate = append(pair.Certificate, cert.Raw)
	}
	return &tls.Config{RootCAs: Pool(authorities), Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
}

// Pool returns a pool of the certificates.
func Pool(certs []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// WriteCert stores a certificate.
func WriteCert(ctx context.Context, h *host.Host, path string, certs ...*x509.Certificate) error {
	return h.WriteFile(ctx, host.File{Path: path, Data: EncodeCerts(certs...), Mode: host.Public, Opaque: true})
}

func writeKey(ctx context.Context, h *host.Host, path string, key crypto.Signer) error {
	data, err := EncodeKey(key)
	if err != nil {
		return err
	}
	return h.WriteFile(ctx, host.File{Path: path, Data: data, Mode: host.Private, Opaque: true})
}

// EnsureKey returns the key at path, making one if there is none. A key that a killed run
// left without its certificate is thereby used, not replaced.
func EnsureKey(ctx context.Context, h *host.Host, path string, algorithm api.KeyAlgorithm) (crypto.Signer, error) {
	key, err := ReadKey(h, path)
	if !errors.Is(err, fs.ErrNotExist) {
		return key, err
	}
	if key, err = NewKey(algorithm); err != nil {
		return nil, err
	}
	return key, writeKey(ctx, h, path, key)
}
