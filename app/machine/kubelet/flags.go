package kubelet

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Flags that more than one command reads or sets.
const (
	NameFlag   = "hostname-override"
	SocketFlag = "container-runtime-endpoint"
	PauseFlag  = "pod-infra-container-image"
	TaintsFlag = "register-with-taints"
)

const flagsVariable = "KUBELET_KUBEADM_ARGS="

// Hostname is the name under which a kubelet registers unless it is told another.
func Hostname() (string, error) {
	name, err := os.Hostname()
	return strings.ToLower(strings.TrimSpace(name)), err
}

// Flags returns the kubelet's flags. configured holds the taints of its config file, which the flag would hide.
func Flags(node *api.Node, hostname string, configured []corev1.Taint) api.Args {
	var args api.Args
	if node.Registration.Name != hostname {
		args = append(args, api.Arg{Name: NameFlag, Value: node.Registration.Name})
	}
	if !node.Gate(release.NodeLocalCRISocket) {
		args = append(args, api.Arg{Name: SocketFlag, Value: node.Registration.CRISocket})
	}
	if !node.Release.Refuses(release.Kubelet, PauseFlag) {
		args = append(args, api.Arg{Name: PauseFlag, Value: node.PauseImage()})
	}
	// The kubelet applies these only when it creates the Node, so one that is removed stays away.
	if len(node.Taints()) > 0 {
		taints := lo.Map(MergeTaints(node.Taints(), configured), func(taint corev1.Taint, _ int) string { return taint.ToString() })
		args = append(args, api.Arg{Name: TaintsFlag, Value: strings.Join(taints, ",")})
	}
	args = args.Override(node.Registration.KubeletExtraArgs)
	if !node.Release.OverridesLast {
		args = args.Sorted()
	}
	return args
}

// MergeTaints returns first, and then each of more whose key and effect are new.
func MergeTaints(first, more []corev1.Taint) []corev1.Taint {
	return lo.UniqBy(slices.Concat(first, more), func(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) })
}

// EncodeFlags renders the environment file. It refuses a value that would become a second flag or line.
func EncodeFlags(args api.Args) (host.File, error) {
	words := args.Strings()
	for i, word := range words {
		if strings.ContainsFunc(word, api.BreaksFlag) {
			return host.File{}, report.WithFix(fmt.Errorf("the kubelet flag %q has a space, quote or backslash, which %s cannot carry", args[i].Name, FlagsFile),
				"remove it, or make the setting in a KubeletConfiguration")
		}
	}
	return host.File{Path: FlagsFile, Data: []byte(flagsVariable + `"` + strings.Join(words, " ") + "\"\n"), Mode: host.Public}, nil
}

// ReadFlags returns the flags in the environment file.
func ReadFlags(h host.Reader) (api.Args, error) {
	data, err := h.ReadFile(FlagsFile)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(data)) {
		if value, found := strings.CutPrefix(strings.TrimSpace(line), flagsVariable); found {
			return api.ParseArgs(strings.Fields(strings.Trim(value, `"'`))), nil
		}
	}
	return nil, fmt.Errorf("%s does not set %s", FlagsFile, strings.TrimSuffix(flagsVariable, "="))
}
