package kubeconfig_test

import (
	"slices"
	"strings"
	"testing"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
	"slipway/internal/fixture"
)

const balanced = "controlPlaneEndpoint: api.example.com"

func ensureAll(t *testing.T, h *host.Host, node *api.Node, outdated pki.Outdated) error {
	fixture.Must(t, pki.Ensure(t.Context(), h, node, pki.Specs[0], pki.Keep))
	for _, spec := range kubeconfig.Specs {
		if err := kubeconfig.Ensure(t.Context(), h, node, kubeconfig.Dir, spec, outdated); err != nil {
			return err
		}
	}
	return nil
}

func TestWhoCallsWhere(t *testing.T) {
	const shared, local = "api.example.com:6443", "192.0.2.1:6443"
	for _, c := range []struct{ version, file, endpoint, subject string }{
		{"1.34.3", kubeconfig.Admin, shared, "CN=kubernetes-admin,O=kubeadm:cluster-admins"},
		{"1.34.3", kubeconfig.SuperAdmin, shared, "CN=kubernetes-super-admin,O=system:masters"},
		{"1.34.3", kubeconfig.ControllerManager, local, "CN=system:kube-controller-manager"},
		{"1.34.3", kubeconfig.Scheduler, local, "CN=system:kube-scheduler"},
		{"1.33.4", kubeconfig.Kubelet, local, "CN=system:node:node1,O=system:nodes"},
		{"1.32.3", kubeconfig.Kubelet, shared, "CN=system:node:node1,O=system:nodes"},
	} {
		h, _ := fixture.Host(t)
		fixture.Must(t, ensureAll(t, h, fixture.Node(t, c.version, "", balanced), pki.Keep))
		file, err := kubeconfig.Load(h, kubeconfig.Path(c.file))
		fixture.Must(t, err)
		chain, err := kubeconfig.ClientCerts(h, file.Path)
		fixture.Must(t, err)
		if file.Endpoint() != c.endpoint || chain[0].Subject.String() != c.subject || pki.AlgorithmOf(chain[0]) != api.ECDSAP256 {
			t.Errorf("%v: %s calls %s with a key of %s", c, chain[0].Subject, file.Endpoint(), pki.AlgorithmOf(chain[0]))
		}
	}
}

func TestASecondRun(t *testing.T) {
	const renamed = "nodeRegistration: {name: other}"
	for name, c := range map[string]struct {
		remove              []string
		init                string
		outdated            pki.Outdated
		wrote, err, warning string
	}{
		"changes nothing":                  {},
		"makes what is absent":             {remove: []string{"scheduler.conf"}, wrote: "scheduler.conf"},
		"keeps another name's file":        {init: renamed, warning: "it is for system:node:node1"},
		"renames an unfinished node":       {init: renamed, outdated: pki.Replace, wrote: "kubelet.conf"},
		"keeps another server's file":      {init: "localAPIEndpoint: {bindPort: 8443}", warning: "and not https://192.0.2.1:8443"},
		"refuses another cluster's file":   {remove: []string{"pki/ca.key", "pki/ca.crt"}, outdated: pki.Replace, wrote: "pki/ca.keypki/ca.crt", err: "a different CA"},
		"does without the emergency file":  {remove: []string{"pki/ca.key", "super-admin.conf"}, warning: "the CA is external"},
		"cannot sign with an external key": {remove: []string{"pki/ca.key", "admin.conf"}, err: "the CA is external"},
	} {
		t.Run(name, func(t *testing.T) {
			h, warnings := fixture.Host(t)
			fixture.Must(t, ensureAll(t, h, fixture.Node(t, "1.34.3", "", balanced), pki.Keep))
			for _, file := range c.remove {
				fixture.Must(t, h.RemoveFile(t.Context(), kubeconfig.Path(file)))
			}
			before := len(h.Changes())
			fixture.ExpectError(t, ensureAll(t, h, fixture.Node(t, "1.34.3", c.init, balanced), c.outdated), c.err)
			wrote := ""
			for _, change := range h.Changes()[before:] {
				wrote += strings.TrimPrefix(change.Target, kubeconfig.Dir+"/")
			}
			if wrote != c.wrote || !strings.Contains(warnings.String(), c.warning) || c.warning == "" && warnings.Len() > 0 {
				t.Errorf("wrote %q and warned %q", wrote, warnings)
			}
		})
	}
}

func TestParse(t *testing.T) {
	const head = "apiVersion: v1\nkind: Config\n"
	for text, want := range map[string]string{
		"":                                   "the file is empty",
		"client-key-data: [SECRET":           "not a valid kubeconfig",
		head + "current-context: gone":       `"gone" leads to no cluster`,
		head + "clusters: [{cluster: {}}]\n": "names no server URL",
		head + "clusters: [{cluster: {server: 'https://[2001:db8::1]'}}]": "",
	} {
		file, err := kubeconfig.Parse("a.conf", []byte(text))
		fixture.ExpectError(t, err, want)
		if err != nil && strings.Contains(err.Error(), "SECRET") || err == nil && file.Endpoint() != "[2001:db8::1]:443" {
			t.Errorf("%q gives %v, %v", text, file, err)
		}
	}
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.Write(t, h, "/home/a/ca.pem", "authority")
	file, err := kubeconfig.Parse("/home/a/config", []byte("clusters: [{cluster: {server: 'https://a', certificate-authority: ca.pem}}]"))
	fixture.Must(t, err)
	embedded, err := file.Embedded(h)
	fixture.Must(t, err)
	if !slices.Equal(embedded.Cluster.CertificateAuthorityData, []byte("authority")) || embedded.Cluster.CertificateAuthority != "" {
		t.Errorf("got %+v", embedded.Cluster)
	}
}
