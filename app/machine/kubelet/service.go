package kubelet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

// ServiceName is the kubelet's unit.
const ServiceName = "kubelet"

// Version asks the installed kubelet for its version, which must be one that slipway serves.
func Version(ctx context.Context, h *host.Host) (release.Release, error) {
	installed, err := VersionOf(ctx, h, "kubelet")
	if err != nil {
		return release.Release{}, err
	}
	served, err := release.Parse(installed.String())
	return served, report.Wrap(err, "the installed kubelet")
}

// RunningVersion asks the program that the service runs, which a package may have replaced on disk since.
func RunningVersion(ctx context.Context, h *host.Host) (*version.Version, error) {
	service, err := h.Service(ctx, ServiceName)
	if err != nil {
		return nil, err
	}
	return VersionOf(ctx, h, fmt.Sprintf("/proc/%d/exe", service.PID))
}

// VersionOf asks a kubelet of any age for its version.
func VersionOf(ctx context.Context, h *host.Host, program string) (*version.Version, error) {
	output, err := h.Output(ctx, program, "--version")
	if err != nil {
		return nil, err
	}
	found, err := version.ParseSemantic(strings.TrimPrefix(strings.TrimSpace(output), "Kubernetes "))
	return found, report.Wrap(err, "kubelet --version printed %q", output)
}

// EnsureRunning starts the kubelet, or restarts it if it is older than its files or than
// the credentials named. That is decided from the machine's state, so a killed run's restart is not lost.
func EnsureRunning(ctx context.Context, h *host.Host, credentials ...string) error {
	service, err := h.Service(ctx, ServiceName)
	if err != nil || !service.Exists {
		h.Log.Warnf("cannot start the kubelet (%v); start it yourself", cmp.Or(err, errors.New("it has no service")))
		return nil
	}
	if service.Running && !Stale(h, service, credentials...) {
		return nil
	}
	// Only a restart cuts short the pause between the attempts of a unit that is failing.
	return h.ControlService(ctx, host.Restart, ServiceName)
}

// Stale reports whether a file that the kubelet reads at its start has changed since.
func Stale(h *host.Host, service host.Service, credentials ...string) bool {
	inputs := append([]string{ConfigFile, FlagsFile}, credentials...)
	return slices.ContainsFunc(inputs, func(path string) bool { return h.ModTime(path).After(service.Started) })
}

// Stop stops the kubelet, also while it waits to be restarted. A machine that has none is fine.
func Stop(ctx context.Context, h *host.Host) error {
	service, err := h.Service(ctx, ServiceName)
	if errors.Is(err, host.ErrNoInitSystem) || err == nil && (!service.Exists || service.State == "dead") {
		return nil
	}
	return h.ControlService(ctx, host.Stop, ServiceName)
}
