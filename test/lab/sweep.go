package lab

import (
	"errors"
	"io"
	"os"

	"slipway/test/lab/internal/cache"
)

// sweep removes every trace of any run. The caller holds the lock.
func sweep(c cache.Cache) error {
	if err := destroyHosts(everyHost); err != nil {
		return err
	}
	return errors.Join(deleteSwitches(), os.RemoveAll(c.Disks()), os.RemoveAll(keptMarker))
}

func destroyHosts(pattern string) error {
	hosts, err := loadHosts(pattern)
	for _, host := range hosts {
		err = errors.Join(err, host.Destroy())
	}
	return err
}

// startReaper starts a process that sweeps once this one dies or dismisses it.
// It shares the lock, so the next run cannot start before the sweep is over.
func startReaper(lock *os.File) (dismiss func() error, err error) {
	cmd := helperCommand(reaperHelper)
	cmd.ExtraFiles = []*os.File{lock}
	cmd.Stderr = os.Stderr
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() error { return errors.Join(lifeline.Close(), cmd.Wait()) }, nil
}

// reap is the reaper's main function.
func reap() error {
	located, err := cache.Locate(os.Stderr)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, sweep(located))
}
