package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Scratch is a file without a name: it is no change to the machine, and goes when the process does.
type Scratch struct{ *os.File }

// Scratch opens one on the file system that holds dir, or that would hold it.
func (h *Host) Scratch(dir string) (*Scratch, error) {
	if _, err := os.Stat(h.Path(dir)); err != nil && filepath.Dir(dir) != dir {
		return h.Scratch(filepath.Dir(dir))
	}
	file, err := os.CreateTemp(h.Path(dir), ".slipway-")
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
