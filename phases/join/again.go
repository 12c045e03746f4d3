package join

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/converge/setup"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/objects/discovery"
	"slipway/app/objects/token"
)

// confirmFinished reports whether an established node has joined as the config says, and is healthy.
// It needs no token, which may have expired. A node that differs is refused unless the checks are ignored.
func (s *Join) confirmFinished(ctx context.Context, h *host.Host) (finished bool, err error) {
	// Only what the JoinConfiguration decides is compared: the cluster's documents may have moved on.
	own := api.Config{Join: s.Config.Join, Cluster: &api.ClusterConfiguration{}}
	s.Node = own.Node(release.Newest())
	difference := append(s.difference(ctx, h), s.changedPatches()...)
	if difference != nil {
		if !s.Includes("preflight") {
			return false, nil
		}
		checks := append(s.ownFiles(), preflight.PortFree("", setup.DefaultKubeletPort))
		if err := preflight.Run(ctx, h.Silently(), checks, s.Node.Registration.IgnorePreflightErrors); err != nil {
			return false, setup.Refusal(err, difference)
		}
		return false, nil
	}
	if err := s.renewServingCert(ctx, h); err != nil {
		return false, err
	}
	// A node that has joined has no reason to take minutes.
	s.Node.Timeouts.TLSBootstrap = s.Node.Timeouts.KubernetesAPICall
	err = s.Awaiting(ctx, h, nil, func(ctx context.Context) error {
		client, err := s.awaitCertificate(ctx, h)
		if err != nil {
			return err
		}
		if err := s.awaitOwnNode(ctx, h, client); err != nil {
			return err
		}
		return s.reportOnNode(ctx, h, client)
	})
	if err == nil {
		err = s.AwaitControlPlane(ctx, h)
	}
	if err != nil {
		return false, fmt.Errorf("this node has joined as the config says, but is not healthy: %w", err)
	}
	outcome := lo.Ternary(len(h.Changes()) == 0, "nothing was changed", "only its serving certificate needed a change")
	h.Log.Infof("This node has joined the cluster as %s already; %s", s.Node.Registration.Name, outcome)
	if dir := s.Config.Join.Patches.Directory; dir != "" && !s.Remembered {
		h.Log.Infof("It has no record of its patches, so they were not compared; `slipway reconfigure --patches %s` applies any that have changed", dir)
	}
	return true, nil
}

func (s *Join) difference(ctx context.Context, h *host.Host) []string {
	file, err := kubeconfig.Load(h, kubeconfig.KubeletPath)
	if err != nil {
		return []string{err.Error()}
	}
	name, nameErr := kubelet.NodeName(h)
	flags, flagsErr := kubelet.ReadFlags(h)
	hostname, hostnameErr := kubelet.Hostname()
	var inviteErr error
	s.Invitation, inviteErr = token.Invite(h, file)
	if err = cmp.Or(nameErr, flagsErr, hostnameErr, inviteErr); err == nil {
		err = s.checkSameCluster(ctx, h, file)
	}
	if err != nil {
		return []string{err.Error()}
	}
	have := &api.Node{Registration: api.NodeRegistration{Name: name, CRISocket: cmp.Or(kubelet.Socket(h), s.Node.Registration.CRISocket)}}
	if pod, err := manifest.Read(h, release.APIServer); err == nil {
		have.ControlPlane, have.Local = true, manifest.LocalAPI(pod)
	}
	view, _ := kubelet.ReadConfig(h)
	if view == nil {
		return []string{kubelet.ConfigFile + " is absent or damaged"}
	}
	return report.Lines(report.Diff("node", summarize(have, flags), summarize(s.Node, kubelet.Flags(s.Node, hostname, view.RegisterWithTaints)), report.DiffContext))
}

// checkSameCluster compares the CA that the config vouches for with the one that the kubelet trusts.
func (s *Join) checkSameCluster(ctx context.Context, h *host.Host, own *kubeconfig.File) error {
	trusted, err := own.Authorities(h)
	if err != nil {
		return err
	}
	config := s.Config.Join.Discovery
	switch {
	case config.File != nil:
		given, err := discovery.ReadFile(ctx, h, config.File.KubeConfigPath, node.ShortTimeout)
		if err != nil {
			return err
		}
		if named, err := given.Authorities(h); err != nil || pki.ShareAuthority(named, trusted) {
			return err
		}
	case len(config.BootstrapToken.CACertHashes) > 0:
		if slices.ContainsFunc(trusted, func(ca *x509.Certificate) bool { return discovery.IsPinned(config.BootstrapToken.CACertHashes, ca) }) {
			return nil
		}
	default:
		return discovery.Verify(ctx, config.BootstrapToken.APIServerEndpoint, trusted)
	}
	return fmt.Errorf("this node belongs to the cluster at %s, which has another CA", own.Cluster.Server)
}

// summarize leaves out the flags that depend on the version, and those that count only at registration.
func summarize(node *api.Node, flags api.Args) string {
	role := "worker"
	if node.ControlPlane {
		role, flags = "control plane at "+node.LocalEndpoint().String(), flags.Without(kubelet.TaintsFlag)
	}
	text := fmt.Sprintf("name: %s\nrole: %s\nCRI socket: %s\n", node.Registration.Name, role, node.Registration.CRISocket)
	for _, flag := range flags.Without(kubelet.PauseFlag, kubelet.SocketFlag, kubelet.NameFlag).Sorted().Strings() {
		text += "kubelet flag: " + flag + "\n"
	}
	return text
}
