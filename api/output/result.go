package output

import "strings"

// Result is what a command that makes or changes a node prints.
type Result struct {
	Header
	Invitation
	DryRun  bool     `json:"dryRun"`
	Changes []Change `json:"changes"`
	Phases  []Timing `json:"phases,omitempty"`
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
	return strings.Join(parts, separator)
}
