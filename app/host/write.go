package host

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"slipway/app/report"
)

// The two modes of files.
const (
	Private fs.FileMode = 0o600
	Public  fs.FileMode = 0o644
)

// File is what a file should hold.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode
	// Opaque content is never shown in a diff: it is secret, or tells a reader nothing.
	Opaque bool
}

// WriteFile makes the file hold that content, atomically. If it does already, nothing happens.
func (h *Host) WriteFile(ctx context.Context, file File) error {
	old, err := h.ReadFile(file.Path)
	if err == nil && bytes.Equal(old, file.Data) {
		return nil
	}
	change := Change{Verb: Write, Target: file.Path}
	if h.dryRun && !file.Opaque {
		change.Diff = report.Diff(file.Path, string(old), string(file.Data), report.DiffContext)
	}
	h.rehearse(file.Path, &file)
	return h.Apply(ctx, change, func() error {
		return replace(h.Path(file.Path), file.Mode, func(w io.Writer) error {
			_, err := w.Write(file.Data)
			return err
		})
	})
}

// WriteFiles writes the files in order, and stops at the first failure.
func (h *Host) WriteFiles(ctx context.Context, files []File) error {
	for _, file := range files {
		if err := h.WriteFile(ctx, file); err != nil {
			return err
		}
	}
	return nil
}

// WriteStream writes a file that is too large for memory. It appears whole or not at all.
func (h *Host) WriteStream(ctx context.Context, path string, mode fs.FileMode, fill func(io.Writer) error) error {
	return h.Apply(ctx, Change{Verb: Write, Target: path}, func() error { return replace(h.Path(path), mode, fill) })
}

// MakeDir creates a directory and its parents, unless it exists.
func (h *Host) MakeDir(ctx context.Context, path string, mode fs.FileMode) error {
	if h.Exists(path) {
		return nil
	}
	h.rehearse(path, &File{Path: path})
	return h.Apply(ctx, Change{Verb: Create, Target: path}, func() error { return makeDir(h.Path(path), mode) })
}

// RemoveFile removes a file, a link or an empty directory, if it is there.
func (h *Host) RemoveFile(ctx context.Context, path string) error {
	file, rehearsed := h.rehearsed(path)
	if _, err := os.Lstat(h.Path(path)); file == nil && (rehearsed || errors.Is(err, fs.ErrNotExist)) {
		return nil
	}
	h.rehearse(path, nil)
	return h.Apply(ctx, Change{Verb: Remove, Target: path}, func() error {
		if err := os.Remove(h.Path(path)); err != nil {
			return err
		}
		return syncDir(filepath.Dir(h.Path(path)))
	})
}

// Rename moves a file or directory within one file system.
func (h *Host) Rename(ctx context.Context, from, to string) error {
	return h.Apply(ctx, Change{Verb: Move, Target: from + " to " + to}, func() error {
		if err := makeDir(filepath.Dir(h.Path(to)), 0o755); err != nil {
			return err
		}
		if err := os.Rename(h.Path(from), h.Path(to)); err != nil {
			return err
		}
		return errors.Join(syncDir(filepath.Dir(h.Path(to))), syncDir(filepath.Dir(h.Path(from))))
	})
}

// replace writes a hidden sibling, which the kubelet ignores, and renames it into place.
// The sibling's name is fixed, so the next run clears away what a kill left.
func replace(path string, mode fs.FileMode, fill func(io.Writer) error) (err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	old, statErr := os.Stat(path)
	if statErr == nil && !old.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	dir := filepath.Dir(path)
	if err := makeDir(dir, 0o755); err != nil {
		return err
	}
	sibling := filepath.Join(dir, "."+filepath.Base(path)+".new")
	if err := os.Remove(sibling); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(sibling, os.O_WRONLY|os.O_CREATE|os.O_EXCL, Private)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = os.Remove(sibling)
		}
	}()
	if err := errors.Join(fill(file), inherit(file, old, mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(sibling, path); err != nil {
		return err
	}
	return syncDir(dir)
}

// inherit sets the mode, but a file that was given to another user or group keeps its owner and
// their rights: a component that runs as that user must still be able to read it.
func inherit(file *os.File, old fs.FileInfo, mode fs.FileMode) error {
	if old != nil {
		if owner, ok := old.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 && (owner.Uid != 0 || owner.Gid != 0) {
			return errors.Join(file.Chown(int(owner.Uid), int(owner.Gid)), file.Chmod(mode|old.Mode().Perm()&0o040))
		}
	}
	return file.Chmod(mode)
}

func makeDir(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := makeDir(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
