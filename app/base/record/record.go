// Package record keeps the small versioned JSON files in which one run tells the next how far it came.
package record

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// StampLayout puts a time into the name of a file or an attempt.
const StampLayout = "2006-01-02-15-04-05"

// Read fills into from the file at path, if that exists. It must have the formatVersion given.
func Read[T any](h *host.Host, path string, version int, into *T) (found bool, err error) {
	data, err := h.ReadFile(path)
	if err != nil {
		return false, report.Except(err, fs.ErrNotExist)
	}
	var header struct {
		FormatVersion int `json:"formatVersion"`
	}
	if json.Unmarshal(data, &header) != nil || header.FormatVersion != version || json.Unmarshal(data, into) != nil {
		return false, report.WithFix(fmt.Errorf("%s is damaged, or from a newer slipway", path), "use that slipway, or delete the file")
	}
	return true, nil
}

// Write stores a value that has a formatVersion. Only -v reports it.
func Write[T any](ctx context.Context, h *host.Host, path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	if err := h.Quietly().MakeDir(ctx, filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return h.Quietly().WriteFile(ctx, host.Secret(path, append(data, '\n')))
}
