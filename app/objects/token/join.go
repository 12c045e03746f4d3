package token

import (
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// Invite returns an invitation, still without a token, to the cluster of a kubeconfig.
func Invite(h *host.Host, file *kubeconfig.File) (output.Invitation, error) {
	authorities, err := file.Authorities(h)
	return output.Invitation{Endpoint: file.Endpoint(), CACertHashes: pki.Pins(authorities)}, err
}
