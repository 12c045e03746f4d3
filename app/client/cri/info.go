package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"regexp"
	"strings"

	"github.com/samber/lo"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/app/base/host"
)

// The cgroup drivers, as the kubelet's config names them.
const (
	Systemd  = "systemd"
	Cgroupfs = "cgroupfs"
)

// Info is what a runtime says about itself. What it does not tell is empty.
type Info struct {
	Name, Version string
	CgroupDriver  string
	// TellsKubelet means that the kubelet learns the cgroup driver from the runtime and ignores its own setting.
	TellsKubelet bool
	SandboxImage string
	// PluginDirs are where it looks for CNI plugins.
	PluginDirs []string
	// NetworkProblem is why pods cannot get a network yet.
	NetworkProblem string
}

// Info asks the runtime about itself.
func (r *Runtime) Info(ctx context.Context) (Info, error) {
	version, err := r.service.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return Info{}, err
	}
	state, err := r.service.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if err != nil {
		return Info{}, err
	}
	info := parseVerboseConfig(state.GetInfo()["config"])
	info.Name, info.Version = version.GetRuntimeName(), version.GetRuntimeVersion()
	for _, condition := range state.GetStatus().GetConditions() {
		if condition.GetType() == runtimeapi.NetworkReady && !condition.GetStatus() {
			info.NetworkProblem = cmp.Or(condition.GetMessage(), condition.GetReason(), "the network is not ready")
		}
	}
	if config, err := r.service.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{}); err == nil && config.GetLinux() != nil {
		info.CgroupDriver, info.TellsKubelet = strings.ToLower(config.GetLinux().GetCgroupDriver().String()), true
	}
	return info, nil
}

// parseVerboseConfig reads the runtime's dump of its own settings, whose form CRI leaves open.
func parseVerboseConfig(text string) Info {
	var config struct {
		SandboxImage string
		CNI          struct {
			BinDir  string
			BinDirs []string
		}
		Containerd struct {
			DefaultRuntimeName string
			Runtimes           map[string]struct {
				RuntimeType string
				Options     struct{ SystemdCgroup bool }
			}
		}
	}
	if json.Unmarshal([]byte(text), &config) != nil {
		return Info{}
	}
	info := Info{SandboxImage: config.SandboxImage, PluginDirs: lo.Compact(append(config.CNI.BinDirs, config.CNI.BinDir))}
	if handler := config.Containerd.Runtimes[config.Containerd.DefaultRuntimeName]; handler.RuntimeType == "io.containerd.runc.v2" {
		info.CgroupDriver = lo.Ternary(handler.Options.SystemdCgroup, Systemd, Cgroupfs)
	}
	return info
}

var pinnedSandbox = regexp.MustCompile(`\.pinned_images\]\n[^\[]*?\bsandbox = ['"](.+)['"]`)

// ConfiguredSandboxImage returns the sandbox image in the config of containerd 2, which does not report it over CRI.
// It is "" for any other runtime.
func (r *Runtime) ConfiguredSandboxImage(ctx context.Context, h *host.Host) string {
	if ServiceName(r.Socket) != "containerd" {
		return ""
	}
	// The dump has the defaults, the imported files and older formats all worked in.
	dump, _ := h.Output(ctx, "containerd", "config", "dump")
	if match := pinnedSandbox.FindStringSubmatch(dump); match != nil {
		return match[1]
	}
	return ""
}

// ServiceName is the system service that usually serves a socket, or "" for one that is not well known.
func ServiceName(socket string) string {
	switch {
	case strings.HasSuffix(socket, "/run/containerd/containerd.sock"):
		return "containerd"
	case strings.HasSuffix(socket, "/crio.sock"):
		return "crio"
	case strings.HasSuffix(socket, "/cri-dockerd.sock"):
		return "cri-docker"
	}
	return ""
}

// StartAdvice says what to do about a runtime that does not answer.
func StartAdvice(socket string, cause error) string {
	if errors.Is(cause, fs.ErrPermission) {
		return "run the command with sudo"
	}
	if service := ServiceName(socket); service != "" {
		return "start it (systemctl enable --now " + service + ") with its CRI plugin enabled, or name another socket with --cri-socket; on a machine that has none, run `slipway prepare`"
	}
	return "start the runtime that serves this socket, or name another with --cri-socket"
}
