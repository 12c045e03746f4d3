// Package reconfigure is `slipway reconfigure`, which brings a running node in line with a config.
package reconfigure

import (
	"context"
	"slices"
	"strings"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/converge/rollout"
	"slipway/app/machine/credential"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/saved/checkpoint"
	"slipway/app/saved/unfinished"
)

// Reconfigure brings a running node in line with a config: a file's, or the one stored in the cluster.
type Reconfigure struct {
	// Config has an InitConfiguration and a ClusterConfiguration; its Origins tell which a file held.
	Config     *api.Config
	Kubeconfig string
	// Differs is set by Run if anything was not as the config says.
	Differs bool

	converge.Change
	// stored is the node as the cluster's config has it. Change.Node is as it should be.
	stored  *api.Node
	client  *cluster.Client
	patches *patch.Set
	resumed bool
}

// Run shows the difference, asks, and applies it. The stored config changes last.
func (s *Reconfigure) Run(ctx context.Context, h *host.Host) error {
	if err := s.prepare(ctx, h); err != nil {
		return err
	}
	swap, err := s.plan(ctx, h)
	if err != nil {
		return err
	}
	preview := h.AsDryRun()
	if err := s.applyAll(ctx, preview, swap); err != nil {
		return err
	}
	if s.Differs = len(preview.Changes()) > 0; !s.Differs {
		h.Log.Infof("This node is as the config says; nothing was changed")
		return s.finish(ctx, h)
	}
	if h.DryRun() {
		return nil
	}
	if err := h.Confirm("Make these changes?"); err != nil {
		return err
	}
	if err := s.client.CheckConfigUnchanged(ctx, h); err != nil {
		return err
	}
	affected, err := swap.Affected(ctx, h)
	if err != nil {
		return err
	}
	version := s.Node.Release.String()
	if err := s.Save(ctx, h, checkpoint.Checkpoint{Command: checkpoint.Reconfigure, From: version, To: version}, slices.Contains(affected, release.Etcd)); err != nil {
		return err
	}
	if err := s.applyAll(ctx, h, swap); err != nil {
		return err
	}
	if s.fromFile() {
		h.Log.Infof("Done. Next, run `slipway reconfigure` on the other nodes, one at a time")
	} else {
		h.Log.Infof("Done. This node is now as the config says")
	}
	return s.finish(ctx, h)
}

func (s *Reconfigure) prepare(ctx context.Context, h *host.Host) (err error) {
	own := s.Config.Init
	if err := preflight.RequireRoot(ctx, h, nil); err != nil {
		return err
	}
	if s.patches, err = patch.Load(h, own.Patches.Directory); err != nil {
		return err
	}
	if err := s.Recover(ctx, h, own.Timeouts); err != nil {
		return err
	}
	s.resumed = s.Saved != nil
	if s.client, err = cluster.Open(h, node.Kubeconfig(h, s.Kubeconfig), own.Timeouts.KubernetesAPICall.Duration); err != nil {
		return err
	}
	if s.stored, err = node.Read(ctx, h, s.client); err != nil {
		return err
	}
	return s.merge(h)
}

// plan renders every file, and refuses what a running cluster cannot follow.
func (s *Reconfigure) plan(ctx context.Context, h *host.Host) (swap rollout.Rollout, err error) {
	pods, err := converge.Replacements(ctx, h, s.Node, s.patches, manifest.Components(s.Node))
	if err != nil {
		return swap, err
	}
	if err := s.refuse(h, pods); err != nil {
		return swap, err
	}
	if err := converge.CheckSecretsStayReadable(ctx, h, s.client, pods); err != nil {
		return swap, err
	}
	manifests, err := converge.ManifestFiles(h, pods)
	if err != nil {
		return swap, err
	}
	certs, err := s.reissued(h)
	if err != nil {
		return swap, err
	}
	forKubelet, _, err := kubelet.ConfigFiles(ctx, h, s.Node, s.patches)
	if err == nil && s.Config.Origins.Has(api.InitKind) {
		forKubelet, err = kubelet.Files(ctx, h, s.Node, s.patches)
	}
	swap = s.Rollout(forKubelet, slices.Concat(certs, manifests))
	swap.Timeout = s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration
	return swap, err
}

// reissued returns the certificates whose names are not the config's. Only a file can take a name
// away: the stored config does not say which names were added by hand.
func (s *Reconfigure) reissued(h *host.Host) (files []host.File, err error) {
	dir := pki.Dir(s.Node.Cluster.CertificatesDir)
	for _, spec := range pki.Specs {
		if !s.Node.ControlPlane || spec.Issuer == "" || !spec.NeededBy(&s.Node.Cluster) || len(spec.Identity(s.Node).SANs) == 0 {
			continue
		}
		each := credential.Credential{Path: dir.Cert(spec.File), KeyPath: dir.Key(spec.File)}
		chain, err := pki.ReadCerts(h, each.Path)
		if err != nil {
			return nil, err
		}
		wanted, have := spec.Identity(s.Node), pki.IdentityOf(chain[0]).SANs
		added := wanted.MissingFrom(chain[0])
		dropped := slices.DeleteFunc(slices.Clone(have), func(san string) bool {
			return !s.Config.Origins.Has(api.ClusterKind) || slices.Contains(wanted.SANs, san)
		})
		if len(added)+len(dropped) == 0 {
			continue
		}
		ca, err := dir.Authority(h, spec.Issuer)
		if err != nil {
			return nil, err
		}
		if ca.Key == nil && len(added) == 0 {
			continue
		}
		sans := append(slices.DeleteFunc(have, func(san string) bool { return slices.Contains(dropped, san) }), added...)
		renewed, err := each.Renewed(h, credential.Renewal{CA: ca, Validity: s.Node.Cluster.CertificateValidityPeriod.Duration, SANs: sans})
		if err != nil {
			return nil, err
		}
		h.Log.Infof("The names in %s differ: %s", each.Path, strings.Join(slices.Concat(prefixed("+", added), prefixed("-", dropped)), " "))
		files = append(files, renewed...)
	}
	return files, nil
}

func prefixed(sign string, names []string) []string {
	signed := make([]string, len(names))
	for i, name := range names {
		signed[i] = sign + name
	}
	return signed
}

func (s *Reconfigure) applyAll(ctx context.Context, h *host.Host, swap rollout.Rollout) error {
	if err := s.Apply(ctx, h, swap); err != nil || !s.fromFile() {
		return err
	}
	if err := s.OrRollBack(ctx, h, s.addons(ctx, h)); err != nil {
		return err
	}
	return s.store(ctx, h)
}

func (s *Reconfigure) finish(ctx context.Context, h *host.Host) error {
	if s.Saved == nil || h.DryRun() {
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
