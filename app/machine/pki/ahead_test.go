package pki

import (
	"testing"

	"slipway/api"
)

func TestAKeyThatWasMadeAheadIsGivenOutOnce(t *testing.T) {
	MakeAhead(api.RSA2048, 2)
	MakeAhead(api.ECDSAP256, 2)
	seen := map[string]bool{}
	for _, algorithm := range []api.KeyAlgorithm{api.ECDSAP256, api.RSA2048, api.RSA2048, api.RSA2048} {
		key, text, err := NewKey(algorithm)
		if err != nil || seen[string(text)] {
			t.Fatalf("%s: %v; given before: %t", algorithm, err, seen[string(text)])
		}
		seen[string(text)] = true
		cert, err := selfSign(Identity{CommonName: "ca"}, key, api.DefaultCertValidity)
		if err != nil || AlgorithmOf(cert) != algorithm {
			t.Errorf("%s: got another sort of key (%v)", algorithm, err)
		}
	}
	if left := len(ahead[api.RSA2048]); left != 0 {
		t.Errorf("%d keys were not used", left)
	}
}
