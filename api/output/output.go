// Package output holds every JSON type that a script can see. A field that has been released stays, with its type and meaning.
package output

import (
	"strings"

	"al.essio.dev/pkg/shellescape"
	"k8s.io/apimachinery/pkg/version"
)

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

// Result is what a command that makes or changes a node prints.
type Result struct {
	Header
	Invitation
	DryRun  bool     `json:"dryRun"`
	Changes []Change `json:"changes"`
	Phases  []Timing `json:"phases,omitempty"`
	// Output is what a command such as `kubeconfig user` makes, and would print without -o.
	Output string `json:"output,omitempty"`
}

// Failure is what a command prints in the place of its document when it fails.
type Failure struct {
	Header
	Error  Error `json:"error"`
	DryRun bool  `json:"dryRun"`
	// Changes were made before the failure, or to undo those.
	Changes []Change `json:"changes"`
}

// Error is why a command has failed.
type Error struct {
	Code     string   `json:"code"`
	Cause    string   `json:"cause"`
	Evidence []string `json:"evidence,omitempty"`
	Fix      string   `json:"fix"`
}

// Change is one thing that was changed, or that a dry run would change.
type Change struct {
	Phase  string `json:"phase"`
	Action string `json:"action"`
	Target string `json:"target"`
}

// Timing is how long a phase took.
type Timing struct {
	Phase   string  `json:"phase"`
	Seconds float64 `json:"seconds"`
}

// Invitation is what a new node must be told.
type Invitation struct {
	Endpoint       string   `json:"endpoint,omitempty"`
	Token          string   `json:"token,omitempty"`
	CACertHashes   []string `json:"caCertHashes,omitempty"`
	CertificateKey string   `json:"certificateKey,omitempty"`
	// Patches is the directory of those that the control-plane nodes have.
	Patches string `json:"patches,omitempty"`
}

// Command is the join command, with separator between its groups of flags.
func (i Invitation) Command(program, separator string, controlPlane bool) string {
	parts := []string{program + " join " + i.Endpoint + " --token " + i.Token}
	for _, hash := range i.CACertHashes {
		parts = append(parts, "--discovery-token-ca-cert-hash "+hash)
	}
	switch {
	case controlPlane && i.CertificateKey != "":
		parts = append(parts, "--control-plane --certificate-key "+i.CertificateKey)
	case controlPlane:
		parts = append(parts, "--control-plane")
	}
	// A worker needs none, and scripts run its command on machines that lack the directory.
	if controlPlane && i.Patches != "" {
		parts = append(parts, "--patches "+shellescape.Quote(i.Patches))
	}
	return strings.Join(parts, separator)
}
