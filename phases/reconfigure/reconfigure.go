// Package reconfigure is `slipway reconfigure`, which brings a running node in line with a config.
package reconfigure

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/credential"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/objects/drift"
	"slipway/app/saved/checkpoint"
	"slipway/app/saved/unfinished"
)

// Reconfigure brings a running node in line with a config: a file's, or the one stored in the cluster.
type Reconfigure struct {
	// Config has an InitConfiguration and a ClusterConfiguration; its Origins tell which a file held.
	Config     *api.Config
	Kubeconfig string
	// SetFlags and DropFlags edit those that the kubelet has.
	SetFlags  api.Args
	DropFlags []string
	// Differs is set by Run if anything was not as the config says.
	Differs bool

	converge.Change
	// stored is the node as the cluster's config has it. Change.Node is as it should be.
	stored  *api.Node
	resumed bool
}

// Run shows the difference, asks, and applies it. The stored config changes last.
func (s *Reconfigure) Run(ctx context.Context, h *host.Host) error {
	if err := s.prepare(ctx, h); err != nil {
		return err
	}
	preview := h.AsDryRun()
	plan, err := s.plan(ctx, preview)
	if err == nil {
		err = s.applyAll(ctx, preview, plan)
	}
	if err != nil {
		return err
	}
	h.Adopt(preview)
	if s.Differs = len(preview.Changes()) > 0; !s.Differs {
		h.Log.Infof("This node is as the config says; nothing was changed")
		s.nameLaggingNodes(ctx, h)
		return s.finish(ctx, h)
	}
	if err := s.showEdits(ctx, h); err != nil {
		return err
	}
	if !s.Remembered && !s.PatchesGiven {
		h.Log.Warnf("this node has no record of its patches; if the changes above undo some, name their directory with --patches")
	}
	if err := h.Confirm("Make these changes?"); err != nil || h.DryRun() {
		return err
	}
	// The node may have changed while the question stood.
	restartsEtcd := slices.Contains(plan.Restarts, release.Etcd)
	if plan, err = s.plan(ctx, h.Quietly()); err != nil {
		return err
	}
	if err := preflight.Images(ctx, h, s.Node.Registration.CRISocket, plan.NewImages(), s.Node.Registration.ImagePullPolicy, false, nil); err != nil {
		return err
	}
	version := s.Node.Release.String()
	if err := s.Save(ctx, h, checkpoint.Checkpoint{Command: checkpoint.Reconfigure, From: version, To: version}, restartsEtcd); err != nil {
		return err
	}
	if err := s.Remember(ctx, h); err != nil {
		return err
	}
	if err := s.applyAll(ctx, h, plan); err != nil {
		return err
	}
	h.Log.Infof("Done. This node is now as the config says")
	if err := s.finish(ctx, h); err != nil {
		return err
	}
	if !s.nameLaggingNodes(ctx, h) && s.fromFile() {
		h.Log.Infof("Next, run `slipway reconfigure` on the other nodes, one at a time")
	}
	return nil
}

// showEdits tells the edits by hand from the rest of the difference. That takes a node which is meant to be as the stored config says.
func (s *Reconfigure) showEdits(ctx context.Context, h *host.Host) error {
	if !s.fromFile() || s.PatchesGiven {
		return nil
	}
	stored := s.Description
	stored.Node, stored.KubeletFlags = s.stored, node.FlagsKept
	_, err := converge.ShowEdits(ctx, h, stored, s.stored, append(slices.Clone(manifest.Components(s.stored)), release.Kubelet)...)
	return err
}

// nameLaggingNodes reports whether it has found any. A worker may not look at other nodes.
func (s *Reconfigure) nameLaggingNodes(ctx context.Context, h *host.Host) bool {
	if !s.Node.ControlPlane || h.DryRun() {
		return false
	}
	lag, err := drift.OfOtherNodes(ctx, h, s.Client, s.Node)
	if err != nil {
		h.Log.Warnf("cannot tell which other nodes lack the config: %v", err)
	}
	if len(lag.Unknown) > 0 {
		h.Log.Warnf("these kubelets did not say which settings they have: %s", report.List(lag.Unknown))
	}
	if len(lag.Nodes) > 0 {
		h.Log.Infof("Next, run `slipway reconfigure` on the other nodes that differ from the config, one at a time: %s", lag)
	}
	return len(lag.Nodes) > 0
}

