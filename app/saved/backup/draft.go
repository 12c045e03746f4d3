package backup

import (
	"context"
	"path/filepath"

	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/machine/kubelet"
)

const (
	draftRecordPath = kubelet.Dir + "/slipway-backup.json"
	draftVersion    = 1
)

// draftRecord names the archive that is being written, so that the part which a kill leaves can be found.
type draftRecord struct {
	FormatVersion int    `json:"formatVersion"`
	Path          string `json:"path"`
}

// TrackDraft removes what a killed backup has left, and records path, unless that is empty, until done is called.
// It never fails: a node whose own disk is full must still be able to write a backup elsewhere.
func TrackDraft(ctx context.Context, h *host.Host, path string) (done func()) {
	if h.DryRun() || !h.Exists(kubelet.Dir) {
		return func() {}
	}
	var earlier draftRecord
	if found, _ := record.Read(h, draftRecordPath, draftVersion, &earlier); found {
		h.DiscardDraft(earlier.Path)
	}
	if whole, err := filepath.Abs(path); err == nil && path != "" {
		_ = record.Write(ctx, h, draftRecordPath, draftRecord{FormatVersion: draftVersion, Path: whole})
	}
	return func() { _ = h.Quietly().RemoveFile(context.WithoutCancel(ctx), draftRecordPath) }
}
