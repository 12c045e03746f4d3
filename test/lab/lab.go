// Package lab boots disposable Kubernetes hosts on one Linux machine. Each has
// systemd, containerd and a real kubelet in its own namespaces, on a network
// with no way out. Tests use it through package labtest.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"slipway/test/lab/internal/cache"
	"slipway/test/lab/internal/flock"
)

// The lab's state is machine-wide, as the names of its network namespaces are.
const (
	stateDir   = "/run/slipway-lab"
	lockPath   = stateDir + "/lock"
	keptMarker = stateDir + "/kept"
	recordsDir = stateDir + "/hosts"
	sharedBin  = stateDir + "/bin"
)

// sharedEnv carries the lock holder's process ID to the commands that share its run.
const sharedEnv = "SLIPWAY_LAB_HOLDER"

// BusyboxImage is an image for test workloads. It sleeps unless given a command.
const BusyboxImage = cache.BusyboxImage

// ErrKept means that the lab is taken by hosts which only their owner may destroy.
var ErrKept = errors.New("the lab has hosts from `lab up` or `lab demo`; take them down with `lab down` or `sudo make demo-down`")

// Versions lists the Kubernetes versions that hosts can run, oldest first.
func Versions() []string { return cache.Versions() }

// NewestVersion is the Kubernetes version that hosts run by default.
func NewestVersion() string { return slices.Max(Versions()) }

// Lab is the right to boot hosts. It must be closed.
type Lab struct {
	cache   cache.Cache
	site    site
	release func() error
}

// Prepare builds whatever the cache lacks for hosts with these options. Boot does so too.
func Prepare(ctx context.Context, log io.Writer, options ...Option) error {
	located, err := locateCache(log)
	wanted := newSpec(options)
	if err == nil {
		_, err = located.Prepare(ctx, wanted.needs())
	}
	if err == nil && wanted.bare {
		_, err = located.Prepare(ctx, wanted.site())
	}
	return err
}

// Open waits for the lab and returns it empty. Its hosts are destroyed by
// Close, or soon after this process dies in any way.
func Open(log io.Writer) (*Lab, error) {
	if shared() {
		return nil, errors.New("the lab is held by the `lab session` that started this process")
	}
	located, err := locateCache(log)
	if err != nil {
		return nil, err
	}
	lock, err := acquire(log)
	if err != nil {
		return nil, err
	}
	if kept() {
		return nil, errors.Join(ErrKept, lock.Close())
	}
	dismissReaper, err := startReaper(lock)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	l := &Lab{cache: located, release: func() error {
		return errors.Join(sweep(located), dismissReaper(), lock.Close())
	}}
	if err := errors.Join(sweep(located), l.site.createSwitch()); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// Keep waits for the lab and returns it with any hosts that were kept before.
// Its hosts outlive this process, until Down. Under Share, they belong to that run.
func Keep(log io.Writer) (*Lab, error) {
	located, err := locateCache(log)
	if err != nil {
		return nil, err
	}
	if shared() {
		return &Lab{cache: located, release: func() error { return nil }}, nil
	}
	lock, err := acquire(log)
	if err != nil {
		return nil, err
	}
	if !kept() {
		if err := errors.Join(sweep(located), site(0).createSwitch(), os.WriteFile(keptMarker, nil, 0o644)); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	return &Lab{cache: located, release: lock.Close}, nil
}

// Share returns environment entries under which child processes use this run
// through Keep, Find and Down instead of waiting for it, and find labCommand as "lab".
func (*Lab) Share(labCommand string) ([]string, error) {
	return []string{
		fmt.Sprintf("%s=%d", sharedEnv, os.Getpid()),
		"PATH=" + sharedBin + ":" + os.Getenv("PATH"),
	}, replaceLink(labCommand, sharedBin+"/lab")
}

// Close lets the next run have the lab.
func (l *Lab) Close() error { return l.release() }

// Find returns a kept host, or one of a shared run, without waiting for the lab.
func Find(number int) (*Host, error) {
	if err := requireRoot(); err != nil {
		return nil, err
	}
	host, err := readRecord(site(0).recordPath(number))
	if errors.Is(err, os.ErrNotExist) {
		return nil, fmt.Errorf("node%d is not up; boot it with `lab up %[1]d`", number)
	}
	if err == nil && !shared() && !kept() {
		return nil, fmt.Errorf("node%d belongs to the run of process %s", number, flock.Holder(lockPath))
	}
	return host, err
}

// Hosts returns those that are up in this lab's network.
func (l *Lab) Hosts() ([]*Host, error) { return loadHosts(l.site.label("[0-9]*")) }

// Down waits for the lab and destroys all hosts, kept ones too.
func Down(log io.Writer) error {
	if shared() {
		return destroyHosts(everyHost)
	}
	located, err := cache.Locate(log)
	if err != nil {
		return err
	}
	lock, err := acquire(log)
	if err != nil {
		return err
	}
	return errors.Join(sweep(located), lock.Close())
}

func locateCache(log io.Writer) (cache.Cache, error) {
	if err := requireRoot(); err != nil {
		return cache.Cache{}, err
	}
	return cache.Locate(log)
}

func acquire(log io.Writer) (*os.File, error) {
	if err := requireRoot(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(recordsDir, 0o755); err != nil {
		return nil, err
	}
	return flock.Acquire(lockPath, "the lab", log)
}

func requireRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("the lab needs root")
	}
	return nil
}

func shared() bool { return os.Getenv(sharedEnv) == flock.Holder(lockPath) }

// kept reports whether hosts from Keep are still running.
func kept() bool {
	if _, err := os.Stat(keptMarker); err != nil {
		return false
	}
	hosts, err := loadHosts(everyHost)
	return err != nil || slices.ContainsFunc(hosts, (*Host).Running)
}
