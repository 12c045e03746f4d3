package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"slipway/app/base/report"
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

// Feed is Run for an input that is too large for memory, and that may therefore take any time.
func (h *Host) Feed(ctx context.Context, change Change, fill func(io.Writer) error, program string, args ...string) error {
	return h.Apply(ctx, change, func() error {
		reader, writer := io.Pipe()
		filled := make(chan error, 1)
		go func() {
			err := fill(writer)
			writer.CloseWithError(err)
			filled <- report.Except(err, io.ErrClosedPipe)
		}()
		_, err := run(ctx, reader, program, args...)
		_ = reader.Close()
		return cmp.Or(<-filled, err)
	})
}

func pipe(ctx context.Context, input, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()
	return run(ctx, strings.NewReader(input), program, args...)
}

func run(ctx context.Context, input io.Reader, program string, args ...string) (string, error) {
	var stdout, stderr bytes.Buffer
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin, command.Stdout, command.Stderr = input, &stdout, &stderr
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

// ErrNoInitSystem means that the machine has neither systemd nor OpenRC.
var ErrNoInitSystem = errors.New("found neither systemctl nor rc-service")

// Service is the state of a system service. OpenRC reports only the first three fields.
type Service struct {
	Exists, Enabled, Running bool
	// State is systemd's own word, such as "running", "auto-restart" or "failed".
	State           string
	ExitStatus, PID int
	// Started is when the newest main process began, or zero.
	Started time.Time
}

// Service asks the init system about a service.
func (h *Host) Service(ctx context.Context, name string) (Service, error) {
	switch {
	case h.HasProgram("systemctl"):
		return h.systemdService(ctx, name)
	case h.HasProgram("rc-service"):
		_, existsErr := h.Output(ctx, "rc-service", "--exists", name)
		_, statusErr := h.Output(ctx, "rc-service", name, "status")
		return Service{Exists: existsErr == nil, Enabled: h.Exists("/etc/runlevels/default/" + name), Running: statusErr == nil}, nil
	}
	return Service{}, ErrNoInitSystem
}

// ControlService starts, stops or restarts a service whose name takes an article, as "the kubelet" does.
func (h *Host) ControlService(ctx context.Context, verb Verb, name string) error {
	return h.ChangeService(ctx, Change{Verb: verb, Target: "the " + name}, name)
}

// ChangeService gives the change's verb to the init system. Only systemd can also enable and disable.
func (h *Host) ChangeService(ctx context.Context, change Change, name string) error {
	if !h.HasProgram("systemctl") && h.HasProgram("rc-service") {
		return h.Run(ctx, change, "", "rc-service", name, string(change.Verb))
	}
	if err := h.ReloadUnit(ctx, name); err != nil {
		return err
	}
	return h.Run(ctx, change, "", "systemctl", string(change.Verb), name)
}

// ReloadUnit makes systemd read a unit's files if they have changed. It asks first, since a reload is slow.
func (h *Host) ReloadUnit(ctx context.Context, name string) (err error) {
	if stale, _ := h.Output(ctx, "systemctl", "show", "--property=NeedDaemonReload", name); strings.Contains(stale, "=yes") && !h.dryRun {
		_, err = pipe(ctx, "", "systemctl", "daemon-reload")
	}
	return err
}

func (h *Host) systemdService(ctx context.Context, name string) (Service, error) {
	output, err := h.Output(ctx, "systemctl", "show",
		"--property=LoadState,UnitFileState,SubState,MainPID,ExecMainStatus,ExecMainStartTimestampMonotonic", name)
	if err != nil {
		return Service{}, err
	}
	properties := map[string]string{}
	for line := range strings.Lines(output) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		properties[key] = value
	}
	service := Service{
		Exists:  properties["LoadState"] != "not-found",
		Enabled: strings.HasPrefix(properties["UnitFileState"], "enabled"),
		Running: properties["SubState"] == "running",
		State:   properties["SubState"],
	}
	service.ExitStatus, _ = strconv.Atoi(properties["ExecMainStatus"])
	service.PID, _ = strconv.Atoi(properties["MainPID"])
	var now unix.Timespec
	if micros, _ := strconv.ParseInt(properties["ExecMainStartTimestampMonotonic"], 10, 64); micros > 0 && unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) == nil {
		service.Started = time.Now().Add(time.Duration(micros)*time.Microsecond - time.Duration(now.Nano()))
	}
	return service, nil
}

// JournalOf gives journalctl's matches for a service's log. With --unit, it misses the reason why the program could not be run
// whenever that process has ended before the journal looks at it.
func JournalOf(service string) []string {
	unit := service + ".service"
	return []string{"_SYSTEMD_UNIT=" + unit, "+", "UNIT=" + unit, "_UID=0", "+", "COREDUMP_UNIT=" + unit, "_UID=0"}
}
