package diagnose

import (
	"regexp"
	"strings"

	"slipway/api/release"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

var configSections = map[release.Component]string{
	release.Etcd: "etcd.local", release.APIServer: "apiServer", release.ControllerManager: "controllerManager", release.Scheduler: "scheduler",
}

// settingsOf says where a user sets what a component runs with.
func settingsOf(component release.Component) string {
	if component == release.Kubelet {
		return "the KubeletConfiguration, nodeRegistration.kubeletExtraArgs and /etc/default/kubelet"
	}
	return configSections[component] + " in the config and from patches, by way of " + manifest.Path(component)
}

func flagsOf(component release.Component) string {
	if component == release.Kubelet {
		return "nodeRegistration.kubeletExtraArgs or /etc/default/kubelet"
	}
	return configSections[component] + ".extraArgs, a patch, or " + manifest.Path(component)
}

var memberRemoved = regexp.MustCompile(`the member has been permanently removed from the cluster`)

// hints only sharpen the next step. A failure is found, and quoted, whether or not one of them fits.
var hints = []struct {
	sign *regexp.Regexp
	fix  string
}{
	{regexp.MustCompile(`unknown (shorthand )?flag|flag provided but not defined|invalid (argument|value) .* for .*flag`),
		"correct or remove that flag where it is set: {flags}"},
	{memberRemoved, "this node's member has been removed from etcd, and cannot return with its data: run `slipway reset` here, and join the node again"},
	{regexp.MustCompile(`no space left|disk quota exceeded|database space exceeded`), "free some space on that disk (see df -h and df -i)"},
	{regexp.MustCompile(`address already in use`), "stop the process that holds that port (see ss -ltnp), or choose another port"},
	{regexp.MustCompile(`cannot assign requested address`), "advertise an address that this machine has (see ip address), or give it that address again"},
	{regexp.MustCompile(`(?i)cgroupsPath|cgroup driver`), "use one cgroup driver in both places: cgroupDriver in the KubeletConfiguration, and the runtime's config (SystemdCgroup for containerd)"},
	{regexp.MustCompile(`host using cgroup v1`),
		"move to cgroup v2 (boot with systemd.unified_cgroup_hierarchy=1), or set failCgroupV1: false in the KubeletConfiguration"},
	{regexp.MustCompile(`(?i)swap on`), kubelet.SwapAdvice},
	{regexp.MustCompile(`sandbox image|CreatePodSandboxError.*pull image`), "name an image that this machine can get as the sandbox image in the runtime's config, or import that one"},
	{regexp.MustCompile(`ErrImage|InvalidImageName|pull(ing)? image`), "correct the image's name (imageRepository, imageTag, kubernetesVersion), give the runtime a way to the registry, or import the image"},
	{regexp.MustCompile(`MountVolume`), "create that path on this machine, or correct the volume in {section}.extraVolumes"},
	{regexp.MustCompile(`OOMKilled`), "give it more memory: raise the limit that a patch sets, or free some on the machine"},
	{regexp.MustCompile(`x509: |tls: `), "run slipway doctor to find the certificate that has expired or does not fit, and check the clock"},
	{regexp.MustCompile(`Unauthorized`), "its credentials are refused; if it is joining, make a new token with slipway token create"},
	{regexp.MustCompile(`unable to load bootstrap kubeconfig`), "its own kubeconfig is absent or its certificate has expired; slipway doctor says which, under kubeconfigs"},
	{regexp.MustCompile(`(open|stat) /\S+ no such file`), "create that file or correct its path{mount}"},
}

// advise returns the next step for what a component said.
func advise(component release.Component, words []string, otherwise string) string {
	mount := "; a static pod sees only what " + configSections[component] + ".extraVolumes mounts"
	if component == release.Kubelet {
		mount = ""
	}
	said := strings.Join(words, "\n")
	for _, hint := range hints {
		if hint.sign.MatchString(said) {
			return strings.NewReplacer("{flags}", flagsOf(component), "{section}", configSections[component], "{mount}", mount).Replace(hint.fix)
		}
	}
	return otherwise
}
