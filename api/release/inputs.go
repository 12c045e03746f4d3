package release

import "slices"

var inputFlags = []string{
	"admission-control-config-file", "audit-policy-file", "audit-webhook-config-file", "authentication-config",
	"authentication-kubeconfig", "authentication-token-webhook-config-file", "authorization-config",
	"authorization-kubeconfig", "authorization-policy-file", "authorization-webhook-config-file", "cert-file",
	"client-ca-file", "cluster-signing-cert-file", "cluster-signing-key-file", "config", "config-file",
	"egress-selector-config-file", "encryption-provider-config", "etcd-cafile", "etcd-certfile", "etcd-keyfile",
	"key-file", "kubeconfig", "kubelet-certificate-authority", "kubelet-client-certificate", "kubelet-client-key",
	"oidc-ca-file", "peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "proxy-client-cert-file",
	"proxy-client-key-file", "requestheader-client-ca-file", "root-ca-file", "service-account-key-file",
	"service-account-private-key-file", "service-account-signing-key-file", "tls-cert-file", "tls-private-key-file",
	"token-auth-file", "tracing-config-file", "trusted-ca-file",
}

// NamesInputFile reports whether a component's flag names a file that it reads when it starts, and exits without.
func NamesInputFile(flag string) bool { return slices.Contains(inputFlags, flag) }
