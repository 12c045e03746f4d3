package credential

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/pki"
)

// What renews a certificate.
const (
	ByCommand = "`slipway certs renew`, and each upgrade"
	ByHand    = `you; see "Extending a CA" in docs/certificates.md`
	byItsCA   = "the external CA; `slipway certs generate-csr` writes a request"
	byKubelet = "the kubelet"
)

// renewable is a credential, and what renews it.
type renewable struct {
	Credential
	by string
}

// ofKubelet lists the kubelet's certificates. One that it has signed for itself has no Issuer.
func ofKubelet(h *host.Host) []renewable {
	client := renewable{KubeletClient, byKubelet}
	if file, err := kubeconfig.Load(h, client.Path); err == nil && file.User.ClientCertificateData != nil {
		client.by = "the kubelet, but not in this file; `slipway init phase kubelet-finalize all` points it at the renewed one"
	}
	// Without these files the kubelet has none of the settings.
	flags, _ := kubelet.ReadFlags(h)
	config, _ := kubelet.ReadConfig(h)
	dir := cmp.Or(flags.Get("cert-dir"), filepath.Dir(kubelet.ClientCert))
	serving := renewable{Credential{Name: "kubelet-serving", Issuer: pki.ClusterCA}, "whoever issued it, as with `slipway node issue`"}
	serving.Path = cmp.Or(flags.Get("tls-cert-file"), lo.FromPtr(config).TLSCertFile)
	if rotated := dir + "/kubelet-server-current.pem"; h.Exists(rotated) && flags.Get("rotate-server-certificates") != "false" {
		serving.Path, serving.by = rotated, "the kubelet, once its request is approved"
	} else if serving.Path == "" {
		serving = renewable{Credential{Name: "kubelet.crt", Path: dir + "/kubelet.crt"}, "the kubelet's next start, once you delete it and its key in " + dir}
	}
	serving.KeyPath = serving.Path
	return []renewable{client, serving}
}

// Expiries lists all of a node's certificates. The first list has what kubeadm has there, or on a worker what the cluster's CA has issued.
func Expiries(h *host.Host, cluster *api.ClusterConfiguration) (info output.CertificateExpiration, err error) {
	dir := pki.Dir(cluster.CertificatesDir)
	list := lo.Map(ControlPlane(cluster), func(c Credential, _ int) renewable {
		return renewable{c, lo.Ternary(External(h, dir, c.Issuer), byItsCA, ByCommand)}
	})
	others := ofKubelet(h)
	if h.Exists(KubeletClient.Path) && !slices.ContainsFunc(list, func(c renewable) bool { return c.Name != kubeconfig.Admin && h.Exists(c.Path) }) {
		list, others = lo.FilterReject(others, func(c renewable, _ int) bool { return c.Issuer != "" })
	}
	for _, c := range list {
		leaf, err := c.expiry(h)
		if err != nil {
			return info, err
		}
		info.Certificates = append(info.Certificates, leaf)
	}
	for _, c := range others {
		// A kubelet that cannot be examined does not keep the control plane's from being listed.
		if leaf, err := c.expiry(h); err != nil {
			h.Log.Warnf("%v", err)
		} else if !leaf.Missing {
			info.Kubelet = append(info.Kubelet, leaf)
		}
	}
	for _, issuer := range slices.Sorted(maps.Keys(lo.KeyBy(list, func(c renewable) string { return c.Issuer }))) {
		authority, err := renewable{Credential{Name: pki.Name(issuer), Path: dir.Cert(issuer), KeyPath: dir.Key(issuer)}, ByHand}.expiry(h)
		if err != nil {
			return info, err
		}
		authority.External = !authority.Missing && External(h, dir, issuer)
		info.Authorities = append(info.Authorities, authority)
	}
	return info, nil
}

func (c renewable) expiry(h *host.Host) (output.Expiry, error) {
	cert, err := c.Read(h)
	if cert == nil {
		return output.Expiry{Name: c.Name, Missing: true}, err
	}
	return output.Expiry{
		Name: c.Name, Expires: metav1.NewTime(cert.NotAfter), Seconds: int64(time.Until(cert.NotAfter).Seconds()),
		External: c.by == byItsCA, CAName: pki.Name(c.Issuer), RenewedBy: c.by,
	}, nil
}
