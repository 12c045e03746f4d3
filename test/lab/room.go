package lab

import (
	"fmt"
	"io"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// evictionPercent is the kubelet's default for imagefs.available. Below it, pods are evicted and images deleted.
const evictionPercent = 15

// CheckRoom fails unless hosts can write that many gigabytes before their kubelets report disk pressure.
// The cache must exist.
func CheckRoom(gigabytes uint64) error {
	located, err := locateCache(io.Discard)
	if err != nil {
		return err
	}
	dir := filepath.Dir(located.Disks())
	var disk unix.Statfs_t
	if err := unix.Statfs(dir, &disk); err != nil {
		return fmt.Errorf("the lab's cache %s: %w; make it with `lab prepare`", dir, err)
	}
	block := uint64(disk.Bsize)
	return checkRoom(dir, disk.Blocks*block, disk.Bavail*block, gigabytes*1e9)
}

func checkRoom(dir string, size, available, written uint64) error {
	needed := size*evictionPercent/100 + written
	if available >= needed {
		return nil
	}
	return fmt.Errorf("the filesystem of %s has %.1f GB available and needs %.1f: the hosts write %.0f GB, and their kubelets evict pods below %d%% of its size; "+
		"free some space (`go clean -cache` removes what building Kubernetes left), or set SLIPWAY_LAB_DIR",
		dir, float64(available)/1e9, float64(needed)/1e9, float64(written)/1e9, evictionPercent)
}
