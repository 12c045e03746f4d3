package host

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// programTimeout bounds a program that hangs. It is longer than systemd takes to kill a unit.
const programTimeout = 2 * time.Minute

// HasProgram reports whether a program is on the PATH.
func (h *Host) HasProgram(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// Output runs a program and returns its standard output; an error quotes its standard error.
// It runs in a dry run too, so a program that changes something belongs inside Apply.
func (h *Host) Output(ctx context.Context, program string, args ...string) (string, error) {
	return h.Pipe(ctx, "", program, args...)
}

// Pipe is Output with input for the program.
func (h *Host) Pipe(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	// A Ctrl-C is for slipway, which decides through ctx what it may cut short.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.WaitDelay = time.Second
	if err := command.Run(); err != nil {
		if said := strings.TrimSpace(stderr.String()); said != "" {
			err = fmt.Errorf("%w: %s", err, said)
		}
		return stdout.String(), fmt.Errorf("%s: %w", strings.Join(command.Args, " "), err)
	}
	return stdout.String(), nil
}
