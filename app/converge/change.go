// Package converge changes a running node: it saves a checkpoint, asks the guards, applies the change, and rolls back if that fails.
package converge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/health"
	"slipway/app/client/etcd"
	"slipway/app/converge/rollout"
	"slipway/app/machine/credential"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/app/saved/checkpoint"
)

// Change is one upgrade or reconfiguration of a running node.
type Change struct {
	Node *api.Node
	// Saved is nil until something is about to change, unless a killed run has left one.
	Saved *checkpoint.Checkpoint
	// apiServerUnused means that this process took the checkpoint, and has seen no healthy API server since.
	apiServerUnused bool
}

var kubeletFiles = []string{kubelet.InstanceFile, kubelet.ConfigFile, kubelet.FlagsFile}

// Recover brings back a node on which a change was cut short, so that its API can be asked what
// remains to do. It goes forward with the files that are on disk, or back if they do not work.
func (c *Change) Recover(ctx context.Context, h *host.Host, timeouts api.Timeouts) (err error) {
	if c.Saved, err = checkpoint.Unfinished(h); err != nil || c.Saved == nil {
		return err
	}
	if now, err := manifest.Release(h); err == nil && now.String() != c.Saved.From && now.String() != c.Saved.To {
		// Another tool has moved the node on since.
		c.Saved = nil
		return nil
	}
	h.Log.Infof("An earlier `%s` did not reach its end", c.Saved.Command)
	if h.DryRun() {
		return nil
	}
	if c.Node, err = node.Local(h); err != nil {
		return err
	}
	c.Node.Timeouts = timeouts
	if c.Saved.State == checkpoint.Applying {
		err := c.forward(ctx, h, c.Rollout(nil, nil), nil)
		if err == nil || ctx.Err() != nil {
			return err
		}
		h.Log.Warnf("what it left does not work: %v", err)
	}
	err = c.RollBack(ctx, h)
	if err == nil {
		err = c.Saved.Mark(ctx, h, checkpoint.RolledBack)
	}
	c.Saved = nil
	return err
}

// Save takes the checkpoint, unless there is one. snapshot adds the database of a local etcd.
func (c *Change) Save(ctx context.Context, h *host.Host, record checkpoint.Checkpoint, snapshot bool) error {
	if c.Saved != nil {
		return nil
	}
	err := c.saveOnce(ctx, h, record, snapshot)
	if errors.Is(err, etcd.ErrBrokeOff) && ctx.Err() == nil {
		h.Log.Warnf("%v; trying once more", err)
		err = c.saveOnce(ctx, h, record, snapshot)
	}
	return err
}

func (c *Change) saveOnce(ctx context.Context, h *host.Host, record checkpoint.Checkpoint, snapshot bool) error {
	paths := append(slices.Clone(kubeletFiles), kubeconfig.KubeletPath)
	for _, component := range manifest.Components(c.Node) {
		paths = append(paths, manifest.Path(component))
	}
	if c.Node.ControlPlane {
		for _, each := range credential.ControlPlane(&c.Node.Cluster) {
			paths = append(paths, each.Path, each.KeyPath)
		}
	}
	var source *checkpoint.Snapshot
	if snapshot && slices.Contains(manifest.Components(c.Node), release.Etcd) && h.Exists(manifest.Path(release.Etcd)) {
		client, own, _, err := node.OwnMember(ctx, h, c.Node)
		if err != nil && !h.DryRun() {
			return fmt.Errorf("cannot save a snapshot of etcd: %w", err)
		}
		if err == nil {
			defer client.Close()
			source = &checkpoint.Snapshot{Size: own.DBSize, Write: func(w io.Writer) error { return client.Snapshot(ctx, own, w) }}
		}
	}
	name, _, _ := strings.Cut(record.Command, " ")
	if err := record.Save(ctx, h, name, slices.DeleteFunc(paths, func(path string) bool { return path == "" }), source); err != nil {
		return err
	}
	c.Saved, c.apiServerUnused = &record, true
	return nil
}

// Rollout returns the rollout of those files on this node.
func (c *Change) Rollout(kubeletFiles, files []host.File) rollout.Rollout {
	// Without the API, only the checkpoint tells an external etcd that runs here: it leaves that manifest out.
	external := c.Saved != nil && !slices.ContainsFunc(c.Saved.Files, func(entry checkpoint.Entry) bool { return entry.Path == manifest.Path(release.Etcd) })
	return rollout.Rollout{Node: c.Node, KubeletFiles: kubeletFiles, Files: files, SpareEtcd: external, Timeout: c.Node.Timeouts.UpgradeManifests.Duration}
}

// Apply is a rollout that goes back if it fails.
func (c *Change) Apply(ctx context.Context, h *host.Host, swap rollout.Rollout) error {
	pods, err := replacementsIn(h, c.Node, swap.Files)
	if err == nil {
		err = c.forward(ctx, h, swap, pods)
	}
	return c.OrRollBack(ctx, h, err)
}

// forward notes, whatever the outcome, whether the etcd and the API server of this change have served.
func (c *Change) forward(ctx context.Context, h *host.Host, swap rollout.Rollout, pods []Replacement) error {
	failure := c.roll(ctx, h, swap, pods)
	if c.Saved == nil || h.DryRun() {
		return failure
	}
	ctx = context.WithoutCancel(ctx)
	c.apiServerUnused = c.apiServerUnused && failure != nil && !healthy(ctx, h, release.APIServer)
	running, unknown := rollout.Running(ctx, h, c.Node, release.Etcd)
	// If the runtime cannot say which etcd serves, it is safer to take it for the new one.
	mayBeNew := unknown != nil || running != nil && !running.Created.Before(c.Saved.Created)
	if !mayBeNew || !healthy(ctx, h, release.Etcd) {
		return failure
	}
	c.Saved.EtcdStarted = true
	return cmp.Or(failure, c.Saved.Mark(ctx, h, c.Saved.State))
}

// roll is where every change to a running node is made, forward or back. pods are the manifests that swap replaces.
func (c *Change) roll(ctx context.Context, h *host.Host, swap rollout.Rollout, pods []Replacement) error {
	if err := Refuse(pods, Data, Start); err != nil {
		return err
	}
	return swap.Apply(ctx, h)
}

func healthy(ctx context.Context, h *host.Host, component release.Component) bool {
	probe, err := health.For(h, component)
	return err == nil && probe.Check(ctx) == nil
}
