// Package unfinished keeps the marker of a first init or join that has not succeeded yet.
// Without the marker, a node that has run is somebody's cluster, however broken it looks.
package unfinished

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

// Path lies in a directory that the reset of either tool empties.
const Path = kubelet.Dir + "/slipway-unfinished.json"

const formatVersion = 1

// Marker records what a later attempt may not change once etcd holds data.
type Marker struct {
	FormatVersion     int    `json:"formatVersion"`
	Command           string `json:"command"`
	KubernetesVersion string `json:"kubernetesVersion"`
	ServiceSubnet     string `json:"serviceSubnet"`
	// EtcdDataDir held no data before the first attempt. It is empty without a local etcd.
	EtcdDataDir string `json:"etcdDataDir,omitempty"`
}

// Read returns the marker, or nil if there is none.
func Read(h *host.Host) (*Marker, error) {
	data, err := h.ReadFile(Path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	marker := &Marker{}
	if err := json.Unmarshal(data, marker); err != nil || marker.FormatVersion != formatVersion {
		return nil, report.WithFix(fmt.Errorf("%s is damaged, or from a newer slipway", Path), "use that slipway, or delete the file")
	}
	return marker, nil
}

// Write stores the marker.
func (m Marker) Write(ctx context.Context, h *host.Host) error {
	m.FormatVersion = formatVersion
	data, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if err := h.Quietly().MakeDir(ctx, kubelet.Dir, 0o700); err != nil {
		return err
	}
	return h.Quietly().WriteFile(ctx, host.File{Path: Path, Data: append(data, '\n'), Mode: host.Private, Opaque: true})
}

// Remove declares the node finished.
func Remove(ctx context.Context, h *host.Host) error { return h.Quietly().RemoveFile(ctx, Path) }
