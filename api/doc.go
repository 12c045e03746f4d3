// Package api holds the configuration types, in kubeadm's v1beta4 form, and their defaults.
// Every older form is converted to these types when it is loaded.
package api

// GroupVersion is the apiVersion of every document that slipway writes.
const GroupVersion = "kubeadm.k8s.io/v1beta4"

// The apiVersions of the two component documents.
const (
	KubeletGroupVersion = "kubelet.config.k8s.io/v1beta1"
	ProxyGroupVersion   = "kubeproxy.config.k8s.io/v1alpha1"
)

// Kind names a type of document.
type Kind string

// The kinds that a config file may hold.
const (
	InitKind    Kind = "InitConfiguration"
	ClusterKind Kind = "ClusterConfiguration"
	JoinKind    Kind = "JoinConfiguration"
	ResetKind   Kind = "ResetConfiguration"
	UpgradeKind Kind = "UpgradeConfiguration"
	KubeletKind Kind = "KubeletConfiguration"
	ProxyKind   Kind = "KubeProxyConfiguration"
)

// Kinds lists them in the order in which they are written.
var Kinds = []Kind{InitKind, ClusterKind, JoinKind, ResetKind, UpgradeKind, KubeletKind, ProxyKind}

// TypeMeta heads every document.
type TypeMeta struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       Kind   `json:"kind,omitempty"`
}
