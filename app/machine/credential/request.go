package credential

import (
	"context"
	"crypto"
	"path/filepath"
	"slices"
	"strings"

	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// WriteRequests writes a signing request for every certificate and kubeconfig, and each key that is absent.
func WriteRequests(ctx context.Context, h *host.Host, node *api.Node, kubeconfigDir string) error {
	dir := pki.Dir(node.Cluster.CertificatesDir)
	for _, spec := range pki.Specs {
		if spec.Issuer == "" || !spec.NeededBy(&node.Cluster) {
			continue
		}
		key, err := pki.EnsureKey(ctx, h, dir.Key(spec.File), node.Cluster.KeyAlgorithm())
		if err != nil {
			return err
		}
		if err := writeRequest(ctx, h, strings.TrimSuffix(dir.Cert(spec.File), ".crt"), spec.Identity(node), key); err != nil {
			return err
		}
	}
	for _, spec := range kubeconfig.Specs {
		path := filepath.Join(kubeconfigDir, spec.File)
		key, err := ensureUnsigned(ctx, h, node, path, spec)
		if err != nil {
			return err
		}
		if err := writeRequest(ctx, h, path, spec.Identity(node), key); err != nil {
			return err
		}
	}
	h.Log.Infof("The signing requests are the .csr files below %s", strings.Join(slices.Compact([]string{string(dir), kubeconfigDir}), " and "))
	return nil
}

// ensureUnsigned returns the key in a kubeconfig, which it writes with no certificate if it is absent.
func ensureUnsigned(ctx context.Context, h *host.Host, node *api.Node, path string, spec kubeconfig.Spec) (crypto.Signer, error) {
	if h.Exists(path) {
		file, err := kubeconfig.LoadEmbedded(h, path)
		if err != nil {
			return nil, err
		}
		return pki.ParseKey(file.User.ClientKeyData)
	}
	key, keyPEM, err := pki.NewKey(node.Cluster.KeyAlgorithm())
	if err != nil {
		return nil, err
	}
	server := spec.Server(node)
	if spec.File == kubeconfig.Kubelet {
		// This one is also made for workers, which have no API server of their own.
		server = node.ClusterEndpoint().URL()
	}
	file := kubeconfig.New(node.Cluster.ClusterName, &clientapi.Cluster{Server: server}, spec.Identity(node).CommonName, &clientapi.AuthInfo{ClientKeyData: keyPEM})
	return key, file.Write(ctx, h, path)
}

func writeRequest(ctx context.Context, h *host.Host, stem string, identity pki.Identity, key crypto.Signer) error {
	request, err := pki.Request(identity, key)
	if err != nil {
		return err
	}
	return h.WriteFile(ctx, host.Secret(stem+".csr", request))
}
