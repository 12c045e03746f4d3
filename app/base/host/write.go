package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"slipway/app/base/report"
)

// The modes of files.
const (
	Private fs.FileMode = 0o600
	Public  fs.FileMode = 0o644
	Program fs.FileMode = 0o755
)

// File is what a file should hold.
type File struct {
	Path string
	Data []byte
	Mode fs.FileMode
	// Opaque content is never shown in a diff: it is secret, or tells a reader nothing.
	Opaque bool
}

// Secret is a file that only its owner may read, and that no diff shows.
func Secret(path string, data []byte) File {
	return File{Path: path, Data: data, Mode: Private, Opaque: true}
}

// WriteFile makes the file hold that content, atomically. If it does already, nothing happens.
func (h *Host) WriteFile(ctx context.Context, file File) error {
	return h.writeFile(ctx, file, func() error { return replace(h.Path(file.Path), file.Mode, file.fill) })
}

// WriteFiles replaces the files in order, but none before all their content is on disk.
// So a full disk cannot part a key from its certificate.
func (h *Host) WriteFiles(ctx context.Context, files []File) error {
	drafts := make([]draft, len(files))
	for i, file := range files {
		if h.dryRun {
			break
		}
		drafts[i] = draftOf(h.Path(file.Path))
		// This also clears away what a kill has left.
		defer drafts[i].discard()
		if h.Holds(file) || slices.Contains(drafts[:i], drafts[i]) {
			drafts[i] = draft{}
		} else if err := drafts[i].write(file.Mode, file.fill); err != nil {
			return fmt.Errorf("cannot write %s: %w", file.Path, err)
		}
	}
	for i, file := range files {
		commit := drafts[i].commit
		if drafts[i] == (draft{}) {
			commit = func() error { return replace(h.Path(file.Path), file.Mode, file.fill) }
		}
		if err := h.writeFile(ctx, file, commit); err != nil {
			return err
		}
	}
	return nil
}

// Holds reports whether the file has that content already.
func (h *Host) Holds(file File) bool {
	current, err := h.ReadFile(file.Path)
	return err == nil && bytes.Equal(current, file.Data)
}

func (h *Host) writeFile(ctx context.Context, file File, write func() error) error {
	if h.Holds(file) {
		return nil
	}
	change := Change{Verb: Write, Target: file.Path}
	if h.dryRun && !file.Opaque {
		// An absent file is shown as an empty one.
		old, _ := h.ReadFile(file.Path)
		change.Diff = report.Diff(file.Path, string(old), string(file.Data), report.DiffContext)
	}
	h.putInOverlay(file.Path, &file)
	return h.Apply(ctx, change, write)
}

func (f File) fill(w io.Writer) error {
	_, err := w.Write(f.Data)
	return err
}

// WriteStream writes a file that is too large for memory. It appears whole or not at all.
func (h *Host) WriteStream(ctx context.Context, path string, mode fs.FileMode, fill func(io.Writer) error) error {
	return h.Apply(ctx, Change{Verb: Write, Target: path}, func() error { return replace(h.Path(path), mode, fill) })
}

// Extend goes on with a file that a killed run may have begun, and creates it otherwise. Only its content tells whether it is whole.
func (h *Host) Extend(ctx context.Context, change Change, path string, fill func(*os.File) error) error {
	return h.Apply(ctx, change, func() error {
		file, err := os.OpenFile(h.Path(path), os.O_RDWR|os.O_CREATE|os.O_APPEND, Private)
		if err != nil {
			return err
		}
		return errors.Join(fill(file), file.Close())
	})
}

// MakeDir creates a directory and its parents, unless it exists.
func (h *Host) MakeDir(ctx context.Context, path string, mode fs.FileMode) error {
	if h.Exists(path) {
		return nil
	}
	h.putInOverlay(path, &File{Path: path})
	return h.Apply(ctx, Change{Verb: Create, Target: path}, func() error { return makeDir(h.Path(path), mode) })
}

// RemoveFile removes a file, a link or an empty directory, if it is there.
func (h *Host) RemoveFile(ctx context.Context, path string) error {
	file, overlaid := h.inOverlay(path)
	if _, err := os.Lstat(h.Path(path)); file == nil && (overlaid || errors.Is(err, fs.ErrNotExist)) {
		return nil
	}
	h.putInOverlay(path, nil)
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

// SetMode gives a file, if it exists, those permissions. A write never widens the ones that it finds.
func (h *Host) SetMode(ctx context.Context, path string, mode fs.FileMode) error {
	if info, err := os.Stat(h.Path(path)); err != nil || info.Mode().Perm() == mode {
		return report.Except(err, fs.ErrNotExist)
	}
	return h.Apply(ctx, Change{Verb: Set, Target: fmt.Sprintf("the mode of %s to %04o", path, mode)}, func() error { return os.Chmod(h.Path(path), mode) })
}

// Grant sets the mode of path, if it exists, and the owner of it and of everything below it.
func (h *Host) Grant(ctx context.Context, path string, uid, gid int, mode fs.FileMode) error {
	root, err := filepath.EvalSymlinks(h.Path(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	info, err := os.Stat(root)
	if err != nil {
		return err
	}
	if owner, ok := info.Sys().(*syscall.Stat_t); ok && int(owner.Uid) == uid && int(owner.Gid) == gid && info.Mode().Perm() == mode {
		return nil
	}
	return h.Apply(ctx, Change{Verb: Update, Target: "the owner of " + path}, func() error {
		// The top comes last, so that a killed run is not taken for a finished one.
		err := filepath.WalkDir(root, func(below string, _ fs.DirEntry, err error) error {
			if err != nil || below == root {
				return err
			}
			return os.Lchown(below, uid, gid)
		})
		if err != nil {
			return err
		}
		return errors.Join(os.Chmod(root, mode), os.Chown(root, uid, gid))
	})
}
