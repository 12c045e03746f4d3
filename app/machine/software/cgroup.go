package software

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

const (
	// taskDirs matches a directory for each container that runs, also while containerd does not.
	taskDirs       = "/run/containerd/io.containerd.runtime.v2.task/*/*"
	devicesCgroups = "/sys/fs/cgroup/devices"
)

// HasCgroupV1 reports whether the machine has the older cgroups.
func HasCgroupV1(h *host.Host) bool { return h.Exists("/sys/fs/cgroup/memory/memory.limit_in_bytes") }

// Tasks lists the directories of containerd's running containers.
func Tasks(h *host.Host) []string {
	// The pattern is well formed.
	dirs, _ := filepath.Glob(h.Path(taskDirs))
	for i, dir := range dirs {
		dirs[i] = "/" + strings.TrimPrefix(strings.TrimPrefix(dir, h.Path("/")), "/")
	}
	return dirs
}

// RegroupTasks must come before a restart of containerd. On cgroup v1, systemd now and then leaves a container's process in the devices
// cgroup of its pod. runc then lists no process for it, and a containerd that starts takes it for leaked and ends the pod.
func RegroupTasks(ctx context.Context, h *host.Host) error {
	for _, dir := range Tasks(h) {
		// A container that has just ended has neither file.
		pid, _ := h.ReadFile(dir + "/init.pid")
		memberships, _ := h.ReadFile("/proc/" + string(pid) + "/cgroup")
		groups := map[string]string{}
		for line := range strings.Lines(string(memberships)) {
			if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
				groups[fields[1]] = fields[2]
			}
		}
		own := groups["name=systemd"]
		if groups["devices"] == "" || !strings.HasPrefix(own, groups["devices"]+"/") || !strings.Contains(filepath.Base(own), filepath.Base(dir)) {
			continue
		}
		err := h.Quietly().JoinCgroup(ctx, devicesCgroups+own, string(pid))
		if !errors.Is(err, syscall.ESRCH) && report.Except(err, fs.ErrNotExist) != nil {
			return err
		}
	}
	return nil
}
