package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"k8s.io/client-go/util/keyutil"

	"slipway/api"
)

// NewKey generates a private key.
func NewKey(algorithm api.KeyAlgorithm) (crypto.Signer, error) {
	switch algorithm {
	case api.RSA2048:
		return rsa.GenerateKey(rand.Reader, 2048)
	case api.RSA3072:
		return rsa.GenerateKey(rand.Reader, 3072)
	case api.RSA4096:
		return rsa.GenerateKey(rand.Reader, 4096)
	case api.ECDSAP256:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case api.ECDSAP384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	}
	return nil, fmt.Errorf("unknown key algorithm %q", algorithm)
}

// NewKeyPEM is NewKey, as PEM.
func NewKeyPEM(algorithm api.KeyAlgorithm) ([]byte, error) {
	key, err := NewKey(algorithm)
	if err != nil {
		return nil, err
	}
	return EncodeKey(key)
}

// AlgorithmOf names the algorithm of a certificate's key, or returns "" for one that NewKey cannot make.
func AlgorithmOf(cert *x509.Certificate) api.KeyAlgorithm {
	switch key := cert.PublicKey.(type) {
	case *rsa.PublicKey:
		return map[int]api.KeyAlgorithm{2048: api.RSA2048, 3072: api.RSA3072, 4096: api.RSA4096}[key.N.BitLen()]
	case *ecdsa.PublicKey:
		return map[elliptic.Curve]api.KeyAlgorithm{elliptic.P256(): api.ECDSAP256, elliptic.P384(): api.ECDSAP384}[key.Curve]
	}
	return ""
}

// ParseKey reads the first private key in PEM text. Its errors never quote the text.
func ParseKey(data []byte) (crypto.Signer, error) {
	key, err := keyutil.ParsePrivateKeyPEM(data)
	if signer, isSigner := key.(crypto.Signer); err == nil && isSigner {
		return signer, nil
	}
	return nil, errors.New("it holds no unencrypted RSA or ECDSA private key in PEM form")
}

// EncodeKey writes a private key as PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) { return keyutil.MarshalPrivateKeyToPEM(key) }

func encodePublicKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	return pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der}), err
}

// KeyFits reports whether key is the private half of the certificate's key.
func KeyFits(key crypto.Signer, cert *x509.Certificate) bool {
	public, canCompare := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return canCompare && public.Equal(cert.PublicKey)
}
