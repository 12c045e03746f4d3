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

// Output runs a program that changes nothing, also in a dry run. It returns its standard output; an error quotes its standard error.
func (h *Host) Output(ctx context.Context, program string, args ...string) (string, error) {
	return pipe(ctx, "", program, args...)
}

// Run makes a change by running a program with that input.
func (h *Host) Run(ctx context.Context, change Change, input, program string, args ...string) error {
	return h.Apply(ctx, change, func() error {
		_, err := pipe(ctx, input, program, args...)
		return err
	})
}

func pipe(ctx context.Context, input, program string, args ...string) (string, error) {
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
