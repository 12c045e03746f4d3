package initialize

import (
	"context"
	"slices"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/preflight"
	"slipway/app/client/etcd"
	"slipway/app/machine/encryption"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/phases"
)

func (s *Init) preflight(ctx context.Context, h *host.Host) error {
	if err := preflight.RequireRoot(ctx, h, s.Node.Registration.IgnorePreflightErrors); err != nil {
		return err
	}
	checks, err := s.MachineChecks(ctx, h)
	if err != nil {
		return err
	}
	return s.Examine(ctx, h, slices.Concat(checks, s.podNetworkChecks(), s.PortAndFileChecks()), s.difference, s.podNetworkImages()...)
}

// makeKeysAhead is for a node that needs every key: one for each certificate and kubeconfig, and the service accounts'.
func (s *Init) makeKeysAhead(h *host.Host) {
	config := &s.Node.Cluster
	if s.Includes("certs/ca") && !h.Exists(pki.Dir(config.CertificatesDir).Cert(pki.ClusterCA)) {
		certs := lo.CountBy(pki.Specs, func(spec pki.Spec) bool { return spec.NeededBy(config) })
		pki.MakeAhead(config.KeyAlgorithm(), certs+len(kubeconfig.Specs)+1)
	}
}

func (s *Init) certPhases() []phases.Phase {
	var list []phases.Phase
	for _, spec := range pki.Specs {
		after := lo.Ternary(spec.Issuer == "", phases.AtOnce, []string{"certs/" + pki.Name(spec.Issuer)})
		list = append(list, phases.Phase{Name: pki.Name(spec.File), Summary: "Make " + spec.Purpose, After: after,
			Run: func(ctx context.Context, h *host.Host) error { return pki.Ensure(ctx, h, s.Node, spec, s.Outdated()) }})
	}
	return append(list, phases.Phase{Name: pki.ServiceAccount, Summary: "Make the key pair that signs service account tokens", After: phases.AtOnce,
		Run: func(ctx context.Context, h *host.Host) error {
			// Scripts that name each phase of kubeadm's have none for the encryption key.
			if err := encryption.Ensure(ctx, h, &s.Node.Cluster, func() bool { return s.hasData(ctx, h) }); err != nil {
				return err
			}
			return pki.EnsureServiceAccountKey(ctx, h, &s.Node.Cluster)
		}})
}

// hasData reports whether Secrets may be stored that a new key could not read. An external etcd that does not answer is left to preflight.
func (s *Init) hasData(ctx context.Context, h *host.Host) bool {
	if s.Established() || s.Node.EtcdDataDir() != "" {
		return s.Established() || etcd.HasData(h, s.Node.EtcdDataDir())
	}
	counts, _ := node.CountSecrets(ctx, h, manifest.Render(s.Node, release.APIServer, manifest.Facts{}), node.ShortTimeout)
	delete(counts, encryption.Plain)
	return len(counts) > 0
}

func (s *Init) kubeconfigPhases() []phases.Phase {
	return lo.Map(kubeconfig.Specs, func(spec kubeconfig.Spec, _ int) phases.Phase {
		return phases.Phase{Name: spec.Name(), Summary: "Make the kubeconfig for " + spec.Purpose, After: phases.AtOnce,
			Run: func(ctx context.Context, h *host.Host) error {
				if spec.File == kubeconfig.Kubelet && s.Resuming() {
					if err := s.forgetOtherIdentity(ctx, h); err != nil {
						return err
					}
				}
				return kubeconfig.Ensure(ctx, h, s.Node, s.KubeconfigDir, spec, s.Outdated())
			}}
	})
}

func (s *Init) forgetOtherIdentity(ctx context.Context, h *host.Host) error {
	ca, err := pki.Dir(s.Node.Cluster.CertificatesDir).Authority(h, pki.ClusterCA)
	if err != nil {
		return err
	}
	return kubelet.ForgetOtherIdentity(ctx, h, s.Node.Registration.Name, ca)
}

func (s *Init) kubeletStart(ctx context.Context, h *host.Host) error {
	if err := phases.InOrder(ctx, h, s.StartFailover, s.Writing(release.Kubelet)); err != nil {
		return err
	}
	return s.StartKubelet(ctx, h, kubeconfig.KubeletPath)
}

func (s *Init) waitControlPlane(ctx context.Context, h *host.Host) error {
	if s.kubeletFailure != nil {
		return s.kubeletFailure
	}
	if err := s.AwaitControlPlane(ctx, h); err != nil || !s.Resuming() || h.DryRun() || s.Node.EtcdDataDir() == "" {
		return err
	}
	// Etcd remembers the address of an earlier attempt, and would hand it to members that join.
	client, members, err := node.ExamineEtcd(ctx, h, s.Node, s.Node.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return err
	}
	defer client.Close()
	if _, known := members.ByPeerURL(client.Local.PeerURL); known || len(members) != 1 {
		return nil
	}
	return client.SetPeerURL(ctx, h, members[0], client.Local.PeerURL)
}

// followRotation restarts the kubelet only when called by name. Within init the kubelet
// has been using that very certificate since its start.
func (s *Init) followRotation(ctx context.Context, h *host.Host) error {
	rotates, err := kubelet.FollowRotation(ctx, h, kubeconfig.KubeletPath)
	if err != nil || !rotates || s.Whole() {
		return err
	}
	return kubelet.EnsureRunning(ctx, h, kubeconfig.KubeletPath)
}
