package host

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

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
