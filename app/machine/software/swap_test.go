package software_test

import (
	"strings"
	"testing"

	"slipway/app/machine/software"
	"slipway/internal/fixture"
)

func TestSwapLeavesFstabAndComesBack(t *testing.T) {
	const table = "UUID=1 / ext4 defaults 0 1\n# /old none swap sw 0 0\n/dev/swap /mnt/swap xfs defaults\n\t/swap.img\tnone\tswap\tsw\t0\t0\n/dev/sda2 swap swap defaults"
	h, _ := fixture.Host(t)
	fixture.Write(t, h, "/etc/fstab", table)
	// The operator has masked the target, so no program is run.
	fixture.Write(t, h, "/etc/systemd/system/swap.target", "")
	t.Setenv("PATH", "")
	for range 2 {
		fixture.Must(t, software.DisableSwap(t.Context(), h))
	}
	if edited := fixture.Read(t, h, "/etc/fstab"); software.HasSwap(h) || strings.Count(edited, "#") != 3 || !strings.Contains(edited, "\n/dev/swap /mnt/swap") {
		t.Errorf("got\n%s", edited)
	}
	fixture.Must(t, software.RestoreSwap(t.Context(), h, false))
	if restored := fixture.Read(t, h, "/etc/fstab"); restored != table || !software.HasSwap(h) {
		t.Errorf("got\n%s", restored)
	}
}

func TestSwapStaysOnIfMemoryCannotTakeIt(t *testing.T) {
	h, _ := fixture.Host(t)
	for free, want := range map[string]string{"1048576": "swap holds 3072 MiB, and only 2048 MiB", "3145728": ""} {
		fixture.Write(t, h, "/proc/meminfo", "MemAvailable:    2097152 kB\nSwapTotal:       4194304 kB\nSwapFree:        "+free+" kB\n")
		fixture.ExpectError(t, software.CheckSwapFits(h), want)
	}
}
