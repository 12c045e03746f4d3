// Package restore is `slipway backup restore`.
package restore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"filippo.io/age"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/base/report"
	"slipway/app/check/health"
	"slipway/app/check/preflight"
	"slipway/app/client/etcd"
	"slipway/app/converge/setup"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/saved/backup"
	"slipway/phases"
)

// Restore rebuilds a control-plane node from its backup, as a cluster of one.
type Restore struct {
	phases.Workflow
	Source     io.Reader
	Identities []age.Identity
	// RollBack allows replacing a control plane that runs here, or that this backup was restored to.
	RollBack              bool
	IgnorePreflightErrors []string

	setup.Setup
	archive  *backup.Backup
	snapshot *host.Scratch
	// view is this machine as it would be with the backup's files.
	view *host.Host
	pods map[release.Component]*corev1.Pod
	// store is nil if etcd is external.
	store  *etcd.Store
	record backup.Record
	// continuing means that record is that of an earlier run with this backup.
	continuing bool
}

// Phases lists what a restore does. All that can fail for a bad backup comes before the first stop.
func (s *Restore) Phases() []phases.Phase {
	placing := []phases.Phase{
		{Name: "preflight", Run: s.preflight},
		{Name: "snapshot", Run: s.stageData},
		{Name: "mark-unfinished", Run: s.mark(func(*backup.Record) {})},
		{Name: "stop", Run: s.stop},
		{Name: "files", Run: s.placeFiles},
		{Name: "certs", Run: s.renewExpired},
		{Name: "etcd", Run: s.placeData},
		{Name: "mark-placed", Run: s.mark(func(r *backup.Record) { r.Placed = true })},
	}
	if s.record.Placed {
		placing = []phases.Phase{{Name: "preflight", Run: s.recheck}}
	}
	return append(placing, []phases.Phase{
		{Name: "start", Run: s.start},
		{Name: "wait-control-plane", Run: s.AwaitControlPlane},
		{Name: "kubelet-finalize", Run: s.finalizeKubelet},
		{Name: "other-nodes", Run: func(ctx context.Context, h *host.Host) error {
			return s.ReleaseOtherNodes(ctx, h, kubeconfig.AdminPath)
		}},
		{Name: "mark-finished", Run: s.mark(func(r *backup.Record) { r.Finished = true })},
	}...)
}

// Run does what is still to do. After a restore of the same backup has finished, it only checks the node's health.
func (s *Restore) Run(ctx context.Context, h *host.Host) (err error) {
	s.Started = time.Now()
	if err := preflight.RequireRoot(ctx, h, s.IgnorePreflightErrors); err != nil {
		return err
	}
	defer func() {
		if s.snapshot != nil {
			_ = s.snapshot.Close()
		}
	}()
	if err := s.verify(ctx, h); err != nil {
		return err
	}
	if err := s.recall(h); err != nil {
		return err
	}
	switch {
	case s.record.Finished:
		h.Log.Infof("This backup has been restored here already; nothing was changed. To go back to it again, pass --roll-back")
		return s.AwaitControlPlane(ctx, h)
	case s.continuing && s.RollBack && s.record.Placed:
		h.Log.Infof("Going on with a restore that did not finish, and keeping what has been written since; after that, --roll-back goes back again")
	case s.continuing:
		h.Log.Infof("Going on with a restore that did not finish")
	}
	if err := s.RunPhases(ctx, h, s.Phases()); err != nil {
		return err
	}
	h.Donef("The control plane is up")
	return nil
}

// verify reads the whole archive, which may be a pipe, and learns the node from it.
func (s *Restore) verify(ctx context.Context, h *host.Host) (err error) {
	s.archive, err = backup.Read(ctx, s.Source, s.Identities, func(header *backup.Header) (_ io.Writer, err error) {
		if h.DryRun() {
			return io.Discard, nil
		}
		s.snapshot, err = h.Scratch(header.Etcd.DataDir)
		return s.snapshot, err
	})
	if err != nil {
		return err
	}
	h.Log.Infof("Verified %s", s.archive)
	s.archive.Warn(h.Log)

	s.view, s.pods = h.Trial(), map[release.Component]*corev1.Pod{}
	for _, file := range s.archive.Files {
		if err := s.view.WriteFile(ctx, host.File{Path: file.Path, Data: file.Data, Opaque: true}); err != nil {
			return err
		}
	}
	for _, component := range manifest.All {
		if s.archive.File(manifest.Path(component)) != nil {
			if s.pods[component], err = manifest.Read(s.view, component); err != nil {
				return fmt.Errorf("in the backup, %w", err)
			}
		}
	}
	if s.archive.Etcd != nil {
		if s.store = new(etcd.StoreOf(s.pods[release.Etcd])); s.store.DataDir != s.archive.Etcd.DataDir {
			return errors.New("the backup's header and its etcd manifest name different data directories")
		}
	}
	config := &api.Config{Cluster: new(s.archive.Cluster)}
	config.Cluster.KubernetesVersion = s.archive.KubernetesVersion
	if config.Kubelet, err = api.ParseDocument(s.archive.File(kubelet.ConfigFile).Data); err != nil {
		return fmt.Errorf("in the backup, %s: %w", kubelet.ConfigFile, err)
	}
	s.Node, err = node.With(s.view, config)
	return err
}

// recall takes up the record of an earlier run, unless the data that it put here has gone since.
func (s *Restore) recall(h *host.Host) error {
	earlier, err := backup.ReadRecord(h)
	dataGone := earlier.Placed && s.store != nil && s.store.Label(h) != earlier.Attempt
	s.continuing = earlier.Backup == s.archive.ID && !dataGone && (!s.RollBack || !earlier.Finished)
	if s.record = earlier; !s.continuing {
		s.record = backup.Record{Backup: s.archive.ID, Attempt: s.Started.UTC().Format(record.StampLayout)}
	}
	return err
}

func (s *Restore) mark(edit func(*backup.Record)) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		edit(&s.record)
		return s.record.Write(ctx, h)
	}
}

func (s *Restore) preflight(ctx context.Context, h *host.Host) error {
	if err := s.checkOldClusterGone(ctx, h); err != nil {
		return err
	}
	checks := preflight.WithoutExternalEtcd(preflight.Machine(s.Node, kubelet.ReadSettings(ctx, s.view)))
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
	if err := h.Confirm("Restore it here? %s", effect); err != nil {
		return err
	}
	return preflight.Images(ctx, h, s.Node.Registration.CRISocket, images, corev1.PullIfNotPresent, false, s.IgnorePreflightErrors)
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
			"give it that address, or restore the backup of another control-plane node")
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
	if endpoint := s.Node.ClusterEndpoint().URL(); health.ClusterServes(ctx, endpoint, pki.Pool(authorities)) {
		return report.Refused.WithFix(fmt.Errorf("the backup's cluster still answers at %s, and a restore would start a second one beside it", endpoint),
			"add this machine to it with `slipway join --control-plane`; to go on here and lose what only it holds, first switch off its control-plane nodes")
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
