package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// record is all that another process needs to use or destroy a host. Each
// resource is recorded before it is created, so a kill cannot orphan one.
type record struct {
	Site     site
	Number   int
	IPv6Only bool
	Virtual  bool
	Bare     bool
	Thrifty  bool
	Bundles  string // a directory that the host sees under the same name
	Version  string // the one that it was booted with
	Versions []string
	Layers   []string // the read-only layers of the root filesystem, top first
	Disk     string
	Cgroups  []string
	InitPID  int // of systemd, or of the emulator
}

func (r *record) path() string { return r.Site.recordPath(r.Number) }

func (r *record) save() error {
	encoded, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return replaceFile(r.path(), encoded, 0o644)
}

// everyHost is the pattern for the hosts of all sites.
const everyHost = "*"

func loadHosts(pattern string) ([]*Host, error) {
	paths, err := filepath.Glob(recordsDir + "/" + pattern + ".json")
	var hosts []*Host
	for _, path := range paths {
		host, readErr := readRecord(path)
		if readErr != nil {
			err = errors.Join(err, readErr)
			continue
		}
		hosts = append(hosts, host)
	}
	return hosts, err
}

func readRecord(path string) (*Host, error) {
	encoded, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	host := new(Host)
	if err := json.Unmarshal(encoded, &host.record); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return host, nil
}
