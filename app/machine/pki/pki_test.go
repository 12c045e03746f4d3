package pki_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/pki"
	"slipway/internal/fixture"
)

const dir = pki.Dir(api.DefaultCertificatesDir)

func ensureAll(t *testing.T, h *host.Host, node *api.Node, outdated pki.Outdated) error {
	for _, spec := range pki.Specs {
		if err := pki.Ensure(t.Context(), h, node, spec, outdated); err != nil {
			return err
		}
	}
	return pki.EnsureServiceAccountKey(t.Context(), h, &node.Cluster)
}

func identityOf(t *testing.T, h *host.Host, file string) pki.Identity {
	t.Helper()
	chain, err := pki.ReadCerts(h, dir.Cert(file))
	fixture.Must(t, err)
	return pki.IdentityOf(chain[0])
}

func TestSANsAreLowerCasedAndNotRepeated(t *testing.T) {
	h, _ := fixture.Host(t)
	node := fixture.Node(t, "1.34.3", "", "")
	// These bypass the loader, which lower-cases too.
	extra := []string{"LB-1.Example.COM", "lb-1.example.com", "*.K8s.example.com", "2001:DB8:0::1", "NODE1", "192.0.2.1"}
	node.Cluster.APIServer.CertSANs, node.Cluster.Etcd.Local.ServerCertSANs, node.Cluster.Etcd.Local.PeerCertSANs = extra, extra, extra
	fixture.Must(t, ensureAll(t, h, node, pki.Keep))
	const etcd = "*.k8s.example.com lb-1.example.com localhost node1 192.0.2.1 127.0.0.1 ::1 2001:db8::1"
	for file, want := range map[string]string{
		"apiserver": "*.k8s.example.com kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.cluster.local " +
			"lb-1.example.com node1 10.96.0.1 192.0.2.1 2001:db8::1",
		"etcd/server": etcd, "etcd/peer": etcd,
	} {
		if got := strings.Join(identityOf(t, h, file).SANs, " "); got != want {
			t.Errorf("%s is for %s", file, got)
		}
	}
}

func TestTheKubeletClientLeavesTheAdminsGroup(t *testing.T) {
	for version, want := range map[string][]string{"1.32.13": {pki.AdminGroup}, "1.34.7": {pki.AdminGroup}, "1.34.8": nil, "1.37.0": nil} {
		h, _ := fixture.Host(t)
		fixture.Must(t, ensureAll(t, h, fixture.Node(t, version, "", ""), pki.Keep))
		if got := identityOf(t, h, "apiserver-kubelet-client").Organizations; !slices.Equal(got, want) {
			t.Errorf("%s: its groups are %v", version, got)
		}
	}
}

func TestAlgorithmValidityAndModes(t *testing.T) {
	for _, algorithm := range []api.KeyAlgorithm{api.RSA2048, api.ECDSAP256, api.ECDSAP384} {
		h, _ := fixture.Host(t)
		node := fixture.Node(t, "1.34.3", "", "certificateValidityPeriod: 24h\ncaCertificateValidityPeriod: 72h\nencryptionAlgorithm: "+string(algorithm))
		for i, validity := range []time.Duration{72 * time.Hour, 24 * time.Hour} {
			spec := pki.Specs[i]
			fixture.Must(t, pki.Ensure(t.Context(), h, node, spec, pki.Keep))
			chain, err := pki.ReadCerts(h, dir.Cert(spec.File))
			fixture.Must(t, err)
			key, err := os.Stat(h.Path(dir.Key(spec.File)))
			fixture.Must(t, err)
			if cert := chain[0]; pki.AlgorithmOf(cert) != algorithm || cert.NotAfter.Sub(cert.NotBefore).Round(time.Hour) != validity || key.Mode() != 0o600 {
				t.Errorf("%s, %s: it is %s until %s, with a key of mode %s", algorithm, spec.File, pki.AlgorithmOf(cert), cert.NotAfter, key.Mode())
			}
		}
	}
}

func TestASecondRun(t *testing.T) {
	const newSAN = "apiServer: {certSANs: [new.example.com]}"
	for name, c := range map[string]struct {
		remove              []string
		overwrite, with     string
		cluster             string
		outdated            pki.Outdated
		wrote, err, warning string
	}{
		"changes nothing":                   {},
		"reuses a key that a kill left":     {remove: []string{"apiserver.crt"}, wrote: "apiserver.crt"},
		"completes the token pair":          {remove: []string{"sa.pub"}, wrote: "sa.pub"},
		"accepts an external CA":            {remove: []string{"ca.key"}},
		"cannot sign for an external CA":    {remove: []string{"ca.key", "apiserver.crt"}, err: "the CA is external"},
		"never replaces a lost CA":          {remove: []string{"ca.key", "ca.crt"}, err: "shows that there was such a CA"},
		"never replaces a lost token key":   {remove: []string{"sa.key"}, err: "sa.key"},
		"names a CA's wrong key":            {overwrite: "ca.key", with: "sa.key", err: "ca.key is not the key of"},
		"names a leaf's wrong key":          {overwrite: "apiserver.key", with: "sa.key", err: "apiserver.key is not the key of"},
		"names another issuer":              {overwrite: "apiserver.crt", with: "etcd/peer.crt", err: "not signed by CA certificate ca"},
		"names a leaf in a CA's place":      {overwrite: "ca.crt", with: "apiserver.crt", err: "not the certificate of an authority"},
		"names a file of another kind":      {overwrite: "apiserver.crt", with: "sa.key", err: "holds no certificate"},
		"warns of a missing name":           {cluster: newSAN, warning: "not valid for new.example.com"},
		"adds a name to an unfinished node": {cluster: newSAN, outdated: pki.Replace, wrote: "apiserver.crt"},
	} {
		t.Run(name, func(t *testing.T) {
			const in = string(dir) + "/"
			h, warnings := fixture.Host(t)
			fixture.Must(t, ensureAll(t, h, fixture.Node(t, "1.34.3", "", ""), pki.Keep))
			for _, file := range c.remove {
				fixture.Must(t, h.RemoveFile(t.Context(), in+file))
			}
			if c.overwrite != "" {
				fixture.Write(t, h, in+c.overwrite, fixture.Read(t, h, in+c.with))
			}
			before := len(h.Changes())
			fixture.ExpectError(t, ensureAll(t, h, fixture.Node(t, "1.34.3", "", c.cluster), c.outdated), c.err)
			wrote := ""
			for _, change := range h.Changes()[before:] {
				wrote += strings.TrimPrefix(change.Target, in)
			}
			if wrote != c.wrote || !strings.Contains(warnings.String(), c.warning) || c.warning == "" && warnings.Len() > 0 {
				t.Errorf("wrote %q and warned %q", wrote, warnings)
			}
		})
	}
}

func TestAnExternalEtcdGetsNoCertificates(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.Must(t, ensureAll(t, h, fixture.Node(t, "1.34.3", "", "etcd: {external: {endpoints: ['https://a:2379']}}"), pki.Keep))
	if h.Exists(string(dir)+"/etcd") || h.Exists(dir.Cert(pki.EtcdClient)) {
		t.Errorf("wrote %v", h.Changes())
	}
}
