package labtest

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"slipway/test/lab"
)

// commandTimeout ends a hung command while there is still time to print logs.
const commandTimeout = 10 * time.Minute

// Result is what a command printed and how it ended.
type Result struct {
	Command        string
	Stdout, Stderr string
	Code           int // 128 plus the signal's number if one killed it
	Duration       time.Duration
}

// String describes the run in full, for a failure message.
func (r Result) String() string {
	return fmt.Sprintf("%s: exit code %d after %s\n--- stdout\n%s--- stderr\n%s",
		r.Command, r.Code, r.Duration.Round(time.Millisecond), r.Stdout, r.Stderr)
}

// Err is nil if the command succeeded, and otherwise describes the run.
func (r Result) Err() error {
	if r.Code == 0 {
		return nil
	}
	return fmt.Errorf("%s", r)
}

// Run runs a command to its end, whatever its exit code.
func (h *Host) Run(args ...string) Result {
	h.t.Helper()
	return h.Start(args...).Wait()
}

// RunInput is Run with text on standard input.
func (h *Host) RunInput(stdin string, args ...string) Result {
	h.t.Helper()
	return h.start(strings.NewReader(stdin), args).Wait()
}

// Must runs a command that has to succeed.
func (h *Host) Must(args ...string) Result {
	h.t.Helper()
	result := h.Run(args...)
	h.check(result.Err())
	return result
}

// MustInput is Must with text on standard input.
func (h *Host) MustInput(stdin string, args ...string) Result {
	h.t.Helper()
	result := h.RunInput(stdin, args...)
	h.check(result.Err())
	return result
}

// Shell runs a bash script in which every command has to succeed.
func (h *Host) Shell(script string) Result {
	h.t.Helper()
	return h.Must("bash", "-euo", "pipefail", "-c", script)
}

// Start runs a command in the background, until the test ends at the latest.
func (h *Host) Start(args ...string) *Process {
	h.t.Helper()
	return h.start(nil, args)
}

func (h *Host) start(stdin io.Reader, args []string) *Process {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), h.Allow(commandTimeout))
	h.t.Cleanup(cancel)
	p := &Process{host: h, command: strings.Join(args, " ")}
	var err error
	p.process, err = h.Host.Start(ctx, &lab.Command{Args: args, Stdin: stdin, Stdout: &p.stdout, Stderr: &p.stderr})
	h.check(err)
	return p
}

// Process is a command in the background.
type Process struct {
	host           *Host
	command        string
	process        *lab.Process
	stdout, stderr transcript
}

// Stdout is what the command has printed so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is what the command has printed to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Done is closed when the command has ended.
func (p *Process) Done() <-chan struct{} { return p.process.Done() }

// Wait waits for the command to end.
func (p *Process) Wait() Result {
	p.host.t.Helper()
	exit, err := p.process.Wait()
	result := Result{Command: p.command, Stdout: p.Stdout(), Stderr: p.Stderr(), Code: exit.Code, Duration: exit.Duration}
	if err != nil {
		p.host.check(fmt.Errorf("%w: %s", err, result))
	}
	return result
}

// Kill sends SIGKILL and waits for the command to end.
func (p *Process) Kill() Result {
	p.host.t.Helper()
	p.host.check(p.process.Signal(os.Kill))
	return p.Wait()
}

// Interrupt sends SIGINT and waits for the command to end.
func (p *Process) Interrupt() Result {
	p.host.t.Helper()
	p.host.check(p.process.Signal(os.Interrupt))
	return p.Wait()
}

// transcript is output that may be read while it is being written.
type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
