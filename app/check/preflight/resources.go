package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"slipway/app/base/host"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/software"
)

const (
	minCPUs     = 2
	minMemoryMB = 1700
	mebibyte    = 1 << 20
	// etcdFirstWrite is the write-ahead log that etcd allocates when it starts.
	etcdFirstWrite = 64 * mebibyte
	// evictionPercent is the free space below which a kubelet evicts pods by default.
	evictionPercent = 10
)

func enoughCPUs(count int) Result {
	return FailIf(count < minCPUs, "the number of available CPUs %d is less than the required %d; give the machine more", count, minCPUs)
}

func checkMemory(_ context.Context, h *host.Host) Result {
	var kibibytes uint64
	info, err := h.ReadFile("/proc/meminfo")
	if err == nil {
		_, err = fmt.Sscanf(string(info), "MemTotal: %d", &kibibytes)
	}
	switch {
	case err != nil:
		return Warnf("cannot tell how much memory there is: %v", err)
	case kibibytes/1024 < minMemoryMB:
		return Failf("the system RAM (%d MB) is less than the minimum %d MB; give the machine more", kibibytes/1024, minMemoryMB)
	}
	return Result{}
}

func (m *machine) checkDisk(_ context.Context, h *host.Host) Result {
	var result Result
	dir := cmp.Or(m.Registration.KubeletExtraArgs.Get("root-dir"), kubelet.Dir)
	if space, err := h.Space(dir); err == nil && space.Total > 0 {
		if space.Free < mebibyte {
			result.add(Failf("no space is left for the kubelet in %s; free some", dir))
		} else if space.Free < space.Total/100*evictionPercent && m.settings.Config.EvictionHard == nil {
			result.add(Warnf("less than %d%% of the disk of %s is free, so the kubelet will evict pods; free some space", evictionPercent, dir))
		}
	}
	if local := m.Cluster.Etcd.Local; m.ControlPlane && local != nil {
		// A member that exists has made its allocation.
		needed := uint64(etcdFirstWrite)
		if h.Exists(filepath.Join(local.DataDir, "member", "wal")) {
			needed = mebibyte
		}
		if space, err := h.Space(local.DataDir); err == nil && space.Total > 0 && space.Free < needed {
			result.add(Failf("no space is left for etcd in %s (%d MiB free); free some, or set etcd.local.dataDir", local.DataDir, space.Free/mebibyte))
		}
	}
	return result
}

func (m *machine) checkSwap(_ context.Context, h *host.Host) Result {
	devices := software.ActiveSwap(h)
	if devices == nil || !m.settings.RefusesSwap() {
		return Result{}
	}
	return m.aboutKubeletSetting(Failf("swap is on (%s), and the kubelet will not start with it; %s", strings.Join(devices, ", "), kubelet.SwapAdvice))
}

// PortFree checks that a TCP port can be listened on at an address, or at all of them if it is "".
func PortFree(address string, port int32) Check {
	return Check{fmt.Sprintf("Port-%d", port), func(_ context.Context, h *host.Host) Result {
		listener, err := net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(int(port))))
		if err == nil {
			_ = listener.Close()
		}
		// Any other error is about the address or the user, which have their own checks.
		if !errors.Is(err, syscall.EADDRINUSE) {
			return Result{}
		}
		if holder := portHolder(h, port); holder != "" {
			return Failf("Port %d is in use by %s; stop it, or run reset if it is left from an earlier cluster", port, holder)
		}
		return Failf("Port %d is in use; stop what `ss -ltnp` shows there, or run reset if it is left from an earlier cluster", port)
	}}
}

// portHolder names a process that listens on a TCP port, or returns "".
func portHolder(h *host.Host, port int32) string {
	const localAddress, state, inode, listening = 1, 3, 9, "0A"
	var sockets []string
	for _, path := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := h.ReadFile(path)
		for row := range strings.Lines(string(table)) {
			fields := strings.Fields(row)
			if len(fields) > inode && fields[state] == listening && strings.HasSuffix(fields[localAddress], fmt.Sprintf(":%04X", port)) {
				sockets = append(sockets, "socket:["+fields[inode]+"]")
			}
		}
	}
	descriptors, _ := filepath.Glob(h.Path("/proc/[0-9]*/fd/*"))
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); slices.Contains(sockets, target) {
			pid := filepath.Base(filepath.Dir(filepath.Dir(descriptor)))
			name, _ := h.ReadFile("/proc/" + pid + "/comm")
			return fmt.Sprintf("%s (pid %s)", strings.TrimSpace(string(name)), pid)
		}
	}
	return ""
}

// FileAvailable checks that a file does not exist yet.
func FileAvailable(path string) Check {
	return Check{pathCheckName("FileAvailable", path), func(_ context.Context, h *host.Host) Result {
		return FailIf(h.Exists(path), "%s already exists; run reset if it is left from an earlier cluster", path)
	}}
}

// DirAvailable checks that a directory is absent or holds only dot files and lost+found.
func DirAvailable(path string) Check {
	return Check{pathCheckName("DirAvailable", path), func(_ context.Context, h *host.Host) Result {
		names, err := h.List(path)
		if err != nil {
			return Failf("cannot tell whether %s is empty: %v", path, err)
		}
		for _, name := range names {
			if !strings.HasPrefix(name, ".") && name != "lost+found" {
				return Failf("%s is not empty: it holds %s; move that away, or run reset if it is left from an earlier cluster", path, name)
			}
		}
		return Result{}
	}}
}

func pathCheckName(kind, path string) string { return kind + "-" + strings.ReplaceAll(path, "/", "-") }
