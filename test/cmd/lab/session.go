package main

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"

	"slipway/test/lab"
)

func session(ctx context.Context, script string) (err error) {
	args, err := bashArgs(script)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	l, err := lab.Open(os.Stderr)
	if err != nil {
		return err
	}
	// A failed cleanup must be reported even when the script failed too.
	defer func() {
		if closeErr := l.Close(); closeErr != nil {
			err = closeErr
		}
	}()
	shared, err := l.Share(self)
	if err != nil {
		return err
	}
	bash := exec.CommandContext(ctx, "bash", args...)
	bash.Env = append(os.Environ(), shared...)
	bash.Stdin, bash.Stdout, bash.Stderr = os.Stdin, os.Stdout, os.Stderr
	bash.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = bash.Run()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok && failure.Exited() {
		return exitCode(failure.ExitCode())
	}
	return err
}

func bashArgs(script string) ([]string, error) {
	if script == "-" {
		// Reading it all first keeps "lab on" from eating the rest of the script.
		text, err := io.ReadAll(os.Stdin)
		return []string{"-c", string(text)}, err
	}
	if _, err := os.Stat(script); err == nil {
		return []string{"--", script}, nil
	}
	return []string{"-c", script}, nil
}
