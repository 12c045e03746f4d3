package software

import (
	"context"
	"fmt"
	"io/fs"
	"strings"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

const (
	fstab = "/etc/fstab"
	// disabledMark begins each line of fstab that has been turned off, so that it can be turned on again.
	disabledMark = "# off for the kubelet (slipway): "
	// swapTarget also starts the swap that is in no fstab: zram, and partitions found by their type.
	swapTarget = "swap.target"
	swapMask   = "/etc/systemd/system/" + swapTarget
)

// ActiveSwap lists the devices and files that the machine swaps to.
func ActiveSwap(h *host.Host) []string {
	table, _ := h.ReadFile("/proc/swaps")
	_, rows, _ := strings.Cut(string(table), "\n")
	var devices []string
	for row := range strings.Lines(rows) {
		if fields := strings.Fields(row); len(fields) > 0 {
			devices = append(devices, fields[0])
		}
	}
	return devices
}

// HasSwap reports whether the machine swaps now, or would after a reboot by its fstab.
func HasSwap(h *host.Host) bool {
	table, _ := h.ReadFile(fstab)
	return ActiveSwap(h) != nil || withoutSwap(string(table)) != string(table)
}

// SwapMasked reports whether systemd starts no swap at boot.
func SwapMasked(h *host.Host) bool { return h.Exists(swapMask) }

// CheckSwapFits fails if turning swap off would make the kernel kill processes for lack of memory.
func CheckSwapFits(h *host.Host) error {
	info, _ := h.ReadFile("/proc/meminfo")
	kibibytes := map[string]int64{}
	for line := range strings.Lines(string(info)) {
		var name string
		var value int64
		if _, err := fmt.Sscan(line, &name, &value); err == nil {
			kibibytes[name] = value
		}
	}
	if used, free := kibibytes["SwapTotal:"]-kibibytes["SwapFree:"], kibibytes["MemAvailable:"]; used > free {
		return fmt.Errorf("swap holds %d MiB, and only %d MiB of memory are free to take that in", used>>10, free>>10)
	}
	return nil
}

// DisableSwap turns swap off for the next boot and then for now, so that a killed run still finds some.
func DisableSwap(ctx context.Context, h *host.Host) error {
	if !SwapMasked(h) {
		if err := h.Run(ctx, host.Change{Verb: host.Disable, Target: swapTarget}, "", "systemctl", "mask", swapTarget); err != nil {
			return err
		}
	}
	if err := editFstab(ctx, h, withoutSwap); err != nil {
		return err
	}
	devices := ActiveSwap(h)
	if devices == nil {
		return nil
	}
	return h.Run(ctx, host.Change{Verb: host.Stop, Target: "swapping to " + strings.Join(devices, ", ")}, "", "swapoff", "--all")
}

// RestoreSwap undoes DisableSwap for the next boot. unmask says whether the mask was slipway's.
func RestoreSwap(ctx context.Context, h *host.Host, unmask bool) error {
	if unmask && SwapMasked(h) {
		if err := h.Run(ctx, host.Change{Verb: host.Enable, Target: swapTarget}, "", "systemctl", "unmask", swapTarget); err != nil {
			return err
		}
	}
	return editFstab(ctx, h, func(table string) string { return strings.ReplaceAll(table, disabledMark, "") })
}

func editFstab(ctx context.Context, h *host.Host, edit func(string) string) error {
	table, err := h.ReadFile(fstab)
	if err != nil {
		return report.Except(err, fs.ErrNotExist)
	}
	// The options of a network mount may hold a password.
	return h.WriteFile(ctx, host.File{Path: fstab, Data: []byte(edit(string(table))), Mode: h.Mode(fstab), Opaque: true})
}

func withoutSwap(table string) string {
	var edited strings.Builder
	for line := range strings.Lines(table) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[2] == "swap" && fields[0][0] != '#' {
			edited.WriteString(disabledMark)
		}
		edited.WriteString(line)
	}
	return edited.String()
}
