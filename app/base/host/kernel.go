package host

import (
	"context"
	"io/fs"
	"os"
	"strings"

	"slipway/app/base/report"
)

// SetSysctl gives the running kernel a setting, such as net.ipv4.ip_forward, unless it has it.
func (h *Host) SetSysctl(ctx context.Context, name, value string) error {
	path := "/proc/sys/" + strings.ReplaceAll(name, ".", "/")
	if now, _ := h.ReadFile(path); strings.TrimSpace(string(now)) == value {
		return nil
	}
	return h.Apply(ctx, Change{Verb: Set, Target: name + " to " + value}, func() error { return os.WriteFile(h.Path(path), []byte(value+"\n"), Public) })
}

// JoinCgroup moves a process into the cgroup at dir, which is made if its parent exists.
func (h *Host) JoinCgroup(ctx context.Context, dir, pid string) error {
	return h.Apply(ctx, Change{Verb: Move, Target: "process " + pid + " back into its container's cgroup"}, func() error {
		if err := report.Except(os.Mkdir(h.Path(dir), 0o755), fs.ErrExist); err != nil {
			return err
		}
		return os.WriteFile(h.Path(dir+"/cgroup.procs"), []byte(pid), Public)
	})
}
