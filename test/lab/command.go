package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// AdminKubeconfig is the KUBECONFIG of every command on a host.
const AdminKubeconfig = "/etc/kubernetes/admin.conf"

// Command is a program to run as root on a host. Streams that are nil are /dev/null.
type Command struct {
	Args           []string
	Env            []string // in addition to HOME, PATH and KUBECONFIG
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Exit is how a command ended.
type Exit struct {
	Code     int // 128 plus the signal's number if one killed it, as in a shell
	Duration time.Duration
}

// Process is a command that has been started.
type Process struct {
	process *os.Process
	done    chan struct{}
	exit    Exit
	err     error
}

// Start starts a command, which is killed if ctx ends first.
func (h *Host) Start(ctx context.Context, command *Command) (*Process, error) {
	if len(command.Args) == 0 {
		return nil, errors.New("no command given")
	}
	env := append([]string{
		"HOME=/root",
		"PATH=" + binDir + ":/usr/sbin:/usr/bin:/sbin:/bin",
		"KUBECONFIG=" + AdminKubeconfig,
	}, command.Env...)
	// env searches the host's PATH and then becomes the command, so signals reach it directly.
	cmd, within := exec.CommandContext(ctx, "/usr/bin/env", command.Args...), h.inside
	cmd.Env = env
	if h.record.Virtual {
		cmd, within = h.ssh(ctx, slices.Concat([]string{"env"}, env, command.Args)), h.besideSwitch
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = command.Stdin, command.Stdout, command.Stderr
	// A daemon that the command leaves behind may hold its output open for ever.
	cmd.WaitDelay = time.Second
	started := time.Now()
	if err := within(cmd.Start); err != nil {
		return nil, err
	}
	p := &Process{process: cmd.Process, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		err := cmd.Wait()
		p.exit = Exit{Code: exitCode(cmd.ProcessState), Duration: time.Since(started)}
		if _, failed := errors.AsType[*exec.ExitError](err); failed {
			p.err = ctx.Err()
		} else if !errors.Is(err, exec.ErrWaitDelay) {
			p.err = err
		}
	}()
	return p, nil
}

// Signal sends a signal to the command, or on a virtual machine to its ssh client. One that has already ended is no error.
func (p *Process) Signal(signal os.Signal) error {
	if err := p.process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// Done is closed when the command has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait returns how the command ended. A non-zero exit code is no error.
func (p *Process) Wait() (Exit, error) {
	<-p.done
	return p.exit, p.err
}

// Output runs a command and returns its standard output. A non-zero exit code
// is an error that quotes both streams.
func (h *Host) Output(ctx context.Context, args ...string) (string, error) {
	return h.output(ctx, nil, args...)
}

func (h *Host) output(ctx context.Context, stdin io.Reader, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	process, err := h.Start(ctx, &Command{Args: args, Stdin: stdin, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		return "", err
	}
	exit, err := process.Wait()
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("exit code %d", exit.Code)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %s: %w\n%s%s", h.Name(), strings.Join(args, " "), err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

func exitCode(state *os.ProcessState) int {
	if state == nil {
		return -1
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}