func (s *Reconfigure) prepare(ctx context.Context, h *host.Host) (err error) {
	own := s.Config.Init
	if err := preflight.RequireRoot(ctx, h, nil); err != nil {
		return err
	}
	if err := s.Recover(ctx, h, own.Timeouts, own.Patches); err != nil {
		return err
	}
	s.resumed = s.Saved != nil
	if s.Client, err = cluster.Open(h, node.Kubeconfig(h, s.Kubeconfig), own.Timeouts.KubernetesAPICall.Duration); err != nil {
		return err
	}
	if s.stored, err = node.Read(ctx, h, s.Client); err != nil {
		return err
	}
	return s.merge(h)
}

// plan renders every file, and refuses what a running cluster cannot follow.
func (s *Reconfigure) plan(ctx context.Context, h *host.Host) (*converge.Plan, error) {
	if !s.Config.Origins.Has(api.InitKind) {
		s.KubeletFlags = node.FlagsKept
	}
	files, err := converge.Render(ctx, h, s.Description, append(slices.Clone(manifest.Components(s.Node)), release.Kubelet)...)
	if err == nil {
		files, err = s.editFlags(ctx, h, files)
	}
	if err != nil {
		return nil, err
	}
	plan, err := s.Plan(ctx, h, files)
	if err != nil {
		return nil, err
	}
	plan.StoresConfig, plan.Timeout = s.fromFile(), s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration
	if err := s.refuse(h, plan); err != nil {
		return nil, err
	}
	certs, err := s.reissued(h)
	plan.Files = slices.Concat(certs, files)
	return plan, err
}

// reissued returns the certificates whose names are not the config's. Only a file can take a name
// away: the stored config does not say which names were added by hand.
func (s *Reconfigure) reissued(h *host.Host) (files []host.File, err error) {
	dir := pki.Dir(s.Node.Cluster.CertificatesDir)
	for _, spec := range pki.Specs {
		if !s.Node.ControlPlane || spec.Issuer == "" || !spec.NeededBy(&s.Node.Cluster) || len(spec.Identity(s.Node).SANs) == 0 {
			continue
		}
		each := credential.Credential{Issuer: spec.Issuer, Path: dir.Cert(spec.File), KeyPath: dir.Key(spec.File)}
		chain, err := pki.ReadCerts(h, each.Path)
		if err != nil {
			return nil, err
		}
		wanted, have := spec.Identity(s.Node), pki.IdentityOf(chain[0]).SANs
		added := wanted.MissingFrom(chain[0])
		dropped := lo.Ternary(s.Config.Origins.Has(api.ClusterKind), lo.Without(have, wanted.SANs...), nil)
		if len(added)+len(dropped) == 0 {
			continue
		}
		sans := append(lo.Without(have, dropped...), added...)
		renewed, err := each.Renewed(h, &s.Node.Cluster, credential.Renewal{SANs: sans})
		if errors.Is(err, credential.ErrNotOurs) && len(added) == 0 {
			continue
		} else if err != nil {
			return nil, err
		}
		h.Log.Infof("The names in %s differ: %s", each.Path,
			strings.TrimSpace(strings.Join(append([]string{""}, added...), " +")+strings.Join(append([]string{""}, dropped...), " -")))
		files = append(files, renewed...)
	}
	return files, nil
}

func (s *Reconfigure) applyAll(ctx context.Context, h *host.Host, plan *converge.Plan) error {
	err := s.Apply(ctx, h, plan)
	if err == nil && s.fromFile() {
		err = s.OrRollBack(ctx, h, s.addons(ctx, h))
	}
	if err != nil {
		return err
	}
	return s.WithRoom(ctx, h, s.store)
}

func (s *Reconfigure) finish(ctx context.Context, h *host.Host) error {
	if s.PatchesGiven {
		if err := s.Remember(ctx, h); err != nil {
			return err
		}
		if err := converge.NotePatches(ctx, h, s.Client, s.Description); err != nil {
			return err
		}
	}
	if s.Saved == nil {
		return nil
	}
	if err := unfinished.Remove(ctx, h); err != nil {
		return err
	}
	return s.Saved.Mark(ctx, h, checkpoint.Done)
}

// fromFile reports whether a file holds any of the documents that the whole cluster shares.
func (s *Reconfigure) fromFile() bool {
	return slices.ContainsFunc([]api.Kind{api.ClusterKind, api.KubeletKind, api.ProxyKind}, s.Config.Origins.Has)
}
