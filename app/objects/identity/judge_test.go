package identity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"strings"
	"testing"

	certv1 "k8s.io/api/certificates/v1"

	"slipway/api"
)

// scene is a request that is approved, until a test changes one thing.
type scene struct {
	spec     certv1.CertificateSigningRequestSpec
	template x509.CertificateRequest
	entry    api.InventoryEntry
	node     *standing
	damaged  bool
}

func soundScene() *scene {
	return &scene{
		spec: certv1.CertificateSigningRequestSpec{
			SignerName: certv1.KubeletServingSignerName, Username: "system:node:worker-1", Groups: []string{"system:nodes", "system:authenticated"},
			Usages: []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth},
		},
		template: x509.CertificateRequest{
			Subject:  pkix.Name{CommonName: "system:node:worker-1", Organization: []string{"system:nodes"}},
			DNSNames: []string{"worker-1"}, IPAddresses: []net.IP{net.ParseIP("192.0.2.21")},
		},
		entry: api.InventoryEntry{Name: "worker-1", ProviderID: "cloud://1", Addresses: []string{"192.0.2.21", "worker-1.example.com", "2001:db8::21"}},
		node:  &standing{providerID: "cloud://1"},
	}
}

func (s *scene) ask(name string) {
	if ip := net.ParseIP(name); ip != nil {
		s.template.IPAddresses = append(s.template.IPAddresses, ip)
	} else {
		s.template.DNSNames = append(s.template.DNSNames, name)
	}
}

func (s *scene) request(t *testing.T) *certv1.CertificateSigningRequest {
	t.Helper()
	der := must(x509.CreateCertificateRequest(rand.Reader, &s.template, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))))
	if s.damaged {
		der[len(der)-1]++
	}
	s.spec.Request = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
	return &certv1.CertificateSigningRequest{Spec: s.spec}
}

// verdict is the reason for a refusal, or "approved".
func (s *scene) verdict(t *testing.T) string {
	t.Helper()
	c, err := judgeRequest(s.request(t), api.Inventory{s.entry.Name: s.entry, "worker-2": {Name: "worker-2", Addresses: []string{"192.0.2.22"}}})
	if err == nil {
		err = c.judgeNode(s.node, testReserved())
	}
	if err != nil {
		return err.Error()
	}
	return "approved"
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func testReserved() Reserved {
	config := &api.ClusterConfiguration{ControlPlaneEndpoint: "API.example.com:6443"}
	config.Networking.ServiceSubnet, config.APIServer.CertSANs = "10.96.0.0/12,fd00:96::/112", []string{"192.0.2.10"}
	reserved := Reserved{}
	reserved.AddConfig(config)
	return reserved
}

var reservedHosts = []string{
	"api.example.com", "192.0.2.10", "10.96.0.1", "fd00:96::1", "kubernetes", "kubernetes.default", "kubernetes.default.svc",
	"kubernetes.default.svc.cluster.local", "localhost", "a.localhost", "127.0.0.1", "127.8.9.1", "::1", "0.0.0.0", "::", "*.example.com",
}

func TestApprovalRules(t *testing.T) {
	for _, test := range []struct {
		name, want string
		change     func(*scene)
	}{
		{"what a kubelet asks", "approved", func(*scene) {}},
		{"an RSA key's usages", "approved", func(s *scene) { s.spec.Usages = servingUsages }},
		{"other spellings", "approved", func(s *scene) { s.ask("Worker-1.Example.COM"); s.ask("2001:DB8:0::21") }},
		{"no providerID stated", "approved", func(s *scene) { s.entry.ProviderID = "" }},
		{"another signer", "for the signer", func(s *scene) { s.spec.SignerName = certv1.KubeAPIServerClientSignerName }},
		{"a bootstrap token", "is not a node", func(s *scene) { s.spec.Username = "system:bootstrap:abcdef" }},
		{"a node's name without its group", "is not a node", func(s *scene) { s.spec.Groups = []string{"system:authenticated"} }},
		{"an unlisted node", "not in the inventory", func(s *scene) { s.spec.Username = "system:node:worker-9" }},
		{"another node as requester", "not its own", func(s *scene) { s.spec.Username = "system:node:worker-2" }},
		{"a further group", "not its own", func(s *scene) { s.template.Subject.Organization = []string{"system:nodes", "system:masters"} }},
		{"client usage too", "not a server's", func(s *scene) { s.spec.Usages = append(s.spec.Usages, certv1.UsageClientAuth) }},
		{"no server usage", "not a server's", func(s *scene) { s.spec.Usages = s.spec.Usages[:1] }},
		{"another's address", `asks for ["192.0.2.22"]`, func(s *scene) { s.ask("192.0.2.22") }},
		{"another's name", `asks for ["worker-2"]`, func(s *scene) { s.ask("worker-2") }},
		{"a wildcard", "does not list", func(s *scene) { s.ask("*.example.com") }},
		{"a name that would forge a line", `["a\nb"]`, func(s *scene) { s.ask("a\nb") }},
		{"an email address", "email", func(s *scene) { s.template.EmailAddresses = []string{"a@example.com"} }},
		{"a URI", "URI", func(s *scene) { s.template.URIs = []*url.URL{{Scheme: "spiffe", Host: "a"}} }},
		{"no host", "no name or address", func(s *scene) { s.template.DNSNames, s.template.IPAddresses = nil, nil }},
		{"a bad signature", "not signed by its own key", func(s *scene) { s.damaged = true }},
		{"no Node", "there is no Node", func(s *scene) { s.node = nil }},
		{"no providerID yet", "has no providerID yet", func(s *scene) { s.node.providerID = "" }},
		{"another providerID", `has the providerID "cloud://2"`, func(s *scene) { s.node.providerID = "cloud://2" }},
		{"a control plane's other providerID", "has the providerID", func(s *scene) { s.node = &standing{providerID: "cloud://2", controlPlane: true} }},
		{"a control plane beyond its entry", "does not list", func(s *scene) { s.node.controlPlane = true; s.ask("192.0.2.10") }},
		{"a control plane's own address", "approved", func(s *scene) {
			s.node.controlPlane, s.entry.Addresses = true, append(s.entry.Addresses, "192.0.2.10")
			s.ask("192.0.2.10")
		}},
	} {
		s := soundScene()
		test.change(s)
		if got := s.verdict(t); !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestNotEvenTheInventoryMakesAWorkerAnAPIServer(t *testing.T) {
	issuer := testIssuer(t)
	for _, name := range reservedHosts {
		s := soundScene()
		s.entry.Addresses = append(s.entry.Addresses, name)
		s.ask(name)
		if got := s.verdict(t); !strings.Contains(got, "could pass for the API server") {
			t.Errorf("approving %s: %s", name, got)
		}
		if _, err := issuer.Issue(s.entry); err == nil || !strings.Contains(err.Error(), "could pass for the API server") {
			t.Errorf("issuing %s: %v", name, err)
		}
	}
	if _, err := issuer.Issue(api.InventoryEntry{Name: "kubernetes", Addresses: []string{"192.0.2.21"}}); err == nil {
		t.Error("a node called kubernetes got a certificate for that name")
	}
}
