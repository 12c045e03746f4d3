package lab

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// ReadFile returns the content of a file on the host.
func (h *Host) ReadFile(path string) (content []byte, err error) {
	if h.record.Virtual {
		_, content, err = h.fetch(path)
		return content, err
	}
	err = h.inside(func() (err error) {
		content, err = os.ReadFile(path)
		return err
	})
	return content, err
}

// Stat describes a file on the host.
func (h *Host) Stat(path string) (info fs.FileInfo, err error) {
	if h.record.Virtual {
		info, _, err = h.fetch(path)
		return info, err
	}
	err = h.inside(func() (err error) {
		info, err = os.Stat(path)
		return err
	})
	return info, err
}

// WriteFile replaces a file on the host in one step, and makes its directory if need be.
func (h *Host) WriteFile(path string, content []byte, mode fs.FileMode) error {
	if h.record.Virtual {
		return h.send(path, content, mode)
	}
	return h.inside(func() error { return replaceFile(path, content, mode) })
}

func replaceFile(path string, content []byte, mode fs.FileMode) error {
	return replace(path, func(draft string) error {
		return errors.Join(os.WriteFile(draft, content, mode), os.Chmod(draft, mode))
	})
}

func replaceLink(target, path string) error {
	return replace(path, func(draft string) error { return os.Symlink(target, draft) })
}

// replace creates a draft and renames it to path. The draft is a dot file,
// which a kubelet that watches the directory ignores.
func replace(path string, create func(draft string) error) error {
	dir, name := filepath.Split(path)
	draft := filepath.Join(dir, "."+name+".draft")
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.RemoveAll(draft)); err != nil {
		return err
	}
	if err := create(draft); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
