package phases

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/checkpoint"
	"slipway/app/credential"
	"slipway/app/etcd"
	"slipway/app/host"
	"slipway/app/installed"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/rollout"
)

// change is what upgrade and reconfigure have in common: a running node, and the way back.
type change struct {
	node *api.Node
	// saved is nil until something is about to change, unless a killed run has left one.
	saved *checkpoint.Checkpoint
}

var kubeletFiles = []string{kubelet.InstanceFile, kubelet.ConfigFile, kubelet.FlagsFile}

// recover brings back a node on which a change was cut short, so that its API can be asked what
// remains to do. It goes forward with the files that are on disk, or back if they do not work.
func (c *change) recover(ctx context.Context, h *host.Host, timeouts api.Timeouts) (err error) {
	if c.saved, err = checkpoint.Unsettled(h); err != nil || c.saved == nil {
		return err
	}
	if now, err := manifest.Release(h); err == nil && now.String() != c.saved.From && now.String() != c.saved.To {
		// Another tool has moved the node on since.
		c.saved = nil
		return nil
	}
	h.Log.Infof("An earlier `%s` did not reach its end", c.saved.Command)
	if h.DryRun() {
		return nil
	}
	if c.node, err = installed.Local(h); err != nil {
		return err
	}
	c.node.Timeouts = timeouts
	if c.saved.State == checkpoint.Applying {
		err := c.forward(ctx, h, c.rollout(nil, nil))
		if err == nil || ctx.Err() != nil {
			return err
		}
		h.Log.Warnf("what it left does not work: %v", err)
	}
	err = c.rollBack(ctx, h)
	if err == nil {
		err = c.saved.Mark(ctx, h, checkpoint.RolledBack)
	}
	c.saved = nil
	return err
}

// save takes the checkpoint, unless there is one. snapshot adds the database of a local etcd.
func (c *change) save(ctx context.Context, h *host.Host, record checkpoint.Checkpoint, snapshot bool) error {
	if c.saved != nil {
		return nil
	}
	err := c.saveOnce(ctx, h, record, snapshot)
	if errors.Is(err, etcd.ErrBrokeOff) && ctx.Err() == nil {
		h.Log.Warnf("%v; trying once more", err)
		err = c.saveOnce(ctx, h, record, snapshot)
	}
	return err
}

func (c *change) saveOnce(ctx context.Context, h *host.Host, record checkpoint.Checkpoint, snapshot bool) error {
	paths := append(slices.Clone(kubeletFiles), kubeletKubeconfig)
	for _, component := range components(c.node) {
		paths = append(paths, manifest.Path(component))
	}
	if c.node.ControlPlane {
		for _, each := range credential.ControlPlane(&c.node.Cluster) {
			paths = append(paths, each.Path, each.KeyPath)
		}
	}
	var source *checkpoint.Snapshot
	if snapshot && slices.Contains(components(c.node), release.Etcd) && h.Exists(manifest.Path(release.Etcd)) {
		client, own, _, err := ownMember(ctx, h, c.node)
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
	c.saved = &record
	return nil
}

func (c *change) rollout(kubeletFiles, files []host.File) rollout.Rollout {
	// Without the API, only the checkpoint tells an external etcd that runs here: it leaves that manifest out.
	external := c.saved != nil && !slices.ContainsFunc(c.saved.Files, func(entry checkpoint.Entry) bool { return entry.Path == manifest.Path(release.Etcd) })
	return rollout.Rollout{Node: c.node, KubeletFiles: kubeletFiles, Files: files, SpareEtcd: external, Timeout: c.node.Timeouts.UpgradeManifests.Duration}
}
