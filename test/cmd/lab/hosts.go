package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"slipway/test/lab"
)

// parseHost reads the versions and flags that describe a host.
func parseHost(args []string) ([]lab.Option, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	containerd := flags.String("containerd", string(lab.Containerd17), "")
	switches := map[string]lab.Option{"bare": lab.Bare(), "virtual": lab.Virtual(), "no-images": lab.NoImages(), "conformance": lab.WithConformance()}
	for name := range switches {
		flags.Bool(name, false, "")
	}
	if flags.Parse(args) != nil {
		return nil, errUsage
	}
	versions := parseVersions(flags.Args())
	options := []lab.Option{lab.WithVersion(versions[0], versions[1:]...), lab.WithContainerd(lab.Containerd(*containerd))}
	for name, option := range switches {
		// Each of these flags is defined above.
		if on, _ := flags.GetBool(name); on {
			options = append(options, option)
		}
	}
	return options, nil
}

// parseVersions returns at least one.
func parseVersions(args []string) (versions []string) {
	for _, arg := range args {
		if arg == "all" {
			versions = append(versions, lab.Versions()...)
		} else {
			versions = append(versions, strings.TrimPrefix(arg, "v"))
		}
	}
	if versions == nil {
		return []string{lab.NewestVersion()}
	}
	return versions
}

func prepare(ctx context.Context, args []string) error {
	options, err := parseHost(args)
	if err != nil {
		return err
	}
	return lab.Prepare(ctx, os.Stderr, options...)
}

func up(ctx context.Context, numberArg string, args []string) (err error) {
	number, err := parseNumber(numberArg)
	if err != nil {
		return err
	}
	options, err := parseHost(args)
	if err != nil {
		return err
	}
	l, err := lab.Keep(os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	_, err = bootEquipped(ctx, l, number, options...)
	return err
}

// bootEquipped boots a host with the product, if that has been built, and with the pod network unless it is bare.
func bootEquipped(ctx context.Context, l *lab.Lab, number int, options ...lab.Option) (*lab.Host, error) {
	host, err := l.Boot(ctx, number, options...)
	if err != nil {
		return nil, err
	}
	note := ""
	if err := host.InstallProduct(); errors.Is(err, fs.ErrNotExist) {
		note = " (without slipway: build bin/slipway or set SLIPWAY_BIN)"
	} else if err != nil {
		return nil, err
	}
	if host.Bare() {
		fmt.Fprintf(os.Stderr, "lab: %s is up at %s, bare%s\n", host.Name(), host.IP(), note)
		return host, nil
	}
	installed, err := host.Output(ctx, "sh", "-c", `printf '%s and containerd %s' "$(kubelet --version)" "$(containerd --version | cut -d' ' -f3)"`)
	if err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "lab: %s is up at %s with %s%s\n", host.Name(), host.IP(), installed, note)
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
