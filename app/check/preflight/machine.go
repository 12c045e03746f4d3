package preflight

import (
	"context"
	"os"
	"runtime"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/lazy"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
)

// machine is the subject of one set of checks. What is slow to learn is learnt once.
type machine struct {
	*api.Node
	settings kubelet.Settings
	runtime  lazy.Value[cri.Info]
	kubelet  lazy.Value[*version.Version]
}

// Machine returns the checks of a machine that is about to become this node, with a kubelet that has these settings.
func Machine(node *api.Node, settings kubelet.Settings) []Check {
	m := &machine{Node: node, settings: settings}
	checks := []Check{
		{"KubernetesVersion", m.checkRelease},
		{"CRI", m.checkRuntime},
		{"ContainerRuntimeVersion", m.checkRuntimeVersion},
		{"CgroupDriver", m.checkCgroupDriver},
		{"SystemVerification", m.checkSystem},
		{"KernelModules", m.checkModules},
		{"Swap", m.checkSwap},
		{"DiskSpace", m.checkDisk},
		{"KubeletVersion", m.checkKubeletVersion},
		{"Service-Kubelet", checkKubeletService},
		{"Hostname", m.checkHostname},
		{"Firewalld", m.checkFirewalld},
		{"HTTPProxy", m.checkProxiedAPI},
		{"HTTPProxyCIDR", m.checkProxiedRanges},
	}
	checks = append(checks, m.forwardingChecks()...)
	for _, program := range node.Release.Programs {
		checks = append(checks, ProgramExists(program))
	}
	if !node.ControlPlane {
		return checks
	}
	checks = append(checks,
		Check{"NumCPU", func(context.Context, *host.Host) Result { return enoughCPUs(runtime.NumCPU()) }},
		Check{"Mem", checkMemory},
		Check{"AdvertiseAddress", m.checkAdvertiseAddress})
	if external := node.Cluster.Etcd.External; external != nil {
		checks = append(checks, externalEtcdChecks(external)...)
	}
	return checks
}

// Upgrade returns the checks of a node that is about to move to node.Release. They judge
// the kubelet of that version with these settings, since the installed one is replaced afterwards.
func Upgrade(node *api.Node, settings kubelet.Settings) []Check {
	m := &machine{Node: node, settings: settings}
	checks := []Check{
		{"ContainerRuntimeVersion", m.checkRuntimeVersion},
		{"SystemVerification", func(_ context.Context, h *host.Host) Result { return m.verifySystem(h, node.Release) }},
	}
	// A worker's upgrade only writes the kubelet's files.
	if !node.ControlPlane {
		return checks
	}
	return slices.Concat([]Check{{"CRI", m.checkRuntime}}, checks, []Check{{"DiskSpace", m.checkDisk}})
}

func (m *machine) checkRelease(context.Context, *host.Host) Result {
	return WarnIf(m.Release.Untested(),
		"Kubernetes %s is newer than this slipway, which knows %s; it is set up like the newest of those", m.Release, release.Range())
}

// ProgramExists checks for a program that the kubelet runs.
func ProgramExists(name string) Check {
	return Check{"FileExisting-" + name, func(_ context.Context, h *host.Host) Result {
		return FailIf(!h.HasProgram(name), "%s not found in system path; the kubelet needs it, so install the package that has it", name)
	}}
}

// RequireRoot checks that the command runs as root, except in a dry run.
func RequireRoot(ctx context.Context, h *host.Host, ignore []string) error {
	return Run(ctx, h, []Check{{"IsPrivilegedUser", func(context.Context, *host.Host) Result {
		return FailIf(os.Geteuid() != 0 && !h.DryRun(), "user is not running as root; run the command with sudo")
	}}}, ignore)
}
