package host

import (
	"errors"
	"io"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// endTime is how long a program gets to end by itself once its input has.
const endTime = 2 * time.Second

// Process is a running program. Writes go to its standard input, and reads come from its standard output.
type Process struct {
	io.Reader
	io.Writer
	end func() error
}

// Start runs a program that changes nothing on this machine. Only with asks can it use the terminal, where a Ctrl-C then ends it too.
func (h *Host) Start(stderr io.Writer, asks bool, program string, args ...string) (*Process, error) {
	command := exec.Command(program, args...)
	command.Stderr, command.WaitDelay, command.SysProcAttr = stderr, time.Second, &syscall.SysProcAttr{Setpgid: !asks}
	stdin, inErr := command.StdinPipe()
	stdout, outErr := command.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &Process{Reader: stdout, Writer: stdin, end: sync.OnceValue(func() error {
		_ = stdin.Close()
		defer time.AfterFunc(endTime, func() { _ = command.Process.Kill() }).Stop()
		return command.Wait()
	})}, command.Start()
}

// Close ends the program, and returns the error of its exit. It may be called again.
func (p *Process) Close() error { return p.end() }
