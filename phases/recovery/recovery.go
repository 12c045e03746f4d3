// Package recovery is `slipway etcd recover`, the way out of a lost quorum.
package recovery

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/base/report"
	"slipway/app/client/etcd"
	"slipway/app/converge/setup"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/phases"
)

// Recover makes this node's member a cluster of one, with the data that it has.
type Recover struct {
	phases.Workflow
	Kubeconfig string

	setup.Setup
	store etcd.Store
}

// Phases lists what a recovery does.
func (s *Recover) Phases() []phases.Phase {
	return []phases.Phase{
		{Name: "stop", Run: s.stop},
		{Name: "etcd", Run: s.rebuild},
		{Name: "start", Run: s.start},
		{Name: "wait-control-plane", Run: s.AwaitControlPlane},
		{Name: "other-nodes", Run: s.releaseOtherNodes},
	}
}

// Run refuses while any other member is alive.
func (s *Recover) Run(ctx context.Context, h *host.Host) (err error) {
	s.Started = time.Now()
	// Parked or not, the manifest says what this node is.
	view := h.Trial()
	if parked, err := h.ReadFile(node.ParkedEtcdManifest); err == nil && !h.Exists(manifest.Path(release.Etcd)) {
		if err := view.WriteFile(ctx, host.File{Path: manifest.Path(release.Etcd), Data: parked}); err != nil {
			return err
		}
	}
	if s.Node, err = node.WithEtcdMember(ctx, view, s.Kubeconfig); err != nil {
		return err
	}
	pod, err := manifest.Read(view, release.Etcd)
	if err != nil {
		return err
	}
	if s.store = etcd.StoreOf(pod); !etcd.HasData(h, s.store.DataDir) && !s.store.Swapping(h) {
		return report.WithFix(errors.New("this node has no etcd data"), "recover on a node that has, or else use `slipway backup restore`")
	}
	if needed, err := s.needed(ctx, h, pod); err != nil {
		return err
	} else if !needed {
		h.Log.Infof("This node's member is a healthy cluster of one; there is nothing to recover")
		return s.AwaitControlPlane(ctx, h)
	}
	if err := h.Confirm("Make %s etcd's only member? Writes that had not reached it are lost, and the other control-plane nodes must be reset.", s.store.Name); err != nil {
		return err
	}
	return s.RunPhases(ctx, h, s.Phases())
}

// needed asks the member, if it answers. One that started without a quorum does not, so rebuild checks again.
func (s *Recover) needed(ctx context.Context, h *host.Host, pod *corev1.Pod) (bool, error) {
	client, err := etcd.Connect(h, pod, node.MemberTimeout)
	if err != nil {
		return false, err
	}
	defer client.Close()
	members, err := client.Examine(ctx, h)
	switch {
	case err != nil:
		h.Log.Debugf("No answer from this node's member: %v", err)
		return true, context.Cause(ctx)
	case !members.HasQuorum() || h.Exists(node.ParkedEtcdManifest) && len(members) == 1:
		return true, members.CheckOthersGone(ctx, h, s.store.Local)
	case len(members) > 1:
		return false, report.Refused.WithFix(errors.New("etcd has a quorum, so it needs no recovery"), "take a dead member out with `slipway etcd member remove NAME`")
	}
	return false, nil
}

func (s *Recover) stop(ctx context.Context, h *host.Host) error {
	if err := s.StopControlPlane(ctx, h); err != nil || !h.Exists(manifest.Path(release.Etcd)) {
		return err
	}
	return h.Rename(ctx, manifest.Path(release.Etcd), node.ParkedEtcdManifest)
}

func (s *Recover) rebuild(ctx context.Context, h *host.Host) error {
	stamp := s.Started.UTC().Format(record.StampLayout)
	if s.store.Swapping(h) {
		return s.store.Swap(ctx, h, stamp)
	}
	alone, err := s.stage(ctx, h)
	switch {
	case err != nil && ctx.Err() == nil:
		// The data is untouched, so the node goes back to what it was.
		return errors.Join(err, s.start(ctx, h))
	case err != nil:
		return err
	case alone:
		return s.store.Settle(ctx, h, stamp)
	}
	return s.store.Swap(ctx, h, stamp)
}

// stage builds the new data, unless the member is alone already.
func (s *Recover) stage(ctx context.Context, h *host.Host) (alone bool, err error) {
	// A dry run has not stopped etcd, which keeps its database locked.
	if !h.DryRun() {
		members, err := s.store.Members(h)
		if _, isOwn := members.ByPeerURL(s.store.PeerURL); err != nil || isOwn && len(members) == 1 {
			return true, err
		}
		if err := members.CheckOthersGone(ctx, h, s.store.Local); err != nil {
			return false, err
		}
	}
	database := s.store.Database()
	// The label stays, since this is still the data that a restore may have put here.
	return false, s.store.Stage(ctx, h, etcd.Source{Path: h.Path(database), IsDatabase: true, Age: time.Since(h.ModTime(database)), Label: s.store.Label(h)})
}

func (s *Recover) start(ctx context.Context, h *host.Host) error {
	if err := h.Rename(ctx, node.ParkedEtcdManifest, manifest.Path(release.Etcd)); err != nil {
		return err
	}
	return setup.StartControlPlane(ctx, h)
}

func (s *Recover) releaseOtherNodes(ctx context.Context, h *host.Host) error {
	endpoint, local := s.Node.ClusterEndpoint(), s.Node.LocalEndpoint()
	fix := fmt.Sprintf("etcd is recovered, and this node's API server is up; make %s lead to it, or else delete each lost Node with "+
		"`kubectl --server %s delete node NAME` and run `slipway move endpoint %s`", endpoint, local.URL(), local)
	return s.ReleaseOtherNodes(ctx, h, s.Kubeconfig, fix)
}
