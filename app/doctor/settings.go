package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	kubeletapi "k8s.io/kubelet/config/v1beta1"

	"slipway/api"
	"slipway/app/cri"
	"slipway/app/host"
	"slipway/app/kubeconfig"
	"slipway/app/kubelet"
)

// kubeletSettings is what the kubelet gets when it next starts, whoever wrote it.
type kubeletSettings struct {
	args api.Args
	// config is empty if err says why it could not be read.
	config *kubeletapi.KubeletConfiguration
	err    error
}

func readKubeletSettings(ctx context.Context, h *host.Host) kubeletSettings {
	unit, _ := h.Output(ctx, "systemctl", "show", "--property=ExecStart,Environment,EnvironmentFiles", kubelet.ServiceName)
	settings := kubeletSettings{args: unitArgs(h, unit)}
	if !settings.args.Has("config") {
		// The unit is not systemd's, or hides the flags in a script.
		written, _ := kubelet.ReadFlags(h)
		settings.args = append(append(written, settings.args...), api.Arg{Name: "config", Value: kubelet.ConfigFile})
	}
	if settings.config, settings.err = readKubeletConfig(h, settings.args); settings.err != nil {
		settings.config = &kubeletapi.KubeletConfiguration{}
	}
	return settings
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
			for _, assignment := range splitQuoted(value) {
				name, value, _ := strings.Cut(assignment, "=")
				variables[name] = value
			}
		case "EnvironmentFiles":
			path, _, _ := strings.Cut(value, " (")
			data, _ := h.ReadFile(path)
			for assignment := range strings.Lines(strings.ReplaceAll(string(data), "\\\n", "")) {
				name, value, _ := strings.Cut(strings.TrimSpace(assignment), "=")
				fromFiles[name] = strings.Join(splitQuoted(value), " ")
			}
		}
	}
	return api.ParseArgs(strings.Fields(os.Expand(command, func(name string) string {
		if value, isSet := fromFiles[name]; isSet {
			return value
		}
		return variables[name]
	})))
}

// splitQuoted splits at the spaces that are outside quotes, and drops the quotes.
func splitQuoted(text string) []string {
	words := []string{""}
	var quote rune
	for _, r := range text {
		switch {
		case r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case quote == 0 && r == ' ':
			words = append(words, "")
		default:
			words[len(words)-1] += string(r)
		}
	}
	return words
}

func readKubeletConfig(h *host.Host, args api.Args) (*kubeletapi.KubeletConfiguration, error) {
	paths := []string{args.Get("config")}
	if dir := args.Get("config-dir"); dir != "" {
		names, err := h.List(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if filepath.Ext(name) == ".conf" {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	var merged api.Document
	for _, path := range paths {
		data, err := h.ReadFile(path)
		if err != nil {
			return nil, err
		}
		doc, err := api.ParseDocument(data)
		if err == nil {
			merged, err = merged.With(doc)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return merged.AsKubelet()
}

func (s kubeletSettings) socket() string {
	return cmp.Or(s.args.Get(kubelet.SocketFlag), s.config.ContainerRuntimeEndpoint, api.DefaultCRISocket)
}

func (s kubeletSettings) kubeconfig() string {
	return cmp.Or(s.args.Get("kubeconfig"), kubeconfig.Path(kubeconfig.Kubelet))
}

func (s kubeletSettings) cgroupDriver() string {
	return cmp.Or(s.args.Get("cgroup-driver"), s.config.CgroupDriver, cri.Cgroupfs)
}

func (s kubeletSettings) refusesSwap() bool {
	if refuses, err := strconv.ParseBool(s.args.Get("fail-swap-on")); err == nil {
		return refuses
	}
	return s.config.FailSwapOn == nil || *s.config.FailSwapOn
}
