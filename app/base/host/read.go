package host

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/samber/lo"
)

// Reader gives the content of files: a Host, or what has been observed of one.
type Reader interface {
	ReadFile(path string) ([]byte, error)
}

// ReadFile returns a file's content. The error for an absent file matches fs.ErrNotExist.
func (h *Host) ReadFile(path string) ([]byte, error) {
	if file, overlaid := h.inOverlay(path); overlaid {
		if file == nil {
			return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
		return file.Data, nil
	}
	data, err := os.ReadFile(h.Path(path))
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		pathErr.Path = path
	}
	return data, err
}

// Exists reports whether there is a file or directory at path. What cannot be examined counts
// as present, so that a doubt never leads to its replacement.
func (h *Host) Exists(path string) bool {
	if file, overlaid := h.inOverlay(path); overlaid {
		return file != nil
	}
	_, err := os.Stat(h.Path(path))
	return !errors.Is(err, fs.ErrNotExist)
}

// Sum returns the SHA-256 of a file in hex. It is "" for anything but a regular file, and the error for an absent one matches fs.ErrNotExist.
func (h *Host) Sum(path string) (string, error) {
	if info, err := os.Lstat(h.Path(path)); err != nil || !info.Mode().IsRegular() {
		return "", err
	}
	file, err := os.Open(h.Path(path))
	if err != nil {
		return "", err
	}
	defer file.Close()
	return SumOf(file)
}

// SumOf returns the SHA-256 of a stream in hex.
func SumOf(content io.Reader) (string, error) {
	hash := sha256.New()
	_, err := io.Copy(hash, content)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// ModTime returns when a file last changed, or the zero time if it is absent.
func (h *Host) ModTime(path string) time.Time {
	if file, overlaid := h.inOverlay(path); overlaid && file != nil {
		return time.Now()
	}
	info, err := os.Stat(h.Path(path))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// Visible returns the sorted paths in a directory, apart from those whose names begin with a dot.
func (h *Host) Visible(dir string) ([]string, error) {
	names, err := h.List(dir)
	return lo.FilterMap(names, func(name string, _ int) (string, bool) { return filepath.Join(dir, name), name[0] != '.' }), err
}

// List returns the sorted names in a directory. An absent directory is empty.
func (h *Host) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(h.Path(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	names := lo.FilterMap(entries, func(entry fs.DirEntry, _ int) (string, bool) {
		return entry.Name(), !lo.HasKey(h.overlay, filepath.Join(dir, entry.Name()))
	})
	for path, file := range h.overlay {
		if file != nil && filepath.Dir(path) == filepath.Clean(dir) {
			names = append(names, filepath.Base(path))
		}
	}
	slices.Sort(names)
	return names, nil
}

func (h *Host) inOverlay(path string) (*File, bool) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	file, found := h.overlay[filepath.Clean(path)]
	return file, found
}

func (h *Host) putInOverlay(path string, file *File) {
	if h.dryRun {
		h.mutex.Lock()
		defer h.mutex.Unlock()
		h.overlay[filepath.Clean(path)] = file
	}
}

// Mode returns a file's permissions, or Private if it cannot be examined.
func (h *Host) Mode(path string) fs.FileMode {
	info, err := os.Stat(h.Path(path))
	if err != nil {
		return Private
	}
	return info.Mode().Perm()
}
