package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// procStandIns are private files laid over /proc. The kubelet insists on these
// machine-wide sysctls, and on a machine with no swap.
var procStandIns = map[string]string{
	"sys/vm/overcommit_memory":      "1",
	"sys/vm/panic_on_oom":           "0",
	"sys/kernel/panic":              "10",
	"sys/kernel/panic_on_oops":      "1",
	"sys/kernel/keys/root_maxkeys":  "1000000",
	"sys/kernel/keys/root_maxbytes": "25000000",
	"swaps":                         "Filename\tType\tSize\tUsed\tPriority",
}

// becomeInit is the boot helper's main function. It runs as process 1 in new
// namespaces, assembles the host's root, and replaces itself with systemd.
func becomeInit(recordPath string) error {
	host, err := readRecord(recordPath)
	if err != nil {
		return err
	}
	unix.Umask(0o022)
	for _, step := range []func() error{
		func() error { return joinCgroups(host.record.Cgroups) },
		func() error { return mountRoot(&host.record) },
		mountProc,
		mountDev,
		mountCgroups,
		pivotRoot,
		func() error { return slackenTimers(&host.record) },
		func() error { return unix.Sethostname([]byte(host.Name())) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	const systemd = "/lib/systemd/systemd"
	return unix.Exec(systemd, []string{systemd, "--unit=lab.target"}, []string{"container=slipway-lab"})
}

// slackenTimers lets the kernel wake the host's processes up to a millisecond late. Every busy Go program has a thread that sleeps
// for 20 µs at a time, and on a virtual machine those wake-ups take a twentieth of the processor.
func slackenTimers(r *record) error {
	if !r.Thrifty {
		return nil
	}
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(time.Millisecond), 0, 0, 0))
}

// mountRoot leaves the process in the new root, where the later steps work.
func mountRoot(r *record) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	root := filepath.Join(r.Disk, "root")
	layers := fmt.Sprintf("lowerdir=%s,upperdir=%s/upper,workdir=%[2]s/work", strings.Join(r.Layers, ":"), r.Disk)
	if err := mount("overlay", root, "overlay", 0, layers); err != nil {
		return err
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	return errors.Join(
		bind(filepath.Join(r.Disk, "var"), "var"),
		mount("tmpfs", "run", "tmpfs", 0, "mode=755"),
		mount("sysfs", "sys", "sysfs", unix.MS_RDONLY, ""),
		os.MkdirAll(r.Bundles, 0o755),
		os.MkdirAll("."+r.Bundles, 0o755),
		bind(r.Bundles, "."+r.Bundles),
		mount("", "."+r.Bundles, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""),
	)
}

// mountProc makes every sysctl read-only but those of the host's own network.
func mountProc() error {
	err := errors.Join(
		mount("proc", "proc", "proc", 0, ""),
		bind("proc/sys", "proc/sys"),
		bind("proc/sys/net", "proc/sys/net"),
		mount("", "proc/sys", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""),
	)
	for name, content := range procStandIns {
		standIn, original := filepath.Join("run/stand-ins", name), filepath.Join("proc", name)
		if _, statErr := os.Stat(original); statErr == nil {
			err = errors.Join(err, replaceFile(standIn, []byte(content+"\n"), 0o644), bind(standIn, original))
		}
	}
	return err
}

func mountDev() error {
	if err := mount("tmpfs", "dev", "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty", "ptmx"} {
		var original unix.Stat_t
		if err := unix.Stat("/dev/"+device, &original); err != nil {
			return fmt.Errorf("/dev/%s: %w", device, err)
		}
		path := "dev/" + device
		if err := errors.Join(unix.Mknod(path, unix.S_IFCHR, int(original.Rdev)), os.Chmod(path, 0o666)); err != nil {
			return fmt.Errorf("/%s: %w", path, err)
		}
	}
	// The kubelet must be able to open the kernel's log, but need not see the machine's.
	return os.Symlink("null", "dev/kmsg")
}

func mountCgroups() error {
	const root = "sys/fs/cgroup"
	if unifiedCgroups() {
		return mount("cgroup2", root, "cgroup2", 0, "")
	}
	memberships, err := ownCgroups()
	if err != nil {
		return err
	}
	err = mount("tmpfs", root, "tmpfs", 0, "mode=755")
	for _, member := range memberships {
		if member.controllers == "" {
			continue
		}
		options := strings.Replace(member.controllers, "name=", "none,name=", 1)
		dir := filepath.Join(root, member.hierarchy())
		err = errors.Join(err, os.Mkdir(dir, 0o755), mount("cgroup", dir, "cgroup", 0, options))
	}
	return err
}

func pivotRoot() error {
	// Pivoting onto the same directory stacks the old root on the new one, ready to detach.
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("umount", err)
	}
	return errors.Join(os.Chdir("/"), mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""))
}

func bind(source, target string) error { return mount(source, target, "", unix.MS_BIND, "") }

func mount(source, target, fsType string, flags uintptr, options string) error {
	if err := unix.Mount(source, target, fsType, flags, options); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}
