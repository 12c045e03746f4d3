package initialize

import (
	"context"
	"errors"
	"net"
	"time"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/machine/manifest"
)

// This file holds the steps that keep one component from sitting out a long timer for another.

const (
	proxyTimeout = 20 * time.Second
	serviceDial  = 100 * time.Millisecond
)

// createControllerAccounts makes the accounts that a new controller manager would spend five seconds making
// behind its own rate limit, during which it signs nothing for a node that joins.
func (s *Init) createControllerAccounts(ctx context.Context, h *host.Host, client *cluster.Client) {
	pod, err := manifest.Read(h, release.ControllerManager)
	if err != nil || !s.Whole() || !manifest.RunsDefaultControllers(pod) {
		return
	}
	if err := client.CreateControllerAccounts(ctx, h.Quietly()); err != nil {
		h.Log.Debugf("The controller manager will make its own accounts: %v", err)
	}
}

// awaitServiceAddress holds CoreDNS back, on a node where it could start at once, until kube-proxy
// has programmed the API's Service. A connection that begins before then hangs for 30 seconds.
func (s *Init) awaitServiceAddress(ctx context.Context, h *host.Host) error {
	node := s.Node
	if !s.Whole() || node.Cluster.DNS.Disabled || node.Cluster.Proxy.Disabled || node.Registration.KubeletExtraArgs.Has("cloud-provider") {
		return nil
	}
	if info, err := cri.At(h, node.Registration.CRISocket).Info(ctx); err != nil || info.NetworkProblem != "" {
		return nil //nolint:nilerr // Without a pod network CoreDNS cannot start early.
	}
	address := net.JoinHostPort(node.Cluster.Networking.APIServiceIP().String(), "443")
	err := h.Await(ctx, "kube-proxy", proxyTimeout, func(ctx context.Context) error {
		conn, err := (&net.Dialer{Timeout: serviceDial}).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if errors.Is(err, wait.ErrTimeout) {
		h.Log.Warnf("kube-proxy does not serve %s yet, so CoreDNS may be slow to start", address)
		return nil
	}
	return err
}
