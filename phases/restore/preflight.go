package restore

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/health"
	"slipway/app/check/preflight"
	"slipway/app/client/etcd"
	"slipway/app/machine/failover"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
)

func (s *Restore) preflight(ctx context.Context, h *host.Host) error {
	if s.Checkpoint != nil {
		s.showLostWrites(ctx, h)
	}
	if err := s.checkOldClusterGone(ctx, h); err != nil {
		return err
	}
	checks := preflight.WithoutExternalEtcd(preflight.Machine(s.Node, kubelet.ReadSettings(ctx, s.view)))
	checks = append(checks, preflight.Check{Name: "ControlPlaneEndpoint", Run: s.checkEndpointLeadsHere}, preflight.Check{Name: "LaterControlPlaneNodes", Run: s.checkLaterNodesAsked})
	checks = append(checks, preflight.Check{Name: "ReplacedKeys", Run: s.checkKeysStillCurrent})
	var images []string
	for _, component := range manifest.All {
		if pod := s.pods[component]; pod != nil {
			images = append(images, manifest.Container(pod).Image)
			for _, listener := range manifest.Ports(pod) {
				if !s.continuing && !s.RollBack && !h.Exists(manifest.Path(component)) {
					checks = append(checks, preflight.PortFree(listener.Host, listener.Port))
				}
			}
		}
	}
	h.Log.Infof("Checking this machine")
	if err := preflight.Run(ctx, h, checks, s.IgnorePreflightErrors); err != nil {
		return err
	}
	effect := "The cluster goes back to that time, and what this machine holds is moved aside."
	if s.store == nil {
		effect = "The files that it replaces are moved aside."
	}
	question := "Restore it here? " + effect
	if s.Checkpoint != nil {
		question = fmt.Sprintf("Take the whole cluster back to %s, and lose those writes?", s.Checkpoint.From)
	}
	if err := h.Confirm("%s", question); err != nil {
		return err
	}
	return preflight.Images(ctx, h, s.Node.Registration.CRISocket, images, corev1.PullIfNotPresent, false, s.IgnorePreflightErrors)
}

// checkEndpointLeadsHere finds an endpoint that is another control-plane node's own address.
// A load balancer or a floating address may well be silent until the control plane is back.
func (s *Restore) checkEndpointLeadsHere(ctx context.Context, _ *host.Host) preflight.Result {
	endpoint := s.Node.ClusterEndpoint()
	addresses := preflight.AddressesOf(ctx, endpoint.Host)
	if s.archive.Etcd == nil || slices.ContainsFunc(addresses, preflight.HasAddress) || etcd.Listens(ctx, endpoint.URL(), nil) {
		return preflight.Result{}
	}
	for _, member := range s.archive.Etcd.Members {
		own := api.Hosts(strings.Join(member.PeerURLs, ","))
		if slices.ContainsFunc(addresses, func(address netip.Addr) bool { return slices.Contains(own, address.String()) }) {
			return preflight.Failf("the cluster's endpoint %s is the address of %s, where nothing answers, so kubectl and the other nodes would not reach this one; "+
				"give this machine that address too, point the endpoint's name here, or restore a backup of %[2]s on a machine with its address", endpoint, member.Name)
		}
	}
	return preflight.Warnf("nothing answers at the cluster's endpoint %s; the restore can only finish once that leads to this machine", endpoint)
}

// checkLaterNodesAsked stands in for checkEndpointSilent on a machine where the endpoint of API failover leads nowhere yet.
func (s *Restore) checkLaterNodesAsked(_ context.Context, h *host.Host) preflight.Result {
	if !s.Node.UsesFailover() || s.store == nil || s.continuing || failover.Installed(h) {
		return preflight.Result{}
	}
	return preflight.Failf("this machine cannot tell whether the cluster lives on in a control-plane node that joined after the backup; " +
		"run `slipway failover install ADDRESS` for each such node, so that it is asked, or ignore this check if there is none")
}

// recheck is for an old cluster that came back after a kill. Once etcd has started here, what answers may be a node that has rejoined.
func (s *Restore) recheck(ctx context.Context, h *host.Host) error {
	if h.Exists(manifest.Path(release.Etcd)) {
		return nil
	}
	return s.checkOldClusterGone(ctx, h)
}

// checkOldClusterGone cannot be ignored, except for this machine's own control plane.
func (s *Restore) checkOldClusterGone(ctx context.Context, h *host.Host) error {
	own := s.Node.LocalEndpoint().URL()
	if s.store != nil {
		own = s.store.ClientURLs[0]
	}
	running := etcd.Listens(ctx, own, nil)
	if s.store != nil {
		var members etcd.Members = lo.Map(s.archive.Etcd.Members, func(member output.BackupMember, _ int) etcd.Member {
			return etcd.Member{Name: member.Name, PeerURLs: member.PeerURLs, ClientURLs: member.ClientURLs}
		})
		if running {
			members = slices.Concat(members, s.presentMembers(ctx, h), s.presentMembers(ctx, s.view))
		}
		if err := members.CheckOthersGone(ctx, s.view, s.store.Local); err != nil {
			return err
		}
	}
	if s.store != nil && !running {
		if err := s.checkEndpointSilent(ctx); err != nil {
			return err
		}
	}
	address, _ := netip.ParseAddr(s.archive.Address)
	switch {
	case running && !preflight.HasAddress(address):
		return report.Refused.WithFix(fmt.Errorf("%s of the old cluster still answers at %s", s.archive.Node, own), "restore on a machine that has that address, once the old one is gone")
	case !preflight.HasAddress(address):
		return report.Refused.WithFix(fmt.Errorf("this machine lacks the address %s, which the backup's certificates and its cluster's nodes rely on", s.archive.Address),
			"give it that address, or name one of its own with --address")
	case running && !s.continuing && !s.RollBack:
		return report.Refused.WithFix(fmt.Errorf("a control plane still answers on this machine, at %s", own),
			"if it has only lost its quorum, `slipway etcd recover` loses less; to replace it with the backup, pass --roll-back")
	}
	return nil
}

// checkEndpointSilent finds a cluster that lives on in nodes which have joined since the backup.
func (s *Restore) checkEndpointSilent(ctx context.Context) error {
	authorities, err := pki.ReadCerts(s.view, pki.Dir(s.Node.Cluster.CertificatesDir).Cert(pki.ClusterCA))
	if err != nil {
		return fmt.Errorf("in the backup, %w", err)
	}
	if endpoint := s.Node.ClusterEndpoint().URL(); health.ClusterServes(ctx, s.view.Log, endpoint, pki.Pool(authorities)) {
		return report.Refused.WithFix(fmt.Errorf("the backup's cluster still answers at %s, and a restore would start a second one beside it", endpoint),
			"add this machine to it with `slipway join --control-plane`; to continue here and lose the writes that only it has, first switch off its control-plane nodes")
	}
	return context.Cause(ctx)
}

// presentMembers finds the members that have joined since the backup, if the credentials on h open the member at this address.
func (s *Restore) presentMembers(ctx context.Context, h *host.Host) etcd.Members {
	client, err := etcd.Connect(h, s.pods[release.Etcd], node.MemberTimeout)
	if err != nil {
		return nil
	}
	defer client.Close()
	members, _ := client.Members(ctx, h)
	return members
}
