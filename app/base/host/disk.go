package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/samber/lo"
	"golang.org/x/sys/unix"

	"slipway/app/base/report"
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

// Size is the room that a file takes, or a directory with all that can be read below it.
func (h *Host) Size(path string) (bytes int64) {
	_ = filepath.WalkDir(h.Path(path), func(below string, _ fs.DirEntry, _ error) error {
		var stat unix.Stat_t
		if unix.Lstat(below, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}

// CheckRoom fails unless the disk of path has that many bytes free. purpose says what needs them.
func (h *Host) CheckRoom(path string, needed int64, purpose string) error {
	space, err := h.Space(path)
	if err == nil && space.Free < uint64(needed) {
		return report.DiskFull.WithFix(fmt.Errorf("%s has %d MiB free, and %s needs %d MiB", path, space.Free>>20, purpose, needed>>20),
			"free some room there; `slipway prune` removes what earlier changes have saved and no rollback needs")
	}
	return err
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

// Mounts lists the mount points strictly below dir, deepest first, as real paths.
func (h *Host) Mounts(dir string) ([]string, error) {
	resolved, err := filepath.EvalSymlinks(h.Path(dir))
	if err != nil {
		return nil, report.Except(err, fs.ErrNotExist)
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(resolved))
	if err != nil {
		return nil, fmt.Errorf("cannot list the mounts: %w", err)
	}
	points := lo.Without(lo.Map(mounts, func(mount *mountinfo.Info, _ int) string { return mount.Mountpoint }), resolved)
	slices.SortStableFunc(points, func(a, b string) int { return len(b) - len(a) })
	return points, nil
}

// UnmountBelow unmounts everything below dir, with umount2's flags. dir itself stays mounted.
func (h *Host) UnmountBelow(ctx context.Context, dir string, flags int) error {
	points, err := h.Mounts(dir)
	if err != nil || len(points) == 0 {
		return err
	}
	return h.Apply(ctx, Change{Verb: Unmount, Target: "the volumes below " + dir}, func() error {
		var failures []error
		for _, point := range points {
			// A mount that was shared goes away with its twin.
			if err := unix.Unmount(point, flags); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
				failures = append(failures, &fs.PathError{Op: "umount", Path: point, Err: err})
			}
		}
		return errors.Join(failures...)
	})
}

// Empty deletes what is in a directory, and keeps the directory. It never crosses a mount:
// what is mounted below stays, with a warning.
func (h *Host) Empty(ctx context.Context, dir string) error {
	mounts, err := h.Mounts(dir)
	if err != nil {
		return err
	}
	names, err := h.List(dir)
	if err != nil || len(names) == 0 {
		return err
	}
	if len(mounts) > 0 && !h.dryRun {
		h.Log.Warnf("leaving what is mounted at %s", strings.Join(mounts, ", "))
	}
	return h.Apply(ctx, Change{Verb: Delete, Target: "the contents of " + dir}, func() error {
		resolved, err := filepath.EvalSymlinks(h.Path(dir))
		if err != nil {
			return err
		}
		if filepath.Dir(resolved) == resolved {
			return errors.New("it is the root directory")
		}
		return emptyAround(resolved, mounts)
	})
}

// RemoveTree deletes a directory that holds no mount, if it is there.
func (h *Host) RemoveTree(ctx context.Context, dir string) error {
	if err := h.Empty(ctx, dir); err != nil {
		return err
	}
	return h.RemoveFile(ctx, dir)
}

func emptyAround(dir string, mounts []string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var failures []error
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		switch {
		case slices.Contains(mounts, path):
		case slices.ContainsFunc(mounts, func(mount string) bool { return strings.HasPrefix(mount, path+"/") }):
			failures = append(failures, emptyAround(path, mounts))
		default:
			failures = append(failures, os.RemoveAll(path))
		}
	}
	return errors.Join(failures...)
}

// Chroot makes dir the root directory of this process.
func Chroot(dir string) error {
	if err := unix.Chroot(dir); err != nil {
		return fmt.Errorf("cannot make %s the root directory: %w", dir, err)
	}
	return os.Chdir("/")
}
