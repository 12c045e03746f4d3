package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/client-go/util/keyutil"

	"slipway/api"
)

var (
	rsaBits = map[api.KeyAlgorithm]int{api.RSA2048: 2048, api.RSA3072: 3072, api.RSA4096: 4096}
	curves  = map[api.KeyAlgorithm]elliptic.Curve{api.ECDSAP256: elliptic.P256(), api.ECDSAP384: elliptic.P384()}
)

// NewKey generates a private key, and also returns it as PEM.
func NewKey(algorithm api.KeyAlgorithm) (key crypto.Signer, keyPEM []byte, err error) {
	if key, err = nextKey(algorithm); err == nil {
		keyPEM, err = EncodeKey(key)
	}
	return key, keyPEM, err
}

func generate(algorithm api.KeyAlgorithm) (crypto.Signer, error) {
	if bits := rsaBits[algorithm]; bits > 0 {
		return rsa.GenerateKey(rand.Reader, bits)
	} else if curve := curves[algorithm]; curve != nil {
		return ecdsa.GenerateKey(curve, rand.Reader)
	}
	return nil, fmt.Errorf("unknown key algorithm %q", algorithm)
}

// AlgorithmOf names the algorithm of a certificate's key, or returns "" for one that NewKey cannot make.
func AlgorithmOf(cert *x509.Certificate) api.KeyAlgorithm {
	switch key := cert.PublicKey.(type) {
	case *rsa.PublicKey:
		return lo.Invert(rsaBits)[key.N.BitLen()]
	case *ecdsa.PublicKey:
		return lo.Invert(curves)[key.Curve]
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

// KeyFits reports whether key is the private half of the certificate's key.
func KeyFits(key crypto.Signer, cert *x509.Certificate) bool {
	public, canCompare := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return canCompare && public.Equal(cert.PublicKey)
}
