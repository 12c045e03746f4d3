package node

import (
	"context"
	"time"

	"slipway/app/base/host"
	"slipway/app/client/cluster"
)

// ShortTimeout bounds a call that the command can do without.
const ShortTimeout = 2 * time.Second

// ConnectIfUp returns a client for the kubeconfig at path, or nil if the API does not answer it now.
func ConnectIfUp(ctx context.Context, h *host.Host, path string, timeout time.Duration) *cluster.Client {
	client, err := cluster.Open(h, path, timeout)
	if err == nil {
		err = client.Ping(ctx)
	}
	if err != nil {
		h.Log.Debugf("No answer from the API: %v", err)
		return nil
	}
	return client
}
