package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/shlex"
	"github.com/samber/lo"
	kubeletapi "k8s.io/kubelet/config/v1beta1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
)

const defaultHealthzPort = 10248

// Settings are what the kubelet gets when it next starts, from its unit, its config file and its drop-ins.
type Settings struct {
	Args api.Args
	// Config is empty if Err says why it could not be read.
	Config *kubeletapi.KubeletConfiguration
	Err    error
	// Managed means that the unit is known to read ConfigFile. Otherwise another tool may yet change the settings.
	Managed bool
}

// ReadSettings returns the settings that the machine's files give now.
func ReadSettings(ctx context.Context, h *host.Host) Settings {
	unit, _ := h.Output(ctx, "systemctl", "show", "--property=ExecStart,Environment,EnvironmentFiles", ServiceName)
	s := Settings{Args: unitArgs(h, unit)}
	s.Managed = s.Args.Get("config") == ConfigFile
	if !s.Args.Has("config") {
		// The unit is not systemd's, or hides the flags in a script.
		written, _ := ReadFlags(h)
		s.Args = append(append(written, s.Args...), api.Arg{Name: "config", Value: ConfigFile})
	}
	paths, listErr := dropIns(h, s.Args.Get("config-dir"))
	s.Config, s.Err = readView(h, append([]string{s.Args.Get("config")}, paths...)...)
	if s.Err = cmp.Or(listErr, s.Err); s.Err != nil {
		s.Config, s.Managed = &kubeletapi.KubeletConfiguration{}, false
	}
	return s
}

// unitArgs expands a unit's command line as systemd does: environment files win over Environment.
func unitArgs(h *host.Host, properties string) api.Args {
	var command string
	variables, fromFiles := map[string]string{}, map[string]string{}
	for line := range strings.Lines(properties) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "ExecStart":
			_, command, _ = strings.Cut(value, "argv[]=")
			command, _, _ = strings.Cut(command, " ;")
		case "Environment":
			// Of a line with an open quote, the words before it count.
			assignments, _ := shlex.Split(value)
			for _, assignment := range assignments {
				name, value, _ := strings.Cut(assignment, "=")
				variables[name] = value
			}
		case "EnvironmentFiles":
			path, _, _ := strings.Cut(value, " (")
			data, _ := h.ReadFile(path)
			for assignment := range strings.Lines(strings.ReplaceAll(string(data), "\\\n", "")) {
				name, value, _ := strings.Cut(strings.TrimSpace(assignment), "=")
				fromFiles[name] = strings.Trim(value, `"'`)
			}
		}
	}
	maps.Copy(variables, fromFiles)
	return api.ParseArgs(strings.Fields(os.Expand(command, func(name string) string { return variables[name] })))
}

// dropIns lists the files that the kubelet reads below dir, in its order.
func dropIns(h *host.Host, dir string) (paths []string, err error) {
	if dir == "" {
		return nil, nil
	}
	names, err := h.List(dir)
	for _, name := range names {
		path := filepath.Join(dir, name)
		// What cannot be listed is a file.
		if below, err := dropIns(h, path); err == nil {
			paths = append(paths, below...)
		} else if filepath.Ext(name) == ".conf" {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// Socket is where the kubelet looks for its runtime.
func (s Settings) Socket() string {
	return cmp.Or(s.Args.Get(SocketFlag), s.Config.ContainerRuntimeEndpoint, api.DefaultCRISocket)
}

// CgroupDriver is the one that the kubelet uses unless its runtime tells it another.
func (s Settings) CgroupDriver() string {
	return cmp.Or(s.Args.Get("cgroup-driver"), s.Config.CgroupDriver, "cgroupfs")
}

// SwapAdvice says what to do about swap that the kubelet refuses.
const SwapAdvice = "run swapoff -a and take swap out of /etc/fstab, or set failSwapOn: false in the KubeletConfiguration"

// RefusesSwap reports whether the kubelet exits on a machine with swap.
func (s Settings) RefusesSwap() bool { return s.isOn("fail-swap-on", s.Config.FailSwapOn, true) }

// RefusesCgroupV1 reports whether a kubelet of that version exits on a machine with cgroup v1.
func (s Settings) RefusesCgroupV1(version release.Release) bool {
	return s.isOn("fail-cgroupv1", s.Config.FailCgroupV1, version.KubeletRefusesCgroupV1)
}

// isOn resolves a setting as the kubelet does: the flag, then the field, then the default.
func (s Settings) isOn(flag string, field *bool, byDefault bool) bool {
	if value, err := strconv.ParseBool(s.Args.Get(flag)); err == nil {
		return value
	}
	return lo.FromPtrOr(field, byDefault)
}

// HealthURL returns the kubelet's health endpoint, or "" if that is turned off.
func (s Settings) HealthURL() string {
	endpoint := api.Endpoint{Host: cmp.Or(s.Args.Get("healthz-bind-address"), s.Config.HealthzBindAddress, "127.0.0.1")}
	endpoint.Port = lo.FromPtrOr(s.Config.HealthzPort, defaultHealthzPort)
	if s.Args.Has("healthz-port") {
		_, _ = fmt.Sscan(s.Args.Get("healthz-port"), &endpoint.Port)
	}
	if endpoint.Port == 0 {
		return ""
	}
	return "http://" + endpoint.String() + "/healthz"
}
