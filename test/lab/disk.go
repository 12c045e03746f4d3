package lab

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"embed"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"text/template"

	"golang.org/x/sys/unix"

	"slipway/test/lab/internal/cache"
)

// templates are over hostFacts. In each of the two directories they are laid out as they are on a host.
//
//go:embed hostfiles virtualfiles
var templates embed.FS

type hostFacts struct {
	Name, MachineID, PauseImage string
	Address, Gateway            netip.Addr
	Containerd                  Containerd
	Bare, Thrifty               bool
	// Network holds the commands of ip(8) that give eth0 its addresses and routes.
	Network []string
}

// machineUnits would reach past the host to the machine's kernel or disks.
var machineUnits = []string{
	"proc-sys-fs-binfmt_misc.automount", "sys-kernel-config.mount", "sys-kernel-debug.mount",
	"sys-kernel-tracing.mount", "systemd-binfmt.service", "systemd-journald-audit.socket",
	"systemd-modules-load.service", "systemd-pstore.service", "systemd-random-seed.service",
	"systemd-remount-fs.service", "systemd-sysctl.service",
}

// createDisk lays out what is the host's own: "upper", the writable layer of
// its root, and "var", kept apart because containerd's overlays cannot nest in one.
func (h *Host) createDisk(c cache.Cache, wanted spec, store cache.Store) error {
	disk := h.record.Disk
	upper := filepath.Join(disk, "upper")
	for _, dir := range []string{"work", "root", "var/lib", "var/log/journal", "var/tmp"} {
		if err := os.MkdirAll(filepath.Join(disk, dir), 0o755); err != nil {
			return err
		}
	}
	err := errors.Join(
		h.configure(c, wanted, upper),
		copyKernelConfig(upper),
		os.Symlink("/run", filepath.Join(disk, "var/run")),
	)
	if !wanted.noImages {
		err = errors.Join(err, store.Clone(filepath.Join(disk, "var/lib/containerd")))
	}
	for _, unit := range machineUnits {
		if !wanted.bare || unit != "systemd-sysctl.service" {
			err = errors.Join(err, os.Symlink(os.DevNull, filepath.Join(upper, "etc/systemd/system", unit)))
		}
	}
	if wanted.bare {
		err = errors.Join(err, makeBare(upper, whiteOut), replaceFile(filepath.Join(upper, networkSysctlsOnly), []byte(networkSysctlsUnit), 0o644))
	}
	return err
}

// configure writes below root what makes a Debian system this host.
func (h *Host) configure(c cache.Cache, wanted spec, root string) error {
	pause, pauseErr := c.ImageOf(wanted.version(), "pause")
	etcd, etcdErr := c.EtcdPath(wanted.version())
	if err := errors.Join(pauseErr, etcdErr); err != nil {
		return err
	}
	machineID := make([]byte, 16)
	_, _ = rand.Read(machineID) // never fails
	facts := hostFacts{
		Name:       h.Name(),
		MachineID:  hex.EncodeToString(machineID),
		PauseImage: pause,
		Address:    h.IP(),
		Gateway:    h.families()[0].address(gatewayNumber),
		Containerd: wanted.containerd,
		Bare:       wanted.bare,
		Thrifty:    wanted.thrifty,
		Network:    h.networkCommands(),
	}
	err := render("hostfiles", root, facts)
	if wanted.virtual {
		err = errors.Join(err, render("virtualfiles", root, facts))
	}
	if wanted.bare {
		return err
	}
	err = errors.Join(err, os.MkdirAll(filepath.Join(root, "etc/cni/net.d"), 0o755))
	programs := []string{etcd}
	for _, tool := range versionedTools {
		programs = append(programs, filepath.Join(cache.KubernetesDir(wanted.version()), tool))
	}
	for _, tool := range []string{"containerd", "containerd-shim-runc-v2", "ctr"} {
		programs = append(programs, filepath.Join(wanted.containerd.Dir(), tool))
	}
	for _, program := range programs {
		err = errors.Join(err, replaceLink(program, filepath.Join(root, binDir, filepath.Base(program))))
	}
	return err
}

func render(dir, root string, facts hostFacts) error {
	return fs.WalkDir(templates, dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || facts.Bare && ofEquippedHosts.MatchString(path) {
			return err
		}
		parsed, err := template.ParseFS(templates, path)
		if err != nil {
			return err
		}
		var content bytes.Buffer
		if err := parsed.Execute(&content, facts); err != nil {
			return err
		}
		return replaceFile(filepath.Join(root, strings.TrimPrefix(path, dir)), content.Bytes(), 0o644)
	})
}

// copyKernelConfig puts the machine's kernel configuration, if it has one,
// where the SystemVerification preflight check looks for it.
func copyKernelConfig(root string) error {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return err
	}
	path := "/boot/config-" + unix.ByteSliceToString(system.Release[:])
	config, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		config, err = readGzip("/proc/config.gz")
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(root, path), config, 0o644)
}

func readGzip(path string) ([]byte, error) {
	compressed, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
