package identity

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

func testIssuer(t *testing.T) Issuer {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	ca := must(certutil.NewSelfSignedCACert(certutil.Config{CommonName: "kubernetes"}, key))
	return Issuer{
		Cluster:  &api.ClusterConfiguration{ClusterName: "kubernetes", EncryptionAlgorithm: api.ECDSAP256},
		CA:       &pki.Authority{File: pki.ClusterCA, Bundle: []*x509.Certificate{ca}, Key: key},
		Endpoint: api.Endpoint{Host: "api.example.com", Port: 6443}, Reserved: testReserved(), Validity: time.Hour,
	}
}

func TestIssuedFile(t *testing.T) {
	h, issuer, entry := host.New(t.TempDir(), report.Discard()), testIssuer(t), soundScene().entry
	for range 2 {
		if err := Save(t.Context(), h, "/identity", entry.Name, must(issuer.Issue(entry))); err != nil {
			t.Fatal(err)
		}
	}
	if mode := must(os.Stat(h.Path("/identity"))).Mode(); mode != 0o600 {
		t.Errorf("the mode is %v", mode)
	}
	file := must(Load(h, "/identity"))
	if file.Name != "worker-1" || file.KubeletFlags().Get("provider-id") != "cloud://1" {
		t.Errorf("got the name %s and the flags %v", file.Name, file.KubeletFlags())
	}
	for _, name := range entry.Hosts() {
		if _, err := file.Serving.Verify(x509.VerifyOptions{DNSName: name, Roots: pki.Pool(issuer.CA.Bundle)}); err != nil {
			t.Error(err)
		}
	}
	serving, client := pki.IdentityOf(file.Serving), pki.IdentityOf(file.Client)
	if !slices.Equal(serving.Usages, pki.ServerUsage) || len(serving.SANs) != 4 || !slices.Equal(client.Usages, pki.ClientUsage) || len(client.SANs) != 0 {
		t.Errorf("a certificate is good for too much: %+v, %+v", serving, client)
	}
	if now := time.Now(); file.Current(now) != nil || file.Current(now.Add(2*time.Hour)) == nil || file.Current(now.Add(-time.Hour)) == nil {
		t.Error("want the file to be current only within its hour")
	}
	if err := Save(t.Context(), h, "/identity", "worker-2", []byte("other")); err == nil || must(Load(h, "/identity")).Name != "worker-1" {
		t.Errorf("another node's file was not kept: %v", err)
	}
}

func TestDamagedFile(t *testing.T) {
	h, entry := host.New(t.TempDir(), report.Discard()), soundScene().entry
	data, foreign := must(testIssuer(t).Issue(entry)), must(kubeconfig.Parse("", must(testIssuer(t).Issue(entry))))
	edited := func(edit func(*kubeconfig.File)) []byte {
		config := must(kubeconfig.Parse("", data))
		edit(config)
		return config.Bytes()
	}
	for want, damaged := range map[string][]byte{
		"another kind of file":               []byte("nodes: []"),
		"has version 2":                      bytes.Replace(data, []byte("version: 1"), []byte("version: 2"), 1),
		"no serving certificate":             edited(func(f *kubeconfig.File) { f.User.Extensions = nil }),
		"serving certificate: not signed by": edited(func(f *kubeconfig.File) { f.User.Extensions = foreign.User.Extensions }),
		"the key is another certificate's":   edited(func(f *kubeconfig.File) { f.User.ClientKeyData = foreign.User.ClientKeyData }),
	} {
		if _, err := parse(h, "identity", damaged); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	for length := len(data) - 2; length >= 0; length -= 7 {
		if _, err := parse(h, "identity", data[:length]); err == nil {
			t.Fatalf("the first %d of %d bytes pass for the whole", length, len(data))
		}
	}
	if _, err := parse(h, "identity", bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))); err != nil {
		t.Errorf("with Windows line ends: %v", err)
	}
}
