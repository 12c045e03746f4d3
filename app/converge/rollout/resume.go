package rollout

import (
	"context"
	"errors"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

// Resume starts the kubelet of a node whose first init or join did not finish, and replaces the components
// whose files have been corrected since. Unlike Apply it waits for nothing, since the node may never have been healthy.
func Resume(ctx context.Context, h *host.Host, node *api.Node, credentials ...string) error {
	// Until it has reached an API server, a kubelet never drops the old version of a static pod.
	for _, component := range manifest.Present(h) {
		credentials = append(credentials, manifest.Path(component))
	}
	runtime := cri.At(h, node.Registration.CRISocket)
	// A runtime that is down is named by the caller's wait.
	stale, _ := staleBy(ctx, h, runtime, nil)
	if stale = toRestart(h, node, stale); len(stale) == 0 {
		return kubelet.EnsureRunning(ctx, h, credentials...)
	}
	// The quorum may need this node's etcd, so nothing but a kill leaves the kubelet stopped.
	ctx = context.WithoutCancel(ctx)
	if err := kubelet.Stop(ctx, h); err != nil {
		return err
	}
	return errors.Join(RemovePods(ctx, h, runtime, stale), kubelet.EnsureRunning(ctx, h, credentials...))
}
