package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway/app/base/wait"
)

const (
	lockFile    = "/run/slipway.lock"
	lockTimeout = 15 * time.Minute
)

// ErrLocked is in the chain of the error for a lock that another process holds.
var ErrLocked = errors.New("is locked")

// Lock keeps other runs that change the machine away until unlock, or until this process dies.
func (h *Host) Lock(ctx context.Context) (unlock func(), err error) {
	if h.dryRun {
		return func() {}, nil
	}
	announce := sync.OnceFunc(func() { h.Log.Warnf("another slipway command holds %s; waiting for it to end", lockFile) })
	err = wait.For(ctx, h.Log, "the other slipway command to end", lockTimeout, func(context.Context) (err error) {
		switch unlock, err = h.TryLock(lockFile, ""); {
		case errors.Is(err, ErrLocked):
			announce()
			return err
		case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrNotExist):
			// Such a user cannot change the node either, but may make certificates in a directory of their own.
			unlock = func() {}
			return nil
		}
		return wait.Fatal(err)
	})
	return unlock, err
}

// TryLock takes the lock at path if it is free, and leaves holder in the file for others to read.
func (h *Host) TryLock(path, holder string) (unlock func(), err error) {
	_ = os.MkdirAll(filepath.Dir(h.Path(path)), 0o755)
	file, err := os.OpenFile(h.Path(path), os.O_RDWR|os.O_CREATE, Private)
	if err != nil {
		return nil, fmt.Errorf("cannot take the lock: %w", err)
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = fmt.Errorf("%s %w", path, ErrLocked)
		}
		return nil, errors.Join(err, file.Close())
	}
	// The name only improves a message, and a full disk must not stand in the way of the lock.
	_ = file.Truncate(0)
	_, _ = file.WriteString(holder)
	return func() { _ = file.Close() }, nil
}
