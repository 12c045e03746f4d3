package backup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/report"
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
func ReadRecord(h *host.Host) (record Record, err error) {
	data, err := h.ReadFile(RecordPath)
	if errors.Is(err, fs.ErrNotExist) {
		return record, nil
	}
	if err != nil {
		return record, err
	}
	if err := json.Unmarshal(data, &record); err != nil || record.FormatVersion != recordVersion {
		return record, report.WithFix(fmt.Errorf("%s is damaged, or from a newer slipway", RecordPath), "use that slipway, or delete the file")
	}
	return record, nil
}

// Write stores the record.
func (r Record) Write(ctx context.Context, h *host.Host) error {
	r.FormatVersion = recordVersion
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if err := h.Quietly().MakeDir(ctx, kubelet.Dir, 0o700); err != nil {
		return err
	}
	return h.Quietly().WriteFile(ctx, host.File{Path: RecordPath, Data: append(data, '\n'), Mode: host.Private, Opaque: true})
}
