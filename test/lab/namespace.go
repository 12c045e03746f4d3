package lab

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const hostNamespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID |
	unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWCGROUP

// onSpareThread runs work on a thread that ends with it, so work may change the
// thread's namespaces. Goroutines that work starts run outside them.
func onSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- work()
	}()
	return <-done
}

func netnsPath(name string) string { return "/run/netns/" + name }

// enterNetns moves the calling thread, which must be locked, to a named network namespace.
func enterNetns(name string) error {
	netns, err := os.Open(netnsPath(name))
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("setns", unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET)), netns.Close())
}

// inNetns runs work in a named network namespace. Sockets that it opens stay there.
func inNetns(name string, work func() error) error {
	return onSpareThread(func() error {
		if err := enterNetns(name); err != nil {
			return err
		}
		return work()
	})
}

// inside runs work with the host's view of files and network. Processes that
// it starts are the host's, yet children of this one.
func (h *Host) inside(work func() error) error {
	if !h.Running() {
		return fmt.Errorf("%s is not running", h.Name())
	}
	pidfd, err := unix.PidfdOpen(h.record.InitPID, 0)
	if err != nil {
		return fmt.Errorf("enter %s: %w", h.Name(), err)
	}
	defer func() { _ = unix.Close(pidfd) }()
	return onSpareThread(func() error {
		// A thread cannot change mount namespace while it shares its root with others.
		if err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(pidfd, hostNamespaces)); err != nil {
			return fmt.Errorf("enter %s: %w", h.Name(), err)
		}
		return work()
	})
}
