package host

import (
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Space is the room on a file system, in bytes.
type Space struct {
	Free, Total uint64
}

// Space measures the file system that holds path, or that would hold it.
func (h *Host) Space(path string) (Space, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(h.Path(path), &stat)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return h.Space(parent)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return Space{Free: stat.Bavail * uint64(stat.Bsize), Total: stat.Blocks * uint64(stat.Bsize)}, nil
}
