package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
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
	if err := unix.Statfs(h.nearest(path), &stat); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return Space{Free: stat.Bavail * uint64(stat.Bsize), Total: stat.Blocks * uint64(stat.Bsize)}, nil
}

// Scratch is a file without a name: it is no change to the machine, and goes when the process does.
type Scratch struct{ *os.File }

// Scratch opens one on the file system that holds dir, or that would hold it.
func (h *Host) Scratch(dir string) (*Scratch, error) {
	file, err := os.CreateTemp(h.nearest(dir), ".slipway-")
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary file: %w", err)
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Scratch{file}, nil
}

// Path is where a library in this process can open the file.
func (s *Scratch) Path() string { return fmt.Sprintf("/proc/self/fd/%d", s.Fd()) }

// nearest is the real path of path, or of the closest parent that exists.
func (h *Host) nearest(path string) string {
	if _, err := os.Stat(h.Path(path)); errors.Is(err, fs.ErrNotExist) && filepath.Dir(path) != path {
		return h.nearest(filepath.Dir(path))
	}
	return h.Path(path)
}
