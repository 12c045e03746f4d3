package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"slipway/test/lab/internal/cache"
)

const binDir = "/usr/local/bin"

var versionedTools = []string{"kubelet", "kubeadm", "kubectl"}

// SetVersion points the host's tools at one of its Versions: those named, or else
// kubelet, kubeadm and kubectl. A running kubelet changes only when it restarts.
func (h *Host) SetVersion(version string, tools ...string) error {
	if !slices.Contains(h.Versions(), version) {
		return fmt.Errorf("%s has no Kubernetes %q, only %s; name it in WithVersion", h.Name(), version, strings.Join(h.Versions(), ", "))
	}
	if len(tools) == 0 {
		tools = versionedTools
	}
	args := []string{"ln", "--symbolic", "--force", "--target-directory", binDir}
	for _, tool := range tools {
		args = append(args, filepath.Join(cache.KubernetesDir(version), tool))
	}
	_, err := h.Output(context.Background(), args...)
	return err
}

// Install copies a program from the machine to the host's PATH.
func (h *Host) Install(name, source string) error {
	program, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	// A child forked during the write would keep the program "text file busy". A virtual machine is written to by a child.
	if !h.record.Virtual {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
	}
	return h.WriteFile(filepath.Join(binDir, name), program, 0o755)
}

// InstallProduct installs $SLIPWAY_BIN, or else the repository's bin/slipway.
// The error wraps fs.ErrNotExist if there is no such file.
func (h *Host) InstallProduct() error {
	source, err := productPath()
	if err == nil {
		err = h.Install("slipway", source)
	}
	if err != nil {
		return fmt.Errorf("install slipway (build bin/slipway or set SLIPWAY_BIN): %w", err)
	}
	return nil
}

func productPath() (string, error) {
	if path := os.Getenv("SLIPWAY_BIN"); path != "" {
		return path, nil
	}
	// A test runs in the repository; bin/lab lies in it.
	workDir, workDirErr := os.Getwd()
	executable, executableErr := os.Executable()
	if err := errors.Join(workDirErr, executableErr); err != nil {
		return "", err
	}
	for _, dir := range []string{workDir, filepath.Dir(executable)} {
		for ; dir != "/"; dir = filepath.Dir(dir) {
			if exists(filepath.Join(dir, "test/lab/hostfiles")) {
				return filepath.Join(dir, "bin/slipway"), nil
			}
		}
	}
	return "", fmt.Errorf("find the repository: %w", fs.ErrNotExist)
}

const podNetworkConfig = `{
  "cniVersion": "0.4.0",
  "name": "lab",
  "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "dataDir": "/run/cni/ipam", "ranges": [%s], "routes": [%s]}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}
`

// InstallPodNetwork gives pods on host N addresses in 10.244.N.0/24 or
// fd00:10:244:N::/64: of the families named, or else of the host's main one.
func (h *Host) InstallPodNetwork(families ...Family) error {
	if len(families) == 0 {
		families = h.families()[:1]
	}
	var ranges, routes []string
	for _, family := range families {
		ranges = append(ranges, fmt.Sprintf(`[{"subnet": %q}]`, family.podRange(h.record.Number)))
		routes = append(routes, fmt.Sprintf(`{"dst": %q}`, family.everywhere()))
	}
	config := fmt.Appendf(nil, podNetworkConfig, strings.Join(ranges, ", "), strings.Join(routes, ", "))
	return h.WriteFile("/etc/cni/net.d/10-lab.conflist", config, 0o644)
}
