package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sync/errgroup"

	"slipway/test/lab/internal/flock"
)

// Prepare builds whatever is missing. It is safe to run twice at once, and
// after a kill it keeps the artifacts that were finished.
func (c Cache) Prepare(ctx context.Context) (err error) {
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return err
	}
	lock, err := flock.Acquire(filepath.Join(c.dir, "lock"), "the lab's cache", c.log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.scratch()), lock.Close()) }()
	if err := os.MkdirAll(c.scratch(), 0o755); err != nil {
		return err
	}
	if err := c.prepareParts(ctx); err != nil {
		return err
	}
	return c.ensure("the image store", c.ImageStore(), func(dir string) error {
		// Writes that are still pending would stall the first cluster's etcd.
		defer syscall.Sync()
		return c.buildImageStore(ctx, dir)
	})
}

// prepareParts builds, side by side, everything that goes into images.
func (c Cache) prepareParts(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.prepareRootFS(ctx) })
	group.Go(func() error { return c.prepareKubernetes(ctx) })
	for _, program := range []goProgram{coreDNS, etcd36, etcd35} {
		group.Go(func() error {
			target := filepath.Join(c.Programs(), filepath.Dir(program.path))
			return c.ensure(program.module, target, func(dir string) error { return program.build(ctx, dir) })
		})
	}
	return group.Wait()
}
