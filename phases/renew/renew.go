// Package renew is `slipway certs renew`.
package renew

import (
	"context"
	"slices"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/converge/rollout"
	"slipway/app/machine/credential"
)

// Renew issues a control-plane node's certificates again. It needs no API.
type Renew struct {
	Node *api.Node
	// Selection needs no Cluster, which is the node's.
	credential.Selection
	Restart bool
}

// Run renews, and then restarts whatever is older than its certificates, even if an earlier run renewed those.
func (s *Renew) Run(ctx context.Context, h *host.Host) error {
	s.Cluster = &s.Node.Cluster
	kubeletFiles, files, err := s.Renewed(h)
	if err != nil {
		return err
	}
	// Etcd reads its files for each connection, so with these in place it can be asked about its quorum.
	// An interrupt must not come between a key and its certificate.
	if err := h.WriteFiles(context.WithoutCancel(ctx), slices.Concat(kubeletFiles, files)); err != nil {
		return err
	}
	if !s.Restart {
		if len(files) > 0 {
			h.Log.Infof("The components use the new certificates once they restart; --restart does that")
		}
		return nil
	}
	restart := rollout.Rollout{Node: s.Node, RestartKubelet: kubeletFiles != nil, Timeout: s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration}
	for _, c := range s.Credentials() {
		restart.Triggers = append(restart.Triggers, c.Path)
	}
	// With nothing to do, a timer must not start a kubelet that somebody has stopped.
	idle := len(files)+len(kubeletFiles) == 0 && !rollout.CutShort(h)
	if affected, err := restart.Affected(ctx, h); err != nil || idle && len(affected) == 0 {
		return err
	}
	return restart.Apply(ctx, h)
}
