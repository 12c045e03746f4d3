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

// hostFiles are templates over hostFacts, laid out as they are on a host.
//
//go:embed hostfiles
var hostFiles embed.FS

type hostFacts struct {
	Name, MachineID, PauseImage string
	Address, Gateway            netip.Addr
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
func (h *Host) createDisk(c cache.Cache, version string) error {
	disk := h.record.Disk
	upper := filepath.Join(disk, "upper")
	for _, dir := range []string{"work", "root", "upper/etc/cni/net.d", "var/lib", "var/log/journal", "var/tmp"} {
		if err := os.MkdirAll(filepath.Join(disk, dir), 0o755); err != nil {
			return err
		}
	}
	facts, err := h.facts(c, version)
	if err != nil {
		return err
	}
	err = errors.Join(
		renderHostFiles(upper, facts),
		copyKernelConfig(upper),
		replaceLink(cache.EtcdPath(), filepath.Join(upper, binDir, "etcd")),
		os.Symlink("/run", filepath.Join(disk, "var/run")),
		cloneImageStore(c.ImageStore(), filepath.Join(disk, "var/lib/containerd")),
	)
	for _, unit := range machineUnits {
		err = errors.Join(err, os.Symlink(os.DevNull, filepath.Join(upper, "etc/systemd/system", unit)))
	}
	return err
}

func (h *Host) facts(c cache.Cache, version string) (hostFacts, error) {
	machineID := make([]byte, 16)
	_, _ = rand.Read(machineID) // never fails
	facts := hostFacts{
		Name:      h.Name(),
		MachineID: hex.EncodeToString(machineID),
		Address:   h.IP(),
		Gateway:   h.families()[0].address(gatewayNumber),
	}
	images, err := c.Images(version)
	for _, image := range images {
		if strings.Contains(image, "/pause:") {
			facts.PauseImage = image
		}
	}
	return facts, err
}

func renderHostFiles(root string, facts hostFacts) error {
	return fs.WalkDir(hostFiles, "hostfiles", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		parsed, err := template.ParseFS(hostFiles, path)
		if err != nil {
			return err
		}
		var content bytes.Buffer
		if err := parsed.Execute(&content, facts); err != nil {
			return err
		}
		return replaceFile(filepath.Join(root, strings.TrimPrefix(path, "hostfiles")), content.Bytes(), 0o644)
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

// cloneImageStore hard-links the store's files. Only its databases are ever
// changed in place, so only they are copied.
func cloneImageStore(store, clone string) error {
	return filepath.WalkDir(store, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := filepath.Join(clone, strings.TrimPrefix(path, store))
		switch {
		case entry.IsDir():
			return os.Mkdir(target, 0o755)
		case filepath.Ext(path) == ".db":
			database, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(target, database, 0o600)
		default:
			return os.Link(path, target)
		}
	})
}
