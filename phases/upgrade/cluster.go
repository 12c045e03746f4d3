package upgrade

import (
	"context"
	"strings"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/patch"
	"slipway/app/objects/addon"
	"slipway/app/objects/versions"
	"slipway/phases"
)

type addonStep func(context.Context, *host.Host, *cluster.Client, *api.Node, *patch.Set) error

func (s *Upgrade) calling(step converge.ObjectStep) phases.Step {
	return func(ctx context.Context, h *host.Host) error { return step(ctx, h, s.client, s.Node) }
}

func grantNodeRights(ctx context.Context, h *host.Host, client *cluster.Client, _ *api.Node) error {
	return client.Ensure(ctx, h, cluster.NodeRules()...)
}

// afterLastNode holds an add-on back, since it must not be newer than any API server.
func (s *Upgrade) afterLastNode(name string, step addonStep) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		if !s.Node.ControlPlane {
			return nil
		}
		behind, err := versions.Behind(ctx, h, s.client, s.Node)
		if err != nil {
			return err
		}
		if len(behind) > 0 {
			h.Log.Infof("%s stays as it is until `slipway upgrade node` has run on %s", name, strings.Join(behind, ", "))
			return nil
		}
		return step(ctx, h, s.client, s.Node, s.patches)
	}
}

// upgradeDNS never installs a CoreDNS that somebody has removed.
func upgradeDNS(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, patches *patch.Set) error {
	live, err := addon.FindDNS(ctx, h, client)
	if err != nil || !live.Installed() {
		return err
	}
	return converge.InstallDNS(ctx, h, client, node, patches)
}
