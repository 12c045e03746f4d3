package node

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
)

// KubeletFlags says where the kubelet's flags come from. The cluster's config does not hold them.
type KubeletFlags int

// The sources of the kubelet's flags.
const (
	// FlagsFromConfig takes them from the node's registration.
	FlagsFromConfig KubeletFlags = iota
	// FlagsKept leaves their file alone.
	FlagsKept
	// FlagsUpgraded adapts those on disk to the node's version.
	FlagsUpgraded
)

// Description is what a node should be. Workflows differ only in the one that they render.
type Description struct {
	Node    *api.Node
	Patches *patch.Set
	// KeepEtcd holds etcd at its present version, unless the config names one.
	KeepEtcd bool
	// Remembered means that the node has a record of its patches, and PatchesGiven that the command has replaced or dropped its patches.
	Remembered, PatchesGiven bool
	// EarlierPatches are the files in that record, by path.
	EarlierPatches map[string][]byte
	KubeletFlags   KubeletFlags
	ProxyEnv       []corev1.EnvVar
	// EtcdPeers is the initial cluster of a member that is about to join.
	EtcdPeers string
}

const recordVersion = 1

// nodeRecord is the part of a Description that the cluster's config does not hold.
type nodeRecord struct {
	FormatVersion int               `json:"formatVersion"`
	Patches       map[string][]byte `json:"patches,omitempty"`
	KeepEtcd      bool              `json:"keepEtcd,omitempty"`
	// PatchesUnknown marks a record that was only made for KeepEtcd.
	PatchesUnknown bool `json:"patchesUnknown,omitempty"`
}

// Recall fills in what the node was made from. Patches that are given replace those that it remembers.
func (d *Description) Recall(h *host.Host, given api.Patches) (err error) {
	if given.Drop && given.Directory != "" {
		return report.WithFix(errors.New("--drop-patches contradicts --patches or patches.directory"), "give one of them; a directory replaces all earlier patches")
	}
	var stored nodeRecord
	// A user who may not read the record cannot change the node either.
	if d.Remembered, err = record.Read(h, kubelet.RecordFile, recordVersion, &stored); err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	d.Remembered, d.EarlierPatches = d.Remembered && !stored.PatchesUnknown, stored.Patches
	d.KeepEtcd, d.ProxyEnv, d.PatchesGiven = stored.KeepEtcd, lo.CoalesceSliceOrEmpty(manifest.ProxyEnv(), InstalledProxyEnv(h)), given != api.Patches{}
	if d.PatchesGiven {
		d.Patches, err = patch.Load(h, given.Directory)
	} else if d.Patches, err = patch.FromFiles(stored.Patches); err != nil {
		return report.WithFix(err, "that is a patch which this node remembers; replace them with --patches, or pass --drop-patches")
	}
	return err
}

// Remember stores the description for later commands.
func (d *Description) Remember(ctx context.Context, h *host.Host) error {
	return record.Write(ctx, h, kubelet.RecordFile, nodeRecord{FormatVersion: recordVersion, Patches: d.Patches.Files, KeepEtcd: d.KeepEtcd})
}

// RememberKeepEtcd stores that choice alone. Made before a checkpoint, the record outlasts a rollback.
func (d *Description) RememberKeepEtcd(ctx context.Context, h *host.Host) error {
	if !d.KeepEtcd {
		return nil
	}
	return record.Write(ctx, h, kubelet.RecordFile, nodeRecord{FormatVersion: recordVersion, Patches: d.EarlierPatches, KeepEtcd: true, PatchesUnknown: !d.Remembered})
}

// InstalledProxyEnv returns the HTTP proxy settings that the node was set up with.
func InstalledProxyEnv(h *host.Host) []corev1.EnvVar {
	pod, err := manifest.Read(h, release.APIServer)
	if err != nil {
		return nil
	}
	// What all three components have did not come from one's extraEnvs.
	scheduler, err := manifest.Read(h, release.Scheduler)
	return slices.DeleteFunc(manifest.Container(pod).Env, func(v corev1.EnvVar) bool {
		return err != nil || !manifest.IsProxyVariable(v.Name) || !slices.Contains(manifest.Container(scheduler).Env, v)
	})
}
