package manifest

import (
	"cmp"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
)

// Container returns the component's own container, which a patch may have given company.
func Container(pod *corev1.Pod) *corev1.Container {
	index := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == pod.Name })
	return &pod.Spec.Containers[max(index, 0)]
}

// Args returns the component's flags.
func Args(pod *corev1.Pod) api.Args {
	container := Container(pod)
	return api.ParseArgs(slices.Concat(container.Command, container.Args))
}

// Tag returns the tag of the component's image.
func Tag(pod *corev1.Pod) string { return api.ImageTag(Container(pod).Image) }

// ProbeURL returns what the kubelet asks for a probe, or "" if it is not an HTTP probe.
func ProbeURL(pod *corev1.Pod, probe *corev1.Probe) string {
	if probe == nil || probe.HTTPGet == nil {
		return ""
	}
	get := probe.HTTPGet
	port := get.Port.IntValue()
	for _, declared := range Container(pod).Ports {
		if declared.Name != "" && declared.Name == get.Port.StrVal {
			port = int(declared.ContainerPort)
		}
	}
	// A probe with no host belongs to a component that listens on every address.
	address := net.JoinHostPort(cmp.Or(get.Host, "127.0.0.1"), strconv.Itoa(port))
	return strings.ToLower(string(cmp.Or(get.Scheme, corev1.URISchemeHTTP))) + "://" + address + get.Path
}

// HostPath returns where a path inside the component's container lies on the host.
func HostPath(pod *corev1.Pod, path string) (string, bool) {
	var best corev1.VolumeMount
	for _, mount := range Container(pod).VolumeMounts {
		if within(path, mount.MountPath) && len(mount.MountPath) > len(best.MountPath) {
			best = mount
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == best.Name && volume.HostPath != nil {
			relative, _ := filepath.Rel(best.MountPath, path)
			return filepath.Join(volume.HostPath.Path, best.SubPath, relative), true
		}
	}
	return "", false
}

// InputFiles returns the host paths of the files that the component's flags tell it to read.
func InputFiles(pod *corev1.Pod) []string {
	var files []string
	for _, arg := range Args(pod) {
		isOutput := strings.HasSuffix(arg.Name, "-dir") || strings.Contains(arg.Name, "log-")
		if path, mounted := HostPath(pod, arg.Value); mounted && !isOutput && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files
}

// EtcdDataDir returns the host directory in which an etcd pod keeps its data, or "".
func EtcdDataDir(pod *corev1.Pod) string {
	dir, _ := HostPath(pod, Args(pod).Get("data-dir"))
	return dir
}
