package patch

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

// faults lists the reasons for which a patched object could not start.
type faults []string

func (f *faults) addIf(wrong bool, format string, args ...any) {
	if wrong {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

func identityFaults(original, patched metav1.Object) []string {
	var f faults
	f.addIf(patched.GetName() != original.GetName() || patched.GetNamespace() != original.GetNamespace(),
		"it must stay %s in the namespace %s, where it is looked for", original.GetName(), original.GetNamespace())
	f.labels(patched.GetLabels())
	return f
}

func (f *faults) labels(set map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(set)) {
		f.addIf(len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(set[key])) > 0, "the label %q or its value is malformed", key)
	}
}

func staticPodFaults(original, pod *corev1.Pod, main string) []string {
	f := faults(identityFaults(original, pod))
	f.addIf(pod.TypeMeta != original.TypeMeta, "its apiVersion and kind must stay v1 and Pod")
	f.addIf(original.Spec.HostNetwork && !pod.Spec.HostNetwork, "hostNetwork must stay true, since no pod network exists before the control plane")
	f.pod(&pod.Spec, main)
	const refers = "%s refers to an API object, which a static pod cannot do"
	f.addIf(pod.Spec.ServiceAccountName != "" || pod.Spec.DeprecatedServiceAccount != "", refers, "serviceAccountName")
	f.addIf(len(pod.Spec.ImagePullSecrets) > 0, refers, "imagePullSecrets")
	f.addIf(len(pod.Spec.ResourceClaims) > 0, refers, "resourceClaims")
	for _, v := range pod.Spec.Volumes {
		projects := v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(p corev1.VolumeProjection) bool { return p.DownwardAPI == nil })
		f.addIf(v.Secret != nil || v.ConfigMap != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil || v.CSI != nil || projects,
			refers, fmt.Sprintf("the volume %q", v.Name))
	}
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		f.addIf(len(c.EnvFrom) > 0, refers, fmt.Sprintf("envFrom of the container %q", c.Name))
		for _, env := range c.Env {
			f.addIf(env.ValueFrom != nil && (env.ValueFrom.SecretKeyRef != nil || env.ValueFrom.ConfigMapKeyRef != nil),
				refers, fmt.Sprintf("the variable %q", env.Name))
		}
		if c.Name == main {
			f.addIf(len(c.Command) > 0 && strings.HasPrefix(c.Command[0], "-"),
				"the command starts with a flag, since a list in a patch replaces the whole command; add flags with extraArgs or a +json patch")
		}
	}
	return f
}

func templateFaults(selector *metav1.LabelSelector, template *corev1.PodTemplateSpec, main string) []string {
	var f faults
	selects, err := metav1.LabelSelectorAsSelector(selector)
	f.addIf(err != nil || selects.Empty() || !selects.Matches(labels.Set(template.Labels)), "the selector does not match the labels of the pod template")
	f.labels(template.Labels)
	f.pod(&template.Spec, main)
	return f
}

func (f *faults) pod(spec *corev1.PodSpec, main string) {
	f.addIf(!slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == main }), "no container is named %q", main)
	volumes := map[string]bool{}
	for _, v := range spec.Volumes {
		f.addIf(len(validation.IsDNS1123Label(v.Name)) > 0, "the volume name %q is not made of a-z, 0-9 and dashes", v.Name)
		f.addIf(volumes[v.Name], "two volumes are named %q", v.Name)
		volumes[v.Name] = true
		if v.HostPath != nil {
			f.addIf(v.HostPath.Path == "", "the volume %q has no path", v.Name)
			f.addIf(v.VolumeSource != corev1.VolumeSource{HostPath: v.HostPath}, "the volume %q has a second source; set hostPath to null", v.Name)
		}
	}
	names := map[string]bool{}
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		f.addIf(len(validation.IsDNS1123Label(c.Name)) > 0, "the container name %q is not made of a-z, 0-9 and dashes", c.Name)
		f.addIf(names[c.Name], "two containers are named %q", c.Name)
		names[c.Name] = true
		f.addIf(c.Image == "" && c.Name == main, "the container %q has no image; a +merge patch replaces the whole list of containers", c.Name)
		f.addIf(c.Image == "" && c.Name != main, "the container %q has no image; to change the existing one, name it %q", c.Name, main)
		f.container(&c, volumes)
	}
}

func (f *faults) container(c *corev1.Container, volumes map[string]bool) {
	f.addIf(strings.ContainsAny(c.Image, " \t\n"), "the image of the container %q holds a space", c.Name)
	f.addIf(!slices.Contains([]corev1.PullPolicy{"", corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever}, c.ImagePullPolicy),
		"imagePullPolicy of the container %q is not Always, IfNotPresent or Never", c.Name)
	paths := map[string]bool{}
	for _, mount := range c.VolumeMounts {
		f.addIf(!volumes[mount.Name], "the container %q mounts %q, but no volume has that name", c.Name, mount.Name)
		f.addIf(mount.MountPath == "", "the mount %q has no mountPath", mount.Name)
		f.addIf(paths[mount.MountPath], "the container %q has two mounts at %s", c.Name, mount.MountPath)
		paths[mount.MountPath] = true
	}
	for _, env := range c.Env {
		f.addIf(env.Name == "", "a variable of the container %q has no name", c.Name)
		f.addIf(env.Value != "" && env.ValueFrom != nil, "the variable %q has both value and valueFrom", env.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		limit, request := c.Resources.Limits[name], c.Resources.Requests[name]
		f.addIf(request.Cmp(limit) > 0, "the %s request of the container %q, %s, is above its limit of %s", name, c.Name, &request, &limit)
	}
	ports := map[string]bool{}
	for _, port := range c.Ports {
		f.addIf(len(validation.IsValidPortNum(int(port.ContainerPort))) > 0, "the port %d is not from 1 to 65535", port.ContainerPort)
		f.addIf(port.Name != "" && ports[port.Name], "two ports are named %q", port.Name)
		ports[port.Name] = true
	}
	f.probe("livenessProbe", c.LivenessProbe, ports)
	f.probe("readinessProbe", c.ReadinessProbe, ports)
	f.probe("startupProbe", c.StartupProbe, ports)
}

func (f *faults) probe(name string, probe *corev1.Probe, ports map[string]bool) {
	if probe == nil {
		return
	}
	handlers := lo.Count([]bool{probe.Exec != nil, probe.HTTPGet != nil, probe.TCPSocket != nil, probe.GRPC != nil}, true)
	f.addIf(handlers == 0, "the %s has none of httpGet, tcpSocket, exec and grpc", name)
	f.addIf(handlers > 1, "the %s has two handlers; set the old one to null", name)
	var port intstr.IntOrString
	switch {
	case probe.HTTPGet != nil:
		port = probe.HTTPGet.Port
	case probe.TCPSocket != nil:
		port = probe.TCPSocket.Port
	default:
		return
	}
	f.addIf(port.Type == intstr.String && !ports[port.StrVal] && port.IntValue() == 0, "the %s names the port %q, which the container does not declare", name, port.StrVal)
	f.addIf(port.Type == intstr.Int && len(validation.IsValidPortNum(port.IntValue())) > 0, "the %s has no port from 1 to 65535", name)
}
