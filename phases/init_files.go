package phases

import (
	"context"
	"slices"

	"slipway/app/etcd"
	"slipway/app/host"
	"slipway/app/kubeconfig"
	"slipway/app/kubelet"
	"slipway/app/pki"
)

func (s *Init) preflight(ctx context.Context, h *host.Host) error {
	if err := checkRoot(ctx, h, s.node.Registration.IgnorePreflightErrors); err != nil {
		return err
	}
	checks, err := s.machineChecks(ctx, h)
	if err != nil {
		return err
	}
	return s.examine(ctx, h, slices.Concat(checks, s.vacancy()), s.difference)
}

func (s *Init) certPhases() []Phase {
	var list []Phase
	for _, spec := range pki.Specs {
		after := atOnce
		if spec.Issuer != "" {
			after = []string{"certs/" + pki.Name(spec.Issuer)}
		}
		list = append(list, Phase{Name: pki.Name(spec.File), Summary: "Make " + spec.Purpose, After: after,
			Run: func(ctx context.Context, h *host.Host) error { return pki.Ensure(ctx, h, s.node, spec, s.outdated()) }})
	}
	return append(list, Phase{Name: pki.ServiceAccount, Summary: "Make the key pair that signs service account tokens", After: atOnce,
		Run: func(ctx context.Context, h *host.Host) error {
			return pki.EnsureServiceAccountKey(ctx, h, &s.node.Cluster)
		}})
}

func (s *Init) kubeconfigPhases() []Phase {
	var list []Phase
	for _, spec := range kubeconfig.Specs {
		list = append(list, Phase{Name: spec.Name(), Summary: "Make the kubeconfig for " + spec.Purpose, After: atOnce,
			Run: func(ctx context.Context, h *host.Host) error {
				if spec.File == kubeconfig.Kubelet && s.resuming() {
					if err := s.forgetOtherIdentity(ctx, h); err != nil {
						return err
					}
				}
				return kubeconfig.Ensure(ctx, h, s.node, s.KubeconfigDir, spec, s.outdated())
			}})
	}
	return list
}

func (s *Init) forgetOtherIdentity(ctx context.Context, h *host.Host) error {
	ca, err := pki.Dir(s.node.Cluster.CertificatesDir).Authority(h, pki.ClusterCA)
	if err != nil {
		return err
	}
	return kubelet.ForgetOtherIdentity(ctx, h, s.node.Registration.Name, ca)
}

func (s *Init) kubeletStart(ctx context.Context, h *host.Host) error {
	if err := s.writeKubeletFiles(ctx, h); err != nil {
		return err
	}
	return s.startKubelet(ctx, h, kubeletKubeconfig)
}

func (s *Init) waitControlPlane(ctx context.Context, h *host.Host) error {
	if err := s.awaitControlPlane(ctx, h); err != nil || !s.resuming() || h.DryRun() || localDataDir(s.node) == "" {
		return err
	}
	// Etcd remembers the address of an earlier attempt, and would hand it to members that join.
	client, local, err := etcd.ConnectLocal(h, pki.Dir(s.node.Cluster.CertificatesDir), s.node.Timeouts.EtcdAPICall.Duration)
	if err != nil {
		return err
	}
	defer client.Close()
	members, err := client.Members(ctx, h)
	if _, known := members.ByPeerURL(local.PeerURL); err != nil || known || len(members) != 1 {
		return err
	}
	return client.SetPeerURL(ctx, h, members[0], local.PeerURL)
}

// followRotation restarts the kubelet only when called by name. Within init the kubelet
// has been using that very certificate since its start.
func (s *Init) followRotation(ctx context.Context, h *host.Host) error {
	rotates, err := kubelet.FollowRotation(ctx, h, kubeletKubeconfig)
	if err != nil || !rotates || s.Whole() {
		return err
	}
	return kubelet.EnsureRunning(ctx, h, kubeletKubeconfig)
}
