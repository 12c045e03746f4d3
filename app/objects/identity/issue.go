package identity

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// Issuer signs identities for one cluster.
type Issuer struct {
	Cluster  *api.ClusterConfiguration
	CA       *pki.Authority
	Endpoint api.Endpoint
	Reserved Reserved
	Validity time.Duration
}

// Issue returns the content of a worker's identity file.
func (i Issuer) Issue(entry api.InventoryEntry) ([]byte, error) {
	place := fmt.Sprintf("%s:%d: %s", entry.Origin.File, entry.Origin.Line, entry.Name)
	if len(entry.Addresses) == 0 {
		return nil, report.WithFix(fmt.Errorf("%s has no addresses", place), "list those on which the API server will call its kubelet")
	}
	endpoint := Reserved{}
	endpoint.Add("the control-plane endpoint", i.Endpoint.Host)
	for _, reserved := range []Reserved{endpoint, i.Reserved} {
		if err := reserved.Check(entry.Hosts()); err != nil {
			return nil, report.WithFix(fmt.Errorf("%s: %w", place, err), "correct the entry; a control-plane node joins with a token, and gets its certificate from `slipway node approve`")
		}
	}
	if i.CA.Key == nil {
		return nil, report.WithFix(fmt.Errorf("%s is absent, so nothing can be signed here", pki.Dir(i.Cluster.CertificatesDir).Key(pki.ClusterCA)),
			"run the command where the CA's key is")
	}
	subject := pki.Identity{CommonName: kubeconfig.NodeUserPrefix + entry.Name, Organizations: []string{kubeconfig.NodeGroup}, Usages: pki.ClientUsage}
	config, err := kubeconfig.Issue(i.Cluster, i.CA, i.Endpoint.URL(), subject, i.Validity)
	if err != nil {
		return nil, err
	}
	subject.Usages, subject.SANs = pki.ServerUsage, entry.Hosts()
	certPEM, keyPEM, err := i.CA.NewPair(subject, i.Cluster.KeyAlgorithm(), i.Validity)
	if err != nil {
		return nil, err
	}
	extra, err := json.Marshal(extension{Version: fileVersion, ProviderID: entry.ProviderID, Serving: append(certPEM, keyPEM...)})
	if err != nil {
		return nil, err
	}
	config.User.Extensions = map[string]runtime.Object{extensionName: &runtime.Unknown{Raw: extra, ContentType: runtime.ContentTypeJSON}}
	return config.Bytes(), nil
}

// Save writes a node's identity file. It replaces only an empty file, or an earlier identity of that node.
func Save(ctx context.Context, h *host.Host, path, name string, data []byte) error {
	if info, err := os.Stat(h.Path(path)); err == nil && info.Size() > 0 {
		if earlier, err := Load(h.WithLog(report.Discard()), path); err != nil || earlier.Name != name {
			return report.WithFix(fmt.Errorf("%s exists, and is not an identity file of %s", path, name), "choose another path, or remove that one")
		}
	}
	return h.WriteFile(ctx, host.Secret(path, data))
}
