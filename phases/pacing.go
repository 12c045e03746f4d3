package phases

import (
	"context"
	"errors"
	"net"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/cluster"
	"slipway/app/cri"
	"slipway/app/health"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/wait"
)

// This file holds the steps that keep one component from sitting out a long timer for another.

const (
	proxyPatience = 20 * time.Second
	serviceDial   = 100 * time.Millisecond
)

// hurryControllers makes the accounts that a new controller manager would spend five seconds making
// behind its own rate limit, during which it signs nothing for a node that joins.
func (s *Init) hurryControllers(ctx context.Context, h *host.Host, client *cluster.Client) {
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
	node := s.node
	if h.DryRun() || !s.Whole() || node.Cluster.DNS.Disabled || node.Cluster.Proxy.Disabled ||
		node.Registration.KubeletExtraArgs.Has("cloud-provider") || !hasPodNetwork(ctx, h, node) {
		return nil
	}
	address := net.JoinHostPort(node.Cluster.Networking.APIServiceIP().String(), "443")
	err := wait.For(ctx, h.Log, "kube-proxy", proxyPatience, func(ctx context.Context) error {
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

func hasPodNetwork(ctx context.Context, h *host.Host, node *api.Node) bool {
	runtime, err := cri.Dial(h, node.Registration.CRISocket)
	if err != nil {
		return false
	}
	defer runtime.Close()
	info, err := runtime.Info(ctx)
	return err == nil && info.NetworkProblem == ""
}

// hurryBootstrap restarts a kubelet that has been asking its own API server for a certificate since
// before that was up, and by now pauses for longer between attempts than a restart takes.
func (s *Join) hurryBootstrap(ctx context.Context, h *host.Host) error {
	if !s.usesLocalAPI() || !s.Whole() || h.Exists(kubelet.ClientCert) {
		return nil
	}
	if !h.DryRun() {
		err := s.watching(ctx, h, components(s.node), func(ctx context.Context) error {
			return s.awaitLocalAPI(ctx, h)
		})
		if service, _ := h.Service(ctx, kubelet.ServiceName); err != nil || !service.Running || h.Exists(kubelet.ClientCert) {
			return err
		}
	}
	return h.ControlService(ctx, host.Restart, kubelet.ServiceName)
}

// awaitLocalAPI returns once this node's API server accepts the bootstrap credentials, which is a second or
// two before it is ready. If it is ready and refuses them, the kubelet's own complaint will say why.
func (s *Join) awaitLocalAPI(ctx context.Context, h *host.Host) error {
	local, err := s.client.At(s.node.LocalEndpoint().URL())
	if err != nil {
		return err
	}
	probe, err := health.For(h, release.APIServer)
	if err != nil || probe.URL == "" {
		return err
	}
	return wait.For(ctx, h.Log, string(release.APIServer), s.node.Timeouts.ControlPlaneComponentHealthCheck.Duration, func(ctx context.Context) error {
		if local.Ping(ctx) == nil {
			return nil
		}
		return probe.Check(ctx)
	})
}
