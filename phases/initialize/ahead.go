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
	"slipway/app/objects/addon"
)

// A new controller manager begins its work some seconds after init has ended. This file does the most urgent of that ahead of it.

const (
	proxyTimeout = 20 * time.Second
	serviceDial  = 100 * time.Millisecond
)

// runsDefaultControllers is false if the user has chosen the controllers, or the phases, so that nothing is done in their place.
func (s *Init) runsDefaultControllers(h *host.Host) bool {
	pod, err := manifest.Read(h, release.ControllerManager)
	return err == nil && s.Whole() && manifest.RunsDefaultControllers(pod)
}

// createControllerAccounts makes the accounts that a new controller manager would spend five seconds making
// behind its own rate limit, during which it signs nothing for a node that joins.
func (s *Init) createControllerAccounts(ctx context.Context, h *host.Host, client *cluster.Client) {
	if !s.runsDefaultControllers(h) {
		return
	}
	if err := client.CreateControllerAccounts(ctx, h.Quietly(), s.Node.Release.ControllerAccounts); err != nil {
		h.Log.Debugf("The controller manager will make its own accounts: %v", err)
	}
}

// isAhead reports whether the controllers had yet to begin when the add-ons were due. After an earlier attempt they may be at work.
func (s *Init) isAhead(ctx context.Context, h *host.Host) (bool, error) {
	return s.early.Get(func() (bool, error) {
		if h.DryRun() || !s.runsDefaultControllers(h) {
			return false, nil
		}
		client, err := s.client(ctx, h)
		if err != nil {
			return false, err
		}
		published, err := client.Get(ctx, h, addon.RootCA())
		return !published, err
	})
}

// startKubeProxy gives it a head start of some seconds over CoreDNS, whose pods only the controller manager can make.
// A connection to the API's Service that begins before kube-proxy has programmed that hangs for 30 seconds.
func (s *Init) startKubeProxy(ctx context.Context, h *host.Host) error {
	if ahead, err := s.isAhead(ctx, h); !ahead || s.Node.Cluster.Proxy.Disabled {
		return err
	}
	client, err := s.client(ctx, h)
	if err == nil {
		err = addon.StartProxy(ctx, h.Quietly(), client, s.Node)
	}
	if err != nil {
		h.Log.Debugf("The controller manager will start kube-proxy: %v", err)
	}
	return context.Cause(ctx)
}

// awaitServiceAddress holds CoreDNS back where kube-proxy gets no head start, until that has programmed the API's Service.
func (s *Init) awaitServiceAddress(ctx context.Context, h *host.Host) error {
	node := s.Node
	if !s.Whole() || node.Cluster.DNS.Disabled || node.Cluster.Proxy.Disabled || node.Registration.KubeletExtraArgs.Has("cloud-provider") {
		return nil
	}
	if ahead, err := s.isAhead(ctx, h); ahead || err != nil {
		return err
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
