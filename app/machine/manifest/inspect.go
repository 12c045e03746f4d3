package manifest

import (
	"cmp"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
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

// FileOf returns where the path that one of the component's flags names lies on the host, or "".
func FileOf(pod *corev1.Pod, flag string) string {
	path, _ := HostPath(pod, Args(pod).Get(flag))
	return path
}

// CertificatesDir returns the host directory from which an API server's pod takes its keys, or "".
func CertificatesDir(pod *corev1.Pod) string {
	dir, _ := filepath.Split(FileOf(pod, "kubelet-client-key"))
	return strings.TrimSuffix(dir, "/")
}

// EtcdDataDir returns the host directory in which an etcd pod keeps its data, or "".
func EtcdDataDir(pod *corev1.Pod) string { return FileOf(pod, "data-dir") }

// Release returns the version of this node's API server, by its manifest.
func Release(h *host.Host) (release.Release, error) {
	pod, err := Read(h, release.APIServer)
	if err != nil {
		return release.Release{}, err
	}
	return ReleaseOf(pod)
}

// ReleaseOf returns the Kubernetes version that a pod's image tag names.
func ReleaseOf(pod *corev1.Pod) (release.Release, error) {
	found, err := release.Parse(strings.ReplaceAll(Tag(pod), "_", "+"))
	return found, report.Wrap(err, "the image of %s", pod.Name)
}

// LocalAPI returns where an API server's pod listens.
func LocalAPI(pod *corev1.Pod) api.APIEndpoint {
	if endpoint, err := api.ParseEndpoint(pod.Annotations[EndpointAnnotation]); err == nil && endpoint.Port != 0 {
		return api.APIEndpoint{AdvertiseAddress: endpoint.Host, BindPort: endpoint.Port}
	}
	port, _ := strconv.ParseUint(Args(pod).Get("secure-port"), 10, 16)
	return api.APIEndpoint{AdvertiseAddress: Args(pod).Get("advertise-address"), BindPort: cmp.Or(int32(port), api.DefaultBindPort)}
}

// Ports returns the TCP ports on which a component's pod listens, each with its address or "" for all.
func Ports(pod *corev1.Pod) []api.Endpoint {
	args := Args(pod)
	listeners := args.Get("listen-client-urls") + "," + args.Get("listen-peer-urls") + "," + ProbeURL(pod, Container(pod).LivenessProbe)
	var ports []api.Endpoint
	for text := range strings.SplitSeq(listeners, ",") {
		listener, err := url.Parse(text)
		if err != nil {
			continue
		}
		endpoint, err := api.ParseEndpoint(listener.Host)
		if err != nil || slices.ContainsFunc(ports, func(known api.Endpoint) bool { return known.Port == endpoint.Port }) {
			continue
		}
		if pod.Name == string(release.APIServer) {
			endpoint.Host = args.Get("bind-address")
		}
		ports = append(ports, endpoint)
	}
	return ports
}
