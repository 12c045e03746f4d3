//go:build killpoints

package host

import (
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
)

var pointsPassed atomic.Int64

// killPoint lies before and after every change. The process dies at the point that
// SLIPWAY_KILL_AT numbers, counting from one.
func killPoint() {
	if strconv.FormatInt(pointsPassed.Add(1), 10) == os.Getenv("SLIPWAY_KILL_AT") {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
