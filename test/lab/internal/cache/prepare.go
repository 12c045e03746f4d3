package cache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"slipway/test/lab/internal/flock"
)

// Needs is what some hosts are made of.
type Needs struct {
	Kubernetes []string
	Containerd Containerd
	Virtual    bool
	// Conformance adds the tests of the first Kubernetes version.
	Conformance bool
	// Site adds what the publishers would have of the first Kubernetes version.
	Site bool
}

func (n Needs) check() error {
	if unknown := without(n.Kubernetes, Versions()); len(unknown) > 0 {
		return fmt.Errorf("the lab has no Kubernetes %q, only %s", unknown[0], strings.Join(Versions(), ", "))
	}
	if _, known := containerds[n.Containerd]; !known {
		return fmt.Errorf("the lab has no containerd %q, only %s and %s", n.Containerd, Containerd17, Containerd2)
	}
	return nil
}

var preparing sync.Mutex

// Prepare builds whatever is missing, and returns a store with the versions needed and with those that were needed before.
// A virtual machine copies its store, so that has no others, and a site has none. Prepare is safe to run twice at once,
// and after a kill it keeps the artifacts that were finished.
func (c Cache) Prepare(ctx context.Context, needs Needs) (store Store, err error) {
	if err := errors.Join(needs.check(), os.MkdirAll(c.dir, 0o755)); err != nil {
		return store, err
	}
	// Hosts boot side by side, and each would say that it waits for the other.
	preparing.Lock()
	defer preparing.Unlock()
	lock, err := flock.Acquire(filepath.Join(c.dir, "lock"), "the lab's cache", c.log)
	if err != nil {
		return store, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(c.scratch()), lock.Close()) }()
	if err := os.MkdirAll(c.scratch(), 0o755); err != nil {
		return store, err
	}
	if err := c.prepareParts(ctx, needs); err != nil {
		return store, err
	}
	if needs.Site {
		return store, c.prepareSite(ctx, needs)
	}
	if store = c.store(needs.Kubernetes); !needs.Virtual {
		store = c.store(append(c.largestStore(Versions()).Versions, needs.Kubernetes...))
	}
	return store, c.prepareStore(ctx, store)
}

// prepareParts compiles one thing at a time, since each build uses every core, while Debian's packages are fetched.
func (c Cache) prepareParts(ctx context.Context, needs Needs) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.prepareRootFS(ctx, needs.Virtual) })
	group.Go(func() error {
		for _, version := range needs.Kubernetes {
			if err := c.prepareKubernetes(ctx, version); err != nil {
				return err
			}
		}
		if err := c.prepareProgram(ctx, containerds[needs.Containerd]); err != nil {
			return err
		}
		if needs.Site {
			if err := c.prepareFlannel(ctx); err != nil {
				return err
			}
		}
		if err := c.prepareProgram(ctx, coreDNS); err != nil || !needs.Conformance {
			return err
		}
		return c.prepareConformance(ctx, needs.Kubernetes[0])
	})
	return group.Wait()
}
