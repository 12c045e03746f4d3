package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"slipway/test/lab/internal/cache"
)

// emulationSlowdown is roughly how much longer an emulated processor takes.
const emulationSlowdown = 10

// emulatedKernelOptions drop work that is costly to emulate. Above all, a kernel that distrusts the
// processor's counter asks an emulated device each time that a Go program reads the clock.
const emulatedKernelOptions = "tsc=reliable clocksource=tsc highres=off mitigations=off apparmor=0 audit=0 psi=0 init_on_alloc=0 nowatchdog"

// emulatorNetwork bridges the emulator's tap device to the link from the switch.
var emulatorNetwork = []string{
	"link add br0 up type bridge mcast_snooping 0",
	"tuntap add tap0 mode tap",
	"link set tap0 up master br0",
	"link set eth0 up master br0",
}

// Allow returns the time that this host gets for what another would do in usual.
func (h *Host) Allow(usual time.Duration) time.Duration {
	if h.record.Virtual {
		return usual * emulationSlowdown
	}
	return usual
}

// CgroupV1 reports whether the host has cgroup v1.
func (h *Host) CgroupV1() bool { return !h.record.Virtual && !unifiedCgroups() }

func (h *Host) onDisk(name string) string { return filepath.Join(h.record.Disk, name) }

// createVirtualDisk assembles a root of hard links, and makes an ext4 image of it. The root stays, for its kernel.
func (h *Host) createVirtualDisk(c cache.Cache, wanted spec, store cache.Store) error {
	root := h.onDisk("root")
	programs, err := c.ProgramDirs(wanted.needs())
	if err := errors.Join(err, os.MkdirAll(h.record.Disk, 0o755)); err != nil {
		return err
	}
	err = runTool("cp", "--archive", "--link", c.VirtualRootFS(), root)
	for _, dir := range programs {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(root+dir), 0o755), runTool("cp", "--archive", "--link", c.Programs()+dir, root+dir))
	}
	if !wanted.noImages {
		err = errors.Join(err, store.Clone(root+"/var/lib/containerd"))
	}
	if wanted.bare {
		err = errors.Join(err, makeBare(root, os.RemoveAll))
	}
	if wanted.bundle != "" {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(root+wanted.bundle), 0o755), os.Link(wanted.bundle, root+wanted.bundle))
	}
	if err := errors.Join(err, h.configure(c, wanted, root), h.authorizeKey(root)); err != nil {
		return err
	}
	return runTool("mke2fs", "-q", "-t", "ext4", "-E", "lazy_itable_init=0", "-d", root, h.onDisk("disk.img"), "20G")
}

// emulator runs the machine until it is killed. What the guest has handed to its disk is then in
// the image, and what lay in its page cache is gone, as after a power cut.
func (h *Host) emulator() *exec.Cmd {
	cmd := exec.Command("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-accel", "tcg,thread=multi", "-cpu", "qemu64", "-smp", "2", "-m", "4G",
		"-kernel", h.onDisk("root/vmlinuz"), "-initrd", h.onDisk("root/initrd.img"),
		"-append", "root=/dev/vda rw quiet console=ttyS0 net.ifnames=0 systemd.unit=lab.target "+emulatedKernelOptions,
		// Flushes to the machine's own disk would add nothing, since the machine keeps its power.
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+h.onDisk("disk.img"),
		"-netdev", "tap,id=lab,ifname=tap0,script=no,downscript=no",
		"-device", "virtio-net-pci,netdev=lab,romfile=,mac="+macAddress(h.record.Number),
		"-device", "virtio-rng-pci")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func runTool(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}
