//go:build killpoints

package host

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

var (
	killMutex    sync.Mutex
	pointsPassed int
	timesPassed  = map[string]int{}
	varying      = regexp.MustCompile(`token-\w+|[0-9]+`)
)

// killPoint lies before and after every change. The process dies at the point that SLIPWAY_KILL_AT
// numbers, counting from one. Points that the file SLIPWAY_KILL_LOG lists do not count, and the
// others are added to it, so that each run of a series dies further on than the last.
func killPoint(moment string, change Change) {
	killMutex.Lock()
	defer killMutex.Unlock()
	// A name that holds the time or a random token would be a new point in every run.
	name := varying.ReplaceAllString(fmt.Sprint(moment, " ", change.Verb, " ", change.Target), "N")
	timesPassed[name]++
	if path := os.Getenv("SLIPWAY_KILL_LOG"); path != "" {
		line := fmt.Sprintf("%s (%d)\n", name, timesPassed[name])
		passed, _ := os.ReadFile(path)
		if strings.Contains(string(passed), line) {
			return
		}
		if err := os.WriteFile(path, append(passed, line...), Private); err != nil {
			panic(err)
		}
	}
	if pointsPassed++; strconv.Itoa(pointsPassed) == os.Getenv("SLIPWAY_KILL_AT") {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}
