package host

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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

// ControlService starts, stops or restarts a service.
func (h *Host) ControlService(ctx context.Context, verb Verb, name string) error {
	change := Change{Verb: verb, Target: "the " + name}
	if !h.HasProgram("systemctl") && h.HasProgram("rc-service") {
		return h.Run(ctx, change, "", "rc-service", name, string(verb))
	}
	// A reload is slow, and only needed after a unit file has changed.
	if stale, _ := h.Output(ctx, "systemctl", "show", "--property=NeedDaemonReload", name); strings.Contains(stale, "=yes") && !h.dryRun {
		if _, err := pipe(ctx, "", "systemctl", "daemon-reload"); err != nil {
			return err
		}
	}
	return h.Run(ctx, change, "", "systemctl", string(verb), name)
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
