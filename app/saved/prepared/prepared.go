// Package prepared is the record of what `slipway prepare` has installed, and the copies that its rollback needs.
// All is recorded before it is done, so that a kill leaves nothing whose owner is unknown.
package prepared

import (
	"context"
	"slices"

	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/machine/software"
	"slipway/app/saved/bundle"
)

// The places. A reset empties the kubelet's directory, and these outlast it.
const (
	Dir  = "/var/lib/slipway"
	Path = Dir + "/prepared.json"
	// SavedDir holds the files that an upgrade has replaced, each under its SHA-256.
	SavedDir = Dir + "/replaced"
	// DownloadDir holds the bundle of a run that was given none, until that has finished.
	DownloadDir = Dir + "/download"

	formatVersion = 1
)

// Install is one set of software on the machine.
type Install struct {
	Bundle bundle.Manifest `json:"bundle"`
	software.Choices
	// Files holds the SHA-256 of each file, by its path. What was somebody else's is not among them.
	Files map[string]string `json:"files"`
}

// Record is what slipway has done to the machine.
type Record struct {
	FormatVersion int `json:"formatVersion"`
	// Current has been seen to work, Previous came before it, and Next is under way. Each may be nil.
	Current  *Install `json:"current,omitempty"`
	Previous *Install `json:"previous,omitempty"`
	Next     *Install `json:"next,omitempty"`

	// Written holds each SHA-256 that a path has been given. A file with any other content is somebody else's.
	Written map[string][]string `json:"written,omitempty"`
	// Dirs did not exist before.
	Dirs []string `json:"dirs,omitempty"`
	// Imported are the images that the runtime lacked, and Pinned those that it had not pinned.
	Imported []string `json:"imported,omitempty"`
	Pinned   []string `json:"pinned,omitempty"`
	// SwapDisabled means that fstab may have been edited, and SwapMasked that the mask of swap.target is slipway's.
	SwapDisabled bool `json:"swapDisabled,omitempty"`
	SwapMasked   bool `json:"swapMasked,omitempty"`
}

// Read returns an empty record for a machine that has none.
func Read(h *host.Host) (*Record, error) {
	r := &Record{FormatVersion: formatVersion, Written: map[string][]string{}}
	_, err := record.Read(h, Path, formatVersion, r)
	return r, err
}

// Write stores the record, if it has changed.
func (r *Record) Write(ctx context.Context, h *host.Host) error { return record.Write(ctx, h, Path, r) }

// Wrote reports whether slipway gave a path the content with that SHA-256.
func (r *Record) Wrote(path, sum string) bool { return slices.Contains(r.Written[path], sum) }
