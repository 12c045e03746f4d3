// Package output holds every JSON type that a script can see. A field that has been released stays, with its type and meaning.
package output

import "k8s.io/apimachinery/pkg/version"

// The apiVersions of what kubeadm prints too, and of what only slipway does. One changes when a field is removed or changes its meaning.
const (
	KubeadmVersion = "output.kubeadm.k8s.io/v1alpha3"
	SlipwayVersion = "output.slipway/v1"
	DoctorVersion  = "doctor.slipway/v1"
)

// Header begins a document.
type Header struct {
	Kind       string `json:"kind"`
	APIVersion string `json:"apiVersion"`
}

// KubeadmKind is the header of a document that kubeadm prints too.
func KubeadmKind(kind string) Header { return Header{kind, KubeadmVersion} }

// SlipwayKind is the header of a document of our own.
func SlipwayKind(kind string) Header { return Header{kind, SlipwayVersion} }

// Version is what `version` prints.
type Version struct {
	Client     version.Info `json:"clientVersion"`
	Slipway    string       `json:"slipwayVersion"`
	Kubernetes string       `json:"kubernetesVersions"`
}
