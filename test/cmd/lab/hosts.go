package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"slipway/test/lab"
)

func up(ctx context.Context, numberArg, version string) (err error) {
	number, err := parseNumber(numberArg)
	if err != nil {
		return err
	}
	l, err := lab.Keep(ctx, os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	_, err = bootEquipped(ctx, l, number, strings.TrimPrefix(version, "v"))
	return err
}

// bootEquipped boots a host with the pod network and, if it has been built, the product.
func bootEquipped(ctx context.Context, l *lab.Lab, number int, version string) (*lab.Host, error) {
	host, err := l.Boot(ctx, number, lab.WithVersion(version))
	if err != nil {
		return nil, err
	}
	note := ""
	if err := host.InstallProduct(); errors.Is(err, fs.ErrNotExist) {
		note = " (without slipway: build bin/slipway or set SLIPWAY_BIN)"
	} else if err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "lab: %s is up at %s with Kubernetes %s%s\n", host.Name(), host.IP(), version, note)
	return host, host.InstallPodNetwork()
}

func on(ctx context.Context, numberArg string, args []string) error {
	number, err := parseNumber(numberArg)
	if err != nil {
		return err
	}
	host, err := lab.Find(number)
	if err != nil {
		return err
	}
	// Ctrl-C reaches the command through the terminal; this process stays for its exit code.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, syscall.SIGTERM)
	process, err := host.Start(ctx, attached(args))
	if err != nil {
		return err
	}
	select {
	case received := <-terminated:
		if err := process.Signal(received); err != nil {
			return err
		}
	case <-process.Done():
	}
	exit, err := process.Wait()
	if err == nil && exit.Code != 0 {
		return exitCode(exit.Code)
	}
	return err
}

// attached returns a command that uses this process's streams and terminal.
func attached(args []string) *lab.Command {
	command := &lab.Command{Args: args, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	for _, name := range []string{"TERM", "NO_COLOR"} {
		if value, set := os.LookupEnv(name); set {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	return command
}

func parseNumber(arg string) (int, error) {
	number, err := strconv.Atoi(arg)
	if err != nil {
		return 0, fmt.Errorf("%q is not a host number", arg)
	}
	return number, nil
}
