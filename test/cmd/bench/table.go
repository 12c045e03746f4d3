package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	inSeconds = "s"
	inMiB     = "MiB"
	inMicros  = "µs"
)

// row is one measure. Its ratio is to kubeadm's figure for the row that against names, or else for itself.
type row struct {
	name, unit string
	against    *row
}

// figures holds every run's value.
type figures map[row]map[string][]float64

// rows is the order of the table.
var rows = slices.Concat([]row{
	floorRow, initRow, initJoinRow, networkedInitRow, networkedJoinRow, dnsRow, controlPlaneRow, settledRow, certsRow, certsMemoryRow, rerunRow, upgradeRow, outageRow,
	coldRow, coldDNSRow, coldFloorRow,
	preparedRow, bareRow, prepareRow, prepareMemoryRow, largeRow, largeMemoryRow,
	directRow, latencyRow, idleRow, eventRow, watchingRow,
	rotationRow, dropRow,
}, secretsRows(), databaseRows(), scaleRows())

func (f figures) add(r row, tool string, value float64) {
	if f[r] == nil {
		f[r] = map[string][]float64{}
	}
	f[r][tool] = append(f[r][tool], value)
}

func (f figures) table() string {
	var text strings.Builder
	text.WriteString("| Measure: median (least to most) | slipway | kubeadm, or the peer named | Ratio | Runs |\n|---|---|---|---|---|\n")
	for _, r := range slices.Concat(rows, clusterRows(usualWorkers), clusterRows(*workers)) {
		if f[r] == nil {
			continue
		}
		ours, theirs := f[r][slipway], f[r][kubeadm]
		if r.against != nil {
			theirs = f[*r.against][kubeadm]
		}
		ratio, count := "", max(len(ours), len(theirs))
		if ours != nil && theirs != nil {
			ratio, count = fmt.Sprintf("%.2f", median(ours)/median(theirs)), min(len(ours), len(theirs))
		}
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %d |\n", r.name, summary(ours, r.unit), summary(theirs, r.unit), ratio, count)
	}
	return text.String()
}

func summary(values []float64, unit string) string {
	switch len(values) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("%s %s", rounded(values[0]), unit)
	}
	return fmt.Sprintf("%s %s (%s to %s)", rounded(median(values)), unit, rounded(slices.Min(values)), rounded(slices.Max(values)))
}

func rounded(value float64) string {
	if value < 2 {
		return fmt.Sprintf("%.2f", value)
	}
	return fmt.Sprintf("%.1f", value)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func hardware() string {
	var system unix.Utsname
	var info unix.Sysinfo_t
	// Neither fails with a valid pointer.
	_, _ = unix.Uname(&system), unix.Sysinfo(&info)
	return fmt.Sprintf("%d cores (%s), %.0f GiB of memory, Linux %s, %s; load average %.1f at the start.",
		runtime.NumCPU(), procField("/proc/cpuinfo", "model name"), float64(info.Totalram)*float64(info.Unit)/(1<<30),
		unix.ByteSliceToString(system.Release[:]), runtime.GOARCH, float64(info.Loads[0])/(1<<unix.SI_LOAD_SHIFT))
}

func procField(path, name string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return "unknown"
}
