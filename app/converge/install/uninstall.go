package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/software"
	"slipway/app/saved/prepared"
)

// Installed reports whether `slipway prepare` has left anything on the machine.
func Installed(h *host.Host) bool { return h.Exists(prepared.Dir) }

// RefuseUninstall fails if containers would be left with no runtime: those of a containerd that is down, and those of other software, such as Docker.
func (m *Machine) RefuseUninstall(ctx context.Context, h *host.Host) error {
	ctr := m.ctr(ctx, h)
	if !m.owns(containerdPart.program()) {
		return nil
	} else if ctr.program == "" {
		if running := software.Tasks(h); len(running) > 0 {
			return report.Refused.WithFix(fmt.Errorf("containerd does not answer, and %d of its containers may still run", len(running)),
				"run `systemctl start containerd`, so that they can be stopped; or disable containerd and the kubelet, and reboot")
		}
		return nil
	}
	namespaces, err := h.Output(ctx, ctr.program, "--address", ctr.address, "namespaces", "list", "--quiet")
	for _, namespace := range lo.Without(strings.Fields(namespaces), kubernetesNamespace) {
		containers, listErr := h.Output(ctx, ctr.program, "--address", ctr.address, "--namespace", namespace, "containers", "list", "--quiet")
		if err = errors.Join(err, listErr); containers != "" {
			return report.Refused.WithFix(fmt.Errorf("containerd has containers that are not Kubernetes', in its namespace %s: %s", namespace, report.List(strings.Fields(containers))),
				"remove those first, or reset without --uninstall")
		}
	}
	return err
}

// Uninstall removes what the record names, on a machine that has no pods. The record goes last, so that a killed run can be repeated.
func (m *Machine) Uninstall(ctx context.Context, h *host.Host) error {
	// Until the end, the machine counts as one whose preparation has not finished.
	m.Next, m.Current, m.Previous = lo.CoalesceOrEmpty(m.Next, m.Current), nil, nil
	for _, step := range []func(context.Context, *host.Host) error{m.Write, m.removeImages, m.stopServices, m.removeFiles, m.restoreSwap} {
		if err := step(ctx, h); err != nil {
			return err
		}
	}
	quiet := h.Quietly()
	if err := errors.Join(quiet.RemoveTree(ctx, prepared.SavedDir), quiet.RemoveTree(ctx, prepared.DownloadDir)); err != nil {
		return err
	}
	if err := quiet.RemoveFile(ctx, prepared.Path); err != nil {
		return err
	}
	return removeIfEmpty(ctx, quiet, prepared.Dir)
}

func (m *Machine) removeImages(ctx context.Context, h *host.Host) error {
	if len(m.Imported)+len(m.Pinned) == 0 {
		return nil
	}
	runtime := m.runtime(h)
	if err := runtime.Ping(ctx); err != nil {
		h.Log.Warnf("the images stay: %v", err)
		return context.Cause(ctx)
	}
	for _, name := range m.Imported {
		image, err := runtime.Image(ctx, name)
		if ctr := m.ctr(ctx, h); len(lo.Without(image.GetRepoTags(), m.Imported...)) > 0 {
			// CRI would also remove the names that others have given the same image.
			err = h.Run(ctx, host.Change{Verb: host.Remove, Target: "the image " + name}, "", ctr.program, ctr.args("remove", name)...)
		} else if image != nil {
			err = runtime.RemoveImage(ctx, h, name)
		}
		if err != nil {
			return err
		}
	}
	if err := m.unpin(ctx, h, lo.Without(m.Pinned, m.Imported...)); err != nil {
		return err
	}
	m.Imported, m.Pinned = nil, nil
	return m.Write(ctx, h)
}

// stopServices leaves one whose program somebody has replaced, which is theirs now.
func (m *Machine) stopServices(ctx context.Context, h *host.Host) error {
	for _, each := range []part{kubeletPart, containerdPart} {
		if !m.owns(each.program()) {
			continue
		}
		service, err := h.Service(ctx, each.name)
		if err == nil && service.Exists && service.State != "dead" {
			err = each.control(ctx, h, host.Stop)
		}
		if err == nil && service.Enabled {
			err = each.control(ctx, h, host.Disable)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *Machine) removeFiles(ctx context.Context, h *host.Host) error {
	var kept []string
	for _, path := range slices.Sorted(maps.Keys(m.Written)) {
		h.DiscardDraft(path)
		owner, inPart := lo.Find(parts, func(each part) bool { return each.has(path) })
		if !m.mayWrite(path) || inPart && !m.mayWrite(owner.program()) {
			kept = append(kept, path)
		} else if err := lo.Ternary(inPart, h, h.Quietly()).RemoveFile(ctx, path); err != nil {
			return err
		}
	}
	if kept != nil {
		h.Log.Warnf("keeping what has been changed since slipway installed it, and what belongs to that: %s", report.List(kept))
	}
	for _, dir := range slices.Backward(slices.Sorted(slices.Values(m.Dirs))) {
		if err := removeIfEmpty(ctx, h.Quietly(), dir); err != nil {
			return err
		}
	}
	if len(m.Written) == 0 {
		return nil
	}
	h.Donef("Removed the CNI plugins, and the files for the kernel; its modules and sysctls stay as they are until the next boot")
	return h.Quietly().Run(ctx, host.Change{Verb: host.Update, Target: "systemd's units"}, "", "systemctl", "daemon-reload")
}

func removeIfEmpty(ctx context.Context, h *host.Host, dir string) error {
	if names, err := h.List(dir); err != nil || len(names) > 0 {
		return err
	}
	return h.RemoveFile(ctx, dir)
}
