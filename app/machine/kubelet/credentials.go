package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// NodeName returns the name that kubelet.conf's certificate proves.
func NodeName(h *host.Host) (string, error) {
	chain, err := kubeconfig.ClientCerts(h, kubeconfig.KubeletPath)
	if err != nil {
		return "", err
	}
	name, isNode := strings.CutPrefix(chain[0].Subject.CommonName, kubeconfig.NodeUserPrefix)
	if !isNode {
		return "", fmt.Errorf("kubeconfig %s: its certificate is for %s, who is not a node", kubeconfig.KubeletPath, name)
	}
	return name, nil
}

// FollowRotation makes kubelet.conf name the certificate that the kubelet rotates, instead of holding
// one that will expire. It reports whether there is such a certificate.
func FollowRotation(ctx context.Context, h *host.Host, path string) (bool, error) {
	// Without its flags the kubelet has the default directory.
	args, _ := ReadFlags(h)
	rotated := cmp.Or(args.Get("cert-dir"), filepath.Dir(ClientCert)) + "/" + filepath.Base(ClientCert)
	if !h.Exists(rotated) {
		return false, nil
	}
	file, err := kubeconfig.Load(h, path)
	if err != nil {
		return false, err
	}
	file.User.ClientCertificateData, file.User.ClientKeyData = nil, nil
	file.User.ClientCertificate, file.User.ClientKey = rotated, rotated
	return true, file.Write(ctx, h, path)
}

// ForgetOtherIdentity removes the rotated certificate if it is not this node's in this cluster.
// The kubelet would otherwise prefer it to the credentials that it is given.
func ForgetOtherIdentity(ctx context.Context, h *host.Host, name string, ca *pki.Authority) error {
	chain, err := pki.ReadCerts(h, ClientCert)
	if err != nil || chain[0].Subject.CommonName == kubeconfig.NodeUserPrefix+name && ca.Issued(chain) == nil {
		return nil //nolint:nilerr // The kubelet replaces a certificate that it cannot read.
	}
	// kubelet.conf goes first: it must never name a file that is gone.
	path := kubeconfig.KubeletPath
	if file, err := kubeconfig.Load(h, path); err == nil && file.User.ClientCertificate == ClientCert {
		if err := h.RemoveFile(ctx, path); err != nil {
			return err
		}
	}
	return h.RemoveFile(ctx, ClientCert)
}
