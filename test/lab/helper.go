package lab

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// A helper is this same executable, started under one of these names. That
// lets any test binary run the lab with nothing else installed.
const (
	reaperHelper = "slipway-lab-reaper"
	bootHelper   = "slipway-lab-boot"
)

func init() {
	// Reserving the main thread keeps it from onSpareThread, which would change
	// what /proc/self shows, and gives the boot helper one thread to work on.
	runtime.LockOSThread()

	var err error
	switch os.Args[0] {
	case reaperHelper:
		err = reap()
	case bootHelper:
		err = becomeInit(os.Args[1])
	default:
		return
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", os.Args[0], err)
		os.Exit(1)
	}
	// Unlike os.Exit, this spares a binary built with -race its one-second pause.
	syscall.Exit(0)
}

// helperCommand returns a helper that Ctrl-C at the caller's terminal does not reach.
func helperCommand(name string, args ...string) *exec.Cmd {
	return &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        append([]string{name}, args...),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
}
