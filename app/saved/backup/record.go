package backup

import (
	"context"

	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/machine/kubelet"
)

// RecordPath lies in a directory that the reset of either tool empties.
const RecordPath = kubelet.Dir + "/slipway-restore.json"

const recordVersion = 1

// Record tells a restore that is run again from one that is new. The files cannot: once the
// cluster has run they differ from the backup, just as those that a restore is meant to replace.
type Record struct {
	FormatVersion int `json:"formatVersion"`
	// Backup is the ID of the backup, and Attempt the time at which its restore began.
	Backup  string `json:"backup"`
	Attempt string `json:"attempt"`
	// Placed means that files and data are in place, and may have been in use since.
	Placed   bool `json:"placed"`
	Finished bool `json:"finished"`
}

// ReadRecord returns the zero Record on a machine that was never restored.
func ReadRecord(h *host.Host) (found Record, err error) {
	_, err = record.Read(h, RecordPath, recordVersion, &found)
	return found, err
}

// Write stores the record.
func (r Record) Write(ctx context.Context, h *host.Host) error {
	r.FormatVersion = recordVersion
	return record.Write(ctx, h, RecordPath, r)
}
