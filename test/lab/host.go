package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"slipway/test/lab/internal/cache"
)

const bootTimeout = time.Minute

// Host is one machine of the lab. It may run many commands at once, but not
// while it is being powered on or off.
type Host struct{ record record }

// Boot makes a new host and returns once its containerd, if it has one, serves. Its kubelet is
// enabled but not started. What the cache lacks for the host is built first.
func (l *Lab) Boot(ctx context.Context, number int, options ...Option) (*Host, error) {
	if number < 1 || number > maxHosts {
		return nil, fmt.Errorf("host number %d is not between 1 and %d", number, maxHosts)
	}
	if _, err := os.Stat(l.site.recordPath(number)); err == nil {
		return nil, fmt.Errorf("node%d is already up", number)
	}
	wanted := newSpec(options)
	store, err := l.cache.Prepare(ctx, wanted.needs())
	if err != nil {
		return nil, err
	}
	host := &Host{record{
		Site:     l.site,
		Number:   number,
		IPv6Only: wanted.ipv6Only,
		Virtual:  wanted.virtual,
		Bare:     wanted.bare,
		Thrifty:  wanted.thrifty,
		Bundles:  l.cache.Bundles(),
		Version:  wanted.version(),
		Versions: store.Versions,
		Layers:   []string{l.cache.Programs(), l.cache.RootFS()},
		Disk:     filepath.Join(l.cache.Disks(), l.site.label(strconv.Itoa(number))),
	}}
	if err := l.commission(ctx, host, wanted, store); err != nil {
		return nil, errors.Join(fmt.Errorf("boot %s: %w", host.Name(), err), host.Destroy())
	}
	return host, nil
}

func (l *Lab) commission(ctx context.Context, host *Host, wanted spec, store cache.Store) error {
	if err := host.record.save(); err != nil {
		return err
	}
	create := host.createDisk
	if wanted.virtual {
		create = host.createVirtualDisk
	}
	if err := create(l.cache, wanted, store); err != nil {
		return err
	}
	if err := host.PowerOn(ctx); err != nil || wanted.bare {
		return err
	}
	_, err := host.Output(ctx, "systemctl", "enable", "--no-reload", "kubelet")
	return err
}

// Versions lists the Kubernetes versions whose binaries and images the host has.
func (h *Host) Versions() []string { return h.record.Versions }

// Bare reports whether the host was made with no runtime.
func (h *Host) Bare() bool { return h.record.Bare }

// Name is the host name: node1 for host 1.
func (h *Host) Name() string { return "node" + strconv.Itoa(h.record.Number) }

// Running reports whether the host is powered on.
func (h *Host) Running() bool {
	// The namespace tells the host's init from a stranger that reuses its ID.
	actual, err := os.Stat(fmt.Sprintf("/proc/%d/ns/net", h.record.InitPID))
	if err != nil {
		return false
	}
	expected, err := os.Stat(netnsPath(h.netns()))
	return err == nil && os.SameFile(actual, expected)
}

// PowerOn boots a host that is off, from the disk that it had.
func (h *Host) PowerOn(ctx context.Context) error {
	if h.Running() {
		return fmt.Errorf("%s is already running", h.Name())
	}
	cgroups, err := planCgroups(h.netns())
	if err != nil {
		return err
	}
	h.record.Cgroups = cgroups
	if err := h.record.save(); err != nil {
		return err
	}
	if err := errors.Join(createCgroups(cgroups), h.plugIn()); err != nil {
		return err
	}
	exited, err := h.startInit()
	if err != nil {
		return err
	}
	if err := h.awaitBoot(ctx, exited); err != nil {
		console, readErr := os.ReadFile(h.consolePath())
		return errors.Join(fmt.Errorf("%w\n%s", err, console), readErr)
	}
	return nil
}

func (h *Host) consolePath() string { return filepath.Join(h.record.Disk, "console.log") }

func (h *Host) startInit() (exited <-chan error, err error) {
	console, err := os.Create(h.consolePath())
	if err != nil {
		return nil, err
	}
	defer func() { _ = console.Close() }()
	cmd := helperCommand(bootHelper, h.record.path())
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC
	if h.record.Virtual {
		cmd = h.emulator()
	}
	cmd.Stdout, cmd.Stderr = console, console
	if err := inNetns(h.netns(), cmd.Start); err != nil {
		return nil, err
	}
	h.record.InitPID = cmd.Process.Pid
	exit := make(chan error, 1)
	go func() { exit <- cmd.Wait() }()
	return exit, h.record.save()
}

func (h *Host) awaitBoot(ctx context.Context, exited <-chan error) error {
	ctx, cancel := context.WithTimeout(ctx, h.Allow(bootTimeout))
	defer cancel()
	last := "containerd"
	if h.record.Bare {
		last = "multi-user.target"
	}
	for {
		select {
		case err := <-exited:
			return errors.Join(errors.New("init exited"), err)
		case <-ctx.Done():
			return fmt.Errorf("%s did not start: %w", last, ctx.Err())
		case <-time.After(50 * time.Millisecond):
		}
		// Until init is systemd, its files may still be the machine's.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", h.record.InitPID)); !h.record.Virtual && string(name) != "systemd\n" {
			continue
		}
		if _, err := h.Output(ctx, "systemctl", "is-active", last); err == nil {
			return nil
		}
	}
}

// PowerOff kills all the host's processes at once and keeps its disk, on which a virtual machine
// loses what its kernel had not written yet. The link goes first, so peers hear nothing,
// not even that connections were closed.
func (h *Host) PowerOff() error {
	err := h.unplug()
	if h.Running() {
		err = errors.Join(err, kill(h.record.InitPID))
	}
	return errors.Join(err, removeCgroups(h.record.Cgroups), deleteNetns(h.netns()))
}

// Destroy powers the host off and deletes its disk, which frees its number.
func (h *Host) Destroy() error {
	if err := h.PowerOff(); err != nil {
		return fmt.Errorf("destroy %s: %w", h.Name(), err)
	}
	return errors.Join(os.RemoveAll(h.record.Disk), os.RemoveAll(h.record.path()))
}

// kill accepts that the process may have ended by itself.
func kill(pid int) error {
	if err := syscall.Kill(pid, syscall.SIGKILL); !errors.Is(err, syscall.ESRCH) {
		return os.NewSyscallError("kill", err)
	}
	return nil
}
