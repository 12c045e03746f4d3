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

// Lock keeps other runs that change the machine away until unlock, or until this process dies.
func (h *Host) Lock(ctx context.Context) (unlock func(), err error) {
	if h.dryRun {
		return func() {}, nil
	}
	path := h.Path(lockFile)
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, Private)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrNotExist) {
		// Such a user cannot change the node either, but may make certificates in a directory of their own.
		return func() {}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot take the lock: %w", err)
	}
	announce := sync.OnceFunc(func() { h.Log.Warnf("another slipway command holds %s; waiting for it to end", lockFile) })
	err = wait.For(ctx, h.Log, "the other slipway command to end", lockTimeout, func(context.Context) error {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if errors.Is(err, unix.EWOULDBLOCK) {
			announce()
			return errors.New(lockFile + " is locked")
		}
		return wait.Fatal(err)
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() { _ = file.Close() }, nil
}
