// Package unfinished keeps the marker of a first init or join that has not succeeded yet.
// Without the marker, a node that has run is somebody's cluster, however broken it looks.
package unfinished

import (
	"context"
	"io/fs"
	"time"

	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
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
	// FormerNames are those that earlier attempts gave the node, each with the time from which its certificate was valid.
	FormerNames map[string]time.Time `json:"formerNames,omitempty"`
}

// Read returns the marker, or nil if there is none that this user may see.
func Read(h *host.Host) (*Marker, error) {
	marker := &Marker{}
	if found, err := record.Read(h, Path, formatVersion, marker); !found {
		return nil, report.Except(err, fs.ErrPermission)
	}
	return marker, nil
}

// Write stores the marker.
func (m Marker) Write(ctx context.Context, h *host.Host) error {
	m.FormatVersion = formatVersion
	return record.Write(ctx, h, Path, m)
}

// Remove declares the node finished.
func Remove(ctx context.Context, h *host.Host) error { return h.Quietly().RemoveFile(ctx, Path) }
