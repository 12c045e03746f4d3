//go:build e2e && full

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"slipway/test/labtest"
)

// backupGauge runs a command and prints, in kB, its peak resident set and the largest anonymous part of it that was seen.
const backupGauge = `"$@" >&2 & pid=$! peak=0 anon=0
while status=$(grep -s -e VmHWM -e RssAnon /proc/$pid/status); do
	read -r -d '' _ peak _ _ now _ <<<"$status" || true
	anon=$((now > anon ? now : anon))
	sleep 0.02
done
wait $pid && echo $peak $anon`

func TestBackupMemoryStaysFlat(t *testing.T) {
	const allowance = 32 << 10
	// Its gigabytes of writes would stall the etcd of any other test.
	l := labtest.Alone(t)
	node := l.Node(1)
	node.WriteFile("/root/cluster.yaml", quotaConfig(4<<30, ""))
	node.Init("slipway", "--config", "/root/cluster.yaml", "--skip-phases", "addon")
	type usage struct{ peak, anon int }
	first := map[string]usage{}
	for _, values := range []int{200, 1800} {
		backupFill(t, l, node, values)
		for _, command := range []string{"create -y", "verify", "restore -y --roll-back"} {
			result := node.Must(append([]string{"bash", "-c", backupGauge, "gauge", "slipway", "backup"}, append(strings.Fields(command), backupPath)...)...)
			var now usage
			if _, err := fmt.Sscan(result.Stdout, &now.peak, &now.anon); err != nil || now.anon == 0 {
				t.Fatalf("no measurement: %s", result)
			}
			info, err := node.Stat(backupPath)
			if err != nil || info.Size() < int64(values)*1e6 {
				t.Fatalf("the backup is too small: %v, %v", info, err)
			}
			t.Logf("%d MB, %s: peak RSS %d MiB, anonymous %d MiB, %.1f s", info.Size()/1e6, command, now.peak>>10, now.anon>>10, result.Duration.Seconds())
			small, known := first[command]
			if !known {
				first[command] = now
			} else if now.anon > small.anon+allowance || now.peak > small.peak+allowance {
				t.Errorf("%s took %+v kB for the small database and %+v kB for the large one", command, small, now)
			}
		}
	}
}

func backupFill(t *testing.T, l *labtest.Lab, node *labtest.Host, megabytes int) {
	t.Helper()
	if err := l.FillEtcd(node.Host, megabytes); err != nil {
		t.Fatal(err)
	}
}
