package upgrade

import (
	"context"
	"strings"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/objects/versions"
	"slipway/phases"
)

func (s *Upgrade) calling(step converge.ObjectStep) phases.Step {
	return func(ctx context.Context, h *host.Host) error { return step(ctx, h, s.Client, s.Node) }
}

func (s *Upgrade) storeConfig(ctx context.Context, h *host.Host) error {
	return s.WithRoom(ctx, h, converge.StoreClusterConfig)
}

func grantNodeRights(ctx context.Context, h *host.Host, client *cluster.Client, _ *api.Node) error {
	return client.Ensure(ctx, h, cluster.NodeRules()...)
}

// afterLastNode holds an add-on back, since it must not be newer than any API server.
func (s *Upgrade) afterLastNode(name string, addon converge.Addon) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		if !s.Node.ControlPlane {
			return nil
		}
		behind, err := versions.Behind(ctx, h, s.Client, s.Node)
		if err != nil {
			return err
		}
		if len(behind) > 0 {
			h.Log.Infof("%s stays as it is until `slipway upgrade node` has run on %s", name, strings.Join(behind, ", "))
			return nil
		}
		return addon.Ensure(ctx, h, s.Client, s.Description, converge.Update)
	}
}
