package token

import (
	"strings"

	"slipway/app/host"
	"slipway/app/kubeconfig"
	"slipway/app/pki"
)

// Invitation is what a new node must be told. It is part of the JSON output.
type Invitation struct {
	Endpoint       string   `json:"endpoint,omitempty"`
	Token          string   `json:"token,omitempty"`
	CACertHashes   []string `json:"caCertHashes,omitempty"`
	CertificateKey string   `json:"certificateKey,omitempty"`
}

// Invite returns an invitation, still without a token, to the cluster of a kubeconfig.
func Invite(h *host.Host, file *kubeconfig.File) (Invitation, error) {
	authorities, err := file.Authorities(h)
	return Invitation{Endpoint: file.Endpoint(), CACertHashes: pki.Pins(authorities)}, err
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
