package fleet

import (
	"bytes"
	"context"
	"errors"
	"io/fs"

	"slipway/app/base/host"
	"slipway/app/fleet/remote"
	"slipway/app/machine/kubeconfig"
)

// ownMark tells a kubeconfig that may be replaced. kubectl drops it when it changes the file, which is then the user's.
const ownMark = "# slipway apply wrote this file, and keeps it up to date for as long as this line is here.\n"

// WriteKubeconfig gives the user a copy of a control-plane node's admin.conf, and returns its path. That is "" if the path is taken.
func (c *Cluster) WriteKubeconfig(ctx context.Context, h *host.Host) (string, error) {
	path := c.File.Kubeconfig
	from := c.lead()
	if from == nil || !from.stays() {
		from = c.founder()
	}
	text, err := remote.Kubeconfig.On(ctx, from.session, remote.Nothing{})
	if err != nil {
		return "", blame(from, err)
	}
	present, err := h.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) || bytes.HasPrefix(present, []byte(ownMark)):
		return path, h.WriteFile(ctx, host.Secret(path, append([]byte(ownMark), text...)))
	case sameCluster(path, present, text):
		return path, nil
	}
	h.Log.Warnf("%s is not a kubeconfig that apply has written, and stays; name another path in the field `kubeconfig`", path)
	return "", nil
}

func sameCluster(path string, a, b []byte) bool {
	first, firstErr := kubeconfig.Parse(path, a)
	second, secondErr := kubeconfig.Parse(path, b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first.Cluster.CertificateAuthorityData, second.Cluster.CertificateAuthorityData)
}
