package join

import (
	"context"

	"golang.org/x/sync/errgroup"

	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
	"slipway/app/objects/certshare"
)

func (s *Join) downloadCerts(ctx context.Context, h *host.Host) error {
	// The Secret and its key expire, so an attempt that is resumed does without them if it can.
	if s.certificateKey() == "" || s.client == nil || s.Resuming() && s.checkSharedFiles(h) == nil {
		return nil
	}
	return certshare.Download(ctx, h, s.client, &s.Node.Cluster, s.certificateKey())
}

func (s *Join) certs(ctx context.Context, h *host.Host) error {
	if err := s.checkSharedFiles(h); err != nil {
		return err
	}
	var group errgroup.Group
	for _, spec := range pki.Specs {
		if spec.Issuer != "" {
			group.Go(func() error { return pki.Ensure(ctx, h, s.Node, spec, s.Outdated()) })
		}
	}
	return group.Wait()
}

func (s *Join) kubeconfigs(ctx context.Context, h *host.Host) error {
	if err := s.checkSharedFiles(h); err != nil {
		return err
	}
	var group errgroup.Group
	for _, spec := range kubeconfig.Specs {
		if spec.File != kubeconfig.Kubelet && spec.File != kubeconfig.SuperAdmin {
			group.Go(func() error { return kubeconfig.Ensure(ctx, h, s.Node, kubeconfig.Dir, spec, s.Outdated()) })
		}
	}
	return group.Wait()
}

// admin has more rights than the bootstrap credentials. It is nil in a dry run that found no cluster.
func (s *Join) admin(h *host.Host) (*cluster.Client, error) {
	if s.client == nil {
		return nil, nil
	}
	return cluster.Open(h, kubeconfig.AdminPath, s.Node.Timeouts.KubernetesAPICall.Duration)
}

func (s *Join) markControlPlane(ctx context.Context, h *host.Host) error {
	// A script for an older kubeadm has no phase that waits for a kubelet which calls the local API server.
	if !s.Whole() && h.Exists(kubeconfig.Path(kubeconfig.BootstrapKubelet)) {
		if err := s.awaitRegistration(ctx, h); err != nil {
			return err
		}
	}
	admin, err := s.admin(h)
	if err != nil {
		return err
	}
	return converge.MarkControlPlane(ctx, h, admin, s.Node, !s.Whole())
}
