package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"slipway/test/lab"
)

// Under gaugeName, this program runs a command on a host and writes its time and peak memory to gaugeFile.
const (
	gaugeName = "gauge"
	gaugeFile = "/run/gauge"
)

func gauge(args []string) error {
	command := exec.Command(args[0], args[1:]...)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	started := time.Now()
	if err := command.Start(); err != nil {
		return err
	}
	// The kernel counts the parent's memory towards a child's peak.
	var ownKiB int64
	_, err := fmt.Sscan(procField("/proc/self/status", "VmHWM"), &ownKiB)
	if err := errors.Join(err, command.Wait()); err != nil {
		return err
	}
	took := time.Since(started)
	usage, _ := command.ProcessState.SysUsage().(*syscall.Rusage)
	if usage.Maxrss <= ownKiB {
		return fmt.Errorf("the command's peak is hidden below the gauge's own %d KiB", ownKiB)
	}
	return os.WriteFile(gaugeFile, fmt.Appendln(nil, took.Seconds(), float64(usage.Maxrss)/1024), 0o644)
}

// gauged runs a command, records its time and peak resident memory, and returns its output.
func (t *trial) gauged(ctx context.Context, host *lab.Host, duration, memory row, args ...string) (string, error) {
	if err := host.Install(gaugeName, "/proc/self/exe"); err != nil {
		return "", err
	}
	syscall.Sync()
	printed, err := host.Output(ctx, append([]string{gaugeName}, args...)...)
	if err != nil {
		return "", err
	}
	reading, err := host.ReadFile(gaugeFile)
	if err != nil {
		return "", err
	}
	var seconds, mebibytes float64
	if _, err := fmt.Sscan(string(reading), &seconds, &mebibytes); err != nil {
		return "", err
	}
	t.record(duration, seconds)
	t.record(memory, mebibytes)
	return printed, nil
}

// gaugedRows are the two rows of a command that is gauged.
func gaugedRows(title string) (duration, memory row) {
	return row{name: title, unit: inSeconds}, row{name: "Peak memory of " + title, unit: inMiB}
}
