package join

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/preflight"
	"slipway/app/client/etcd"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
)

// This file makes sure that the node will be like those that the cluster has.

// checkNeededFiles keeps a node whose API server could not start from becoming one of etcd's voters.
func (s *Join) checkNeededFiles(ctx context.Context, h *host.Host) preflight.Result {
	needed, err := s.NeededFiles(ctx, h)
	if err != nil {
		return preflight.Failf("%v", err)
	}
	missing := slices.DeleteFunc(needed, h.Exists)
	return preflight.FailIf(len(missing) > 0, "this machine lacks %s, which the control plane needs by the cluster's config or the patches; copy that from a control-plane node",
		strings.Join(missing, ", "))
}

// checkPatches only warns of other content, which may be meant for one node, and on a worker.
func (s *Join) checkPatches(ctx context.Context, h *host.Host) preflight.Result {
	theirs, err := s.client.Patches(ctx, h)
	if err != nil || s.Config.Join.Patches.Drop {
		return preflight.WarnIf(err != nil, "cannot tell which patches the other nodes have: %v", err)
	}
	if !s.Node.ControlPlane {
		theirs = theirs.OfKubelet()
	}
	missing, different := theirs.Against(patch.Summarize(s.Patches.Files))
	if len(missing) == 0 {
		return preflight.WarnIf(len(different) > 0, "these patches differ from those of the control-plane nodes: %s", strings.Join(different, ", "))
	}
	return lo.Ternary(s.Node.ControlPlane, preflight.Failf, preflight.Warnf)(
		"this join lacks patches that the control-plane nodes have: %s; copy them from %s there and name their directory with --patches, or pass --drop-patches to go without",
		strings.Join(missing, ", "), theirs.Directory)
}

// changedPatches lists how the patches that are given differ from those that the node has joined with, if it remembers them.
func (s *Join) changedPatches() (lines []string) {
	if !s.Remembered || !s.PatchesGiven {
		return nil
	}
	earlier, given := patch.Summarize(s.EarlierPatches), patch.Summarize(s.Patches.Files)
	dropped, changed := earlier.Against(given)
	added, _ := given.Against(earlier)
	for _, each := range []lo.Tuple2[string, []string]{{A: "new", B: added}, {A: "changed", B: changed}, {A: "no longer given", B: dropped}} {
		for _, name := range each.B {
			lines = append(lines, fmt.Sprintf("the patch %s is %s", name, each.A))
		}
	}
	return lines
}

// followEtcdVersion gives the new member the minor that the others run: a newer one after a rollback,
// or an older one if upgrades were told to leave it. The node then remembers to leave it too.
func (s *Join) followEtcdVersion(ctx context.Context, h *host.Host, members etcd.Members) error {
	configured := manifest.EtcdVersion(s.Node)
	running := lo.FilterMap(members, func(member etcd.Member, _ int) (release.EtcdVersion, bool) {
		version, err := release.ParseEtcd(member.Version)
		return version, err == nil && !member.Own
	})
	isConfigured := func(version release.EtcdVersion) bool { return version.Minor() == configured.Minor() }
	if s.Node.Cluster.Etcd.Local.ImageTag != "" || len(running) == 0 || slices.ContainsFunc(running, isConfigured) {
		return nil
	}
	oldest := slices.MinFunc(running, func(a, b release.EtcdVersion) int { return cmp.Compare(a.Minor(), b.Minor()) })
	admin, err := s.admin(h)
	if err != nil {
		return err
	}
	pods, err := admin.StaticPods(ctx, h, release.Etcd)
	if err != nil {
		return err
	}
	local := *s.Node.Cluster.Etcd.Local
	local.ImageTag = oldest.String() + "-0"
	for _, pod := range pods {
		if version, err := release.ParseEtcd(manifest.Tag(&pod)); err == nil && version.Minor() == oldest.Minor() {
			local.ImageTag = manifest.Tag(&pod)
		}
	}
	s.Node.Cluster.Etcd.Local, s.KeepEtcd = &local, oldest.Minor() < configured.Minor()
	h.Log.Infof("The cluster's etcd is not at the %s of its Kubernetes version, so this member gets %s too", configured, local.ImageTag)
	registration := s.Node.Registration
	return preflight.Images(ctx, h, registration.CRISocket, []string{s.Node.EtcdImage()}, registration.ImagePullPolicy, true, registration.IgnorePreflightErrors)
}
