// Package software knows where a node's programs go, and what they need of systemd and the kernel.
package software

import (
	"bytes"
	"embed"
	"regexp"
	"strconv"
	"text/template"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/release"
	"slipway/app/base/host"
)

// The places of all that is installed. No package of a distribution has a file in the first two.
const (
	ProgramDir = "/usr/local/bin/"
	unitDir    = "/usr/local/lib/systemd/system/"
	PluginDir  = "/opt/cni/bin/"

	ContainerdUnit   = unitDir + "containerd.service"
	ContainerdConfig = "/etc/containerd/config.toml"
	KubeletUnit      = unitDir + "kubelet.service"
	// KubeletDropIn sorts after those of slipway's package and of kubeadm's, which would run /usr/bin/kubelet.
	KubeletDropIn = KubeletUnit + ".d/11-slipway-prepare.conf"
	modulesFile   = "/etc/modules-load.d/slipway.conf"
	// sysctlFile sorts after 99-sysctl.conf, in which hardened systems turn forwarding off.
	sysctlFile = "/etc/sysctl.d/99-z-slipway.conf"
)

// Choices are what the operator has said about the machine.
type Choices struct {
	KeepSwap bool `json:"keepSwap"`
	IPv6     bool `json:"ipv6"`
}

//go:embed *.service *.tmpl
var sources embed.FS

// facts fill the templates.
type facts struct {
	Choices
	ConfigVersion              int
	SandboxImage               string
	CgroupV1, RestrictOOMScore bool
}

// Files returns every unit and config of a machine that has no software of its own. sandboxImage must be a valid name.
func Files(h *host.Host, containerd *version.Version, sandboxImage string, choices Choices) ([]host.File, error) {
	templates, err := template.ParseFS(sources, "*")
	if err != nil {
		return nil, err
	}
	known := facts{choices, release.ContainerdConfigVersion(containerd), sandboxImage, HasCgroupV1(h), !mayLowerOOMScore(h)}
	files := kernelFiles(choices)
	for _, each := range [][2]string{
		{ContainerdConfig, "containerd.toml.tmpl"}, {ContainerdUnit, "containerd.service"}, {KubeletUnit, "kubelet.service"}, {KubeletDropIn, "kubelet.conf.tmpl"},
	} {
		var text bytes.Buffer
		if err := templates.ExecuteTemplate(&text, each[1], known); err != nil {
			return nil, err
		}
		files = append(files, host.File{Path: each[0], Data: text.Bytes(), Mode: host.Public})
	}
	return files, nil
}

const capSysResource = 24

var capabilityBound = regexp.MustCompile(`CapBnd:\s*(\w+)`)

// mayLowerOOMScore is false in a system container without CAP_SYS_RESOURCE, where runc would fail every pod.
func mayLowerOOMScore(h *host.Host) bool {
	status, _ := h.ReadFile("/proc/1/status")
	match := capabilityBound.FindSubmatch(status)
	if match == nil {
		return true
	}
	capabilities, err := strconv.ParseUint(string(match[1]), 16, 64)
	return err != nil || capabilities&(1<<capSysResource) != 0
}
