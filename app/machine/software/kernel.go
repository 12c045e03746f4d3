package software

import (
	"context"
	"strings"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// BridgeFilter exists once the kernel has br_netfilter, without which pods on one bridge cannot reach each other's Services.
const BridgeFilter = "/proc/sys/net/bridge"

// Modules are those that a node loads at boot.
var Modules = []string{"overlay", "br_netfilter"}

// sysctls are all set to 1. IPv6 forwarding is a choice, since it makes the kernel ignore routers' advertisements.
func sysctls(choices Choices) []string {
	names := []string{"net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables"}
	if choices.IPv6 {
		names = append(names, "net.ipv6.conf.all.forwarding")
	}
	return names
}

func kernelFiles(choices Choices) []host.File {
	const header = "# Installed by `slipway prepare`.\n"
	return []host.File{
		{Path: modulesFile, Data: []byte(header + strings.Join(Modules, "\n") + "\n"), Mode: host.Public},
		{Path: sysctlFile, Data: []byte(header + strings.Join(sysctls(choices), " = 1\n") + " = 1\n"), Mode: host.Public},
	}
}

// Loaded reports whether the running kernel has one of Modules, also if it is built in.
func Loaded(h *host.Host, module string) bool {
	if module == "br_netfilter" {
		return h.Exists(BridgeFilter)
	}
	filesystems, _ := h.ReadFile("/proc/filesystems")
	return strings.Contains(string(filesystems), "\t"+module+"\n")
}

// SetUpKernel gives the running kernel what the next boot gets from the files, and nothing from any other file.
func SetUpKernel(ctx context.Context, h *host.Host, choices Choices) error {
	for _, module := range Modules {
		if Loaded(h, module) {
			continue
		}
		if err := h.Run(ctx, host.Change{Verb: host.Load, Target: "the kernel module " + module}, "", "modprobe", module); err != nil {
			return report.WithFix(err, "install the modules of the running kernel, or reboot if it has been upgraded")
		}
	}
	for _, name := range sysctls(choices) {
		if err := h.SetSysctl(ctx, name, "1"); err != nil {
			return err
		}
	}
	return nil
}
