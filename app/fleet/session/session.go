// Package session is a host's end of the connection from `slipway apply` or `slipway status`. It lasts as long as that does.
package session

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"strings"
	"sync"
	"time"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/fleet/remote"
)

const (
	// runLock is held while the run is heard from, and workLock until what it began has ended.
	runLock  = "/run/slipway-apply.lock"
	workLock = "/run/slipway-apply-work.lock"
	// workTimeout outlasts a command that waits for its turn, fails, and goes back.
	workTimeout = 30 * time.Minute
)

// Runner runs one of slipway's own command lines in this process. A dry run begins from the files of on.
type Runner func(ctx context.Context, on *host.Host, args []string, stdin io.Reader, stdout, stderr io.Writer)

// Host has a method for each remote.Call.
type Host struct {
	machine *host.Host
	run     Runner
	stderr  io.Writer
	// ctx ends with a signal. connected also ends with the connection, and is for all but the commands, which must not stop halfway.
	ctx, connected context.Context

	mutex      sync.Mutex
	unlockWork func()
}

// Serve answers calls until the input ends or falls silent, and then until those under way have ended.
func Serve(ctx context.Context, h *host.Host, version string, run Runner, stdin io.Reader, stdout, stderr io.Writer) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	connected, cut := context.WithCancel(ctx)
	defer cut()
	served, server := &Host{machine: h, run: run, stderr: stderr, ctx: ctx, connected: connected, unlockWork: func() {}}, rpc.NewServer()
	if err := server.Register(served); err != nil {
		return err
	}
	calls, input := io.Pipe()
	context.AfterFunc(connected, func() { _ = input.Close() })
	go func() {
		defer cut()
		_, _ = io.Copy(heard{input, time.AfterFunc(remote.Silence, cut)}, stdin)
	}()
	if _, err := fmt.Fprintln(stdout, remote.Greeting+version); err != nil {
		return err
	}
	server.ServeConn(struct {
		io.ReadCloser
		io.Writer
	}{calls, stdout})
	served.unlockWork()
	return nil
}

// heard puts a timer off with each write.
type heard struct {
	io.Writer
	silence *time.Timer
}

func (h heard) Write(data []byte) (int, error) {
	h.silence.Reset(remote.Silence)
	return h.Writer.Write(data)
}

// sent returns an error that keeps its code, evidence and fix on the way.
func sent(err error) error {
	if err == nil {
		return nil
	}
	// Strings can always be marshalled.
	text, _ := json.Marshal(described(err))
	return errors.New(string(text))
}

func described(err error) *output.Error {
	explanation := report.Explain(err)
	return &output.Error{Code: string(explanation.Code), Cause: err.Error(), Evidence: explanation.Evidence, Fix: strings.Join(explanation.Fixes, "\n")}
}

// Alive is the sign of life.
func (s *Host) Alive(remote.Nothing, *remote.Nothing) error { return nil }

// Lock keeps other runs off this host. It waits until one that has been killed or cut off is over, and refuses while one lives.
func (s *Host) Lock(holder string, _ *remote.Nothing) error {
	unlockRun, err := s.await(runLock, holder, "another `slipway apply` to end", remote.Silence+5*time.Second)
	if errors.Is(err, wait.ErrTimeout) {
		other, _ := s.machine.ReadFile(runLock)
		return sent(report.Refused.WithFix(fmt.Errorf("another `slipway apply` is at work here: that of %s", other), "let it finish, or end it; then run this again"))
	} else if err != nil {
		return sent(err)
	}
	context.AfterFunc(s.connected, unlockRun)
	unlockWork, err := s.await(workLock, holder, "the command of an earlier run to end", workTimeout)
	if err == nil {
		s.unlockWork = unlockWork
	}
	return sent(err)
}

func (s *Host) await(path, holder, what string, timeout time.Duration) (unlock func(), err error) {
	err = wait.For(s.connected, s.machine.Log, what, timeout, func(context.Context) (err error) {
		if unlock, err = s.machine.TryLock(path, holder); !errors.Is(err, host.ErrLocked) {
			return wait.Fatal(err)
		}
		if other, _ := s.machine.ReadFile(path); string(other) == holder {
			return wait.Fatal(report.InvalidConfig.WithFix(errors.New("the file lists this machine twice"), "remove one of its entries"))
		}
		return err
	})
	return unlock, err
}
