package lab

import (
	"context"
	"strconv"
)

const logsScript = `
for unit in kubelet containerd; do
	echo "--- journal of $unit"
	journalctl --unit "$unit" --lines "$1" --output cat --no-pager
done
for log in /var/log/pods/*/*/*.log; do
	[ -f "$log" ] || continue
	echo "--- $log"
	tail -n "$1" "$log"
done
`

// Logs returns the last lines of the kubelet, of containerd and of each container.
func (h *Host) Logs(ctx context.Context, lines int) (string, error) {
	return h.Output(ctx, "sh", "-c", logsScript, "logs", strconv.Itoa(lines))
}
