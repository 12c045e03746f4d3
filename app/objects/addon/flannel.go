package addon

import (
	_ "embed"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/client/cluster"
	"slipway/app/machine/network"
)

// The objects have the names that flannel's own manifest gives them, so that no cluster can have both.
const (
	flannelNamespace = "kube-flannel"
	flannelAccount   = "flannel"
	flannelConfig    = "kube-flannel-cfg"
	flannelContainer = "kube-flannel"
	managedBy        = "app.kubernetes.io/managed-by"
)

// flannelHook does the work of flannel's CNI wrapper once for the node, so that a second image is not needed.
//
//go:embed flannel.sh
var flannelHook string

// DefaultPodSubnet is the pod range of a cluster that has flannel, by the family of its Services.
func DefaultPodSubnet(serviceSubnet string) string {
	return strings.Join(lo.Map(strings.Split(serviceSubnet, ","), func(subnet string, _ int) string {
		return lo.Ternary(strings.Contains(subnet, ":"), "fd00:10:244::/56", "10.244.0.0/16")
	}), ",")
}

// FlannelDaemonSet returns an object that has only its name.
func FlannelDaemonSet() *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: "kube-flannel-ds", Namespace: flannelNamespace}}
}

// IsOwnFlannel reports whether slipway made a live DaemonSet, and no other manifest has been applied over it.
func IsOwnFlannel(live *appsv1.DaemonSet) bool {
	return live.Labels[managedBy] == "slipway" && len(live.Spec.Template.Spec.InitContainers) == 0 && FlannelContainer(live) != nil
}

// FlannelContainer returns that of flanneld, or nil.
func FlannelContainer(daemonSet *appsv1.DaemonSet) *corev1.Container {
	for i, container := range daemonSet.Spec.Template.Spec.Containers {
		if container.Name == flannelContainer {
			return &daemonSet.Spec.Template.Spec.Containers[i]
		}
	}
	return nil
}

// CurrentFlannelImage raises the tag of a live image to this release's. One that is newer, or has a digest or a tag that is no version, stays.
func CurrentFlannelImage(live string) string {
	tag := api.ImageTag(live)
	if running, err := version.ParseSemantic(tag); err != nil || strings.Contains(live, "@") || running.AtLeast(version.MustParseSemantic(release.FlannelTag)) {
		return live
	}
	return strings.TrimSuffix(live, tag) + release.FlannelTag
}

// FlannelObjects returns all of flannel, for a cluster that has a pod range.
func FlannelObjects(node *api.Node) ([]cluster.Object, error) {
	config, err := flannelNetwork(node.Cluster.Networking.PodSubnet)
	if err != nil {
		return nil, err
	}
	meta := func(namespace, name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Namespace: namespace, Labels: map[string]string{"k8s-app": "flannel", managedBy: "slipway"}}
	}
	namespace := &corev1.Namespace{ObjectMeta: meta("", flannelNamespace)}
	namespace.Labels["pod-security.kubernetes.io/enforce"] = "privileged"
	labels := map[string]string{"app": "flannel"}
	return []cluster.Object{
		namespace,
		&corev1.ServiceAccount{ObjectMeta: meta(flannelNamespace, flannelAccount)},
		&rbacv1.ClusterRole{ObjectMeta: meta("", flannelAccount), Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{""}, Resources: []string{"nodes"}, Verbs: []string{"get", "list", "watch"}},
			{APIGroups: []string{""}, Resources: []string{"nodes/status"}, Verbs: []string{"patch"}},
		}},
		cluster.Bind(flannelAccount, flannelAccount, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: flannelAccount, Namespace: flannelNamespace}),
		&corev1.ConfigMap{ObjectMeta: meta(flannelNamespace, flannelConfig), Data: map[string]string{"net-conf.json": config}},
		&appsv1.DaemonSet{ObjectMeta: meta(flannelNamespace, FlannelDaemonSet().Name), Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: flannelPod(node.ClusterEndpoint())},
		}},
	}, nil
}

func flannelNetwork(podSubnet string) (string, error) {
	var config struct {
		EnableIPv4, EnableIPv6 bool
		Network, IPv6Network   string `json:",omitempty"`
		Backend                struct{ Type string }
	}
	config.Backend.Type = "vxlan"
	subnets, err := api.ParseSubnets(podSubnet)
	if err != nil {
		return "", err
	}
	for _, subnet := range subnets {
		if subnet.Addr().Is6() {
			config.EnableIPv6, config.IPv6Network = true, subnet.Masked().String()
		} else {
			config.EnableIPv4, config.Network = true, subnet.Masked().String()
		}
	}
	text, err := json.MarshalIndent(config, "", "  ")
	return string(text), err
}

func flannelPod(endpoint api.Endpoint) corev1.PodSpec {
	const lock = "/run/xtables.lock"
	field := func(name, path string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
	}
	hostPath := func(path string, kind corev1.HostPathType) corev1.VolumeSource {
		return corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path, Type: &kind}}
	}
	return corev1.PodSpec{
		Containers: []corev1.Container{{
			Name:            flannelContainer,
			Image:           release.FlannelImage,
			ImagePullPolicy: corev1.PullIfNotPresent,
			// The Node's address picks the interface, where the default route may lead to a NAT that all nodes share.
			Command: []string{"/opt/bin/flanneld", "--kube-subnet-mgr", "--ip-masq", "--iface=$(NODE_IP)"},
			Env: []corev1.EnvVar{
				field("NODE_NAME", "spec.nodeName"), field("NODE_IP", "status.hostIP"),
				// A connection to the API's Service that begins before kube-proxy has programmed it hangs for 30 seconds.
				{Name: "KUBERNETES_SERVICE_HOST", Value: endpoint.Host}, {Name: "KUBERNETES_SERVICE_PORT", Value: strconv.Itoa(int(endpoint.Port))},
			},
			Lifecycle: &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{
				Exec: &corev1.ExecAction{Command: []string{"/bin/sh", "-ec", flannelHook, network.FlannelConfig}},
			}},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("50Mi"),
			}},
			SecurityContext: &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"NET_ADMIN", "NET_RAW"}}},
			VolumeMounts: []corev1.VolumeMount{
				{Name: "flannel-cfg", MountPath: "/etc/kube-flannel/"}, {Name: "lease", MountPath: "/run/flannel"},
				{Name: "cni", MountPath: network.CNIConfigDir}, {Name: "xtables-lock", MountPath: lock},
			},
		}},
		Volumes: []corev1.Volume{
			{Name: "flannel-cfg", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: flannelConfig}}}},
			// On the host, the lease of an earlier cluster could be taken for this one's.
			{Name: "lease", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
			{Name: "cni", VolumeSource: hostPath(network.CNIConfigDir, corev1.HostPathDirectoryOrCreate)},
			{Name: "xtables-lock", VolumeSource: hostPath(lock, corev1.HostPathFileOrCreate)},
		},
		HostNetwork:        true,
		ServiceAccountName: flannelAccount,
		PriorityClassName:  "system-node-critical",
		NodeSelector:       linuxOnly,
		Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
}
