package addon

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/machine/patch"
)

const (
	proxyConfigDir = "/var/lib/kube-proxy"
	// ProxyKubeconfigKey holds the endpoint that kube-proxy calls.
	ProxyKubeconfigKey = "kubeconfig.conf"
)

// proxySkeleton spells out zero values as kubeadm does, because scripts edit those lines.
//
//go:embed proxy.yaml
var proxySkeleton []byte

const proxyKubeconfig = `apiVersion: v1
kind: Config
clusters:
- cluster:
    certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    server: %s
  name: default
contexts:
- context:
    cluster: default
    namespace: default
    user: default
  name: default
current-context: default
users:
- name: default
  user:
    tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token`

// ProxyConfig returns kube-proxy's configuration: the user's, with defaults.
func ProxyConfig(node *api.Node) api.Document {
	// Both are JSON objects.
	doc, _ := api.ParseDocument(proxySkeleton)
	doc, _ = doc.With(node.Proxy)
	if strings.Contains(node.Local.AdvertiseAddress, ":") {
		doc = doc.Default("bindAddress", "::")
	}
	return doc.Default("bindAddress", "0.0.0.0").
		Default("clusterCIDR", node.Cluster.Networking.PodSubnet).
		Default("mode", node.Release.ProxyMode).
		Default("clientConnection.kubeconfig", proxyConfigDir+"/"+ProxyKubeconfigKey)
}

// ProxyConfigMap returns kube-proxy's configuration and kubeconfig.
func ProxyConfigMap(node *api.Node) *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{ObjectMeta: cluster.System(cluster.ProxyName), Data: map[string]string{
		cluster.ProxyKey:   strings.TrimSuffix(string(ProxyConfig(node).YAML()), "\n"),
		ProxyKubeconfigKey: fmt.Sprintf(proxyKubeconfig, node.ClusterEndpoint().URL()),
	}}
	configMap.Labels = map[string]string{"app": cluster.ProxyName}
	if node.Proxy == nil {
		cluster.MarkGenerated(configMap)
	}
	return configMap
}

// ProxyObjects returns all of kube-proxy but its ConfigMap. env holds its HTTP proxy settings.
func ProxyObjects(h *host.Host, node *api.Node, patches *patch.Set, env []corev1.EnvVar) ([]cluster.Object, error) {
	daemonSet, err := patches.Proxy(h.Log, proxyDaemonSet(node, env))
	if err != nil {
		return nil, err
	}
	return slices.Concat(
		cluster.AllowGet(cluster.System(cluster.ProxyName), "configmaps", cluster.ProxyName, cluster.JoiningNodes),
		[]cluster.Object{
			&corev1.ServiceAccount{ObjectMeta: cluster.System(cluster.ProxyName)},
			cluster.Bind("kubeadm:node-proxier", "system:node-proxier", account(cluster.ProxyName)),
			daemonSet,
		}), nil
}

func proxyDaemonSet(node *api.Node, env []corev1.EnvVar) *appsv1.DaemonSet {
	const name, lock, modules = cluster.ProxyName, "/run/xtables.lock", "/lib/modules"
	labels := map[string]string{"k8s-app": name}
	nodeName := corev1.EnvVar{Name: "NODE_NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "spec.nodeName"}}}
	pod := corev1.PodSpec{
		Containers: []corev1.Container{{
			Name:            name,
			Image:           node.Image(release.Proxy),
			ImagePullPolicy: corev1.PullIfNotPresent,
			Command:         []string{"/usr/local/bin/kube-proxy", "--config=" + proxyConfigDir + "/" + cluster.ProxyKey, "--hostname-override=$(NODE_NAME)"},
			Env:             append([]corev1.EnvVar{nodeName}, env...),
			SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
			VolumeMounts: []corev1.VolumeMount{
				{Name: name, MountPath: proxyConfigDir},
				{Name: "xtables-lock", MountPath: lock},
				{Name: "lib-modules", MountPath: modules, ReadOnly: true},
			},
		}},
		Volumes: []corev1.Volume{
			{Name: name, VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}},
			{Name: "xtables-lock", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: lock, Type: new(corev1.HostPathFileOrCreate)}}},
			{Name: "lib-modules", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: modules}}},
		},
		HostNetwork:        true,
		ServiceAccountName: name,
		PriorityClassName:  "system-node-critical",
		NodeSelector:       linuxOnly,
		Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
	}
	return &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: metav1.NamespaceSystem, Labels: labels},
		Spec: appsv1.DaemonSetSpec{
			Selector:       &metav1.LabelSelector{MatchLabels: labels},
			UpdateStrategy: appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType},
			Template:       corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	}
}
