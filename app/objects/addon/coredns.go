// Package addon renders and installs CoreDNS and kube-proxy.
package addon

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"slipway/api"
	"slipway/app/client/cluster"
)

const (
	dnsName      = "coredns"
	corefileKey  = "Corefile"
	dnsConfigDir = "/etc/coredns"
)

var (
	dnsLabels = map[string]string{"k8s-app": "kube-dns"}
	linuxOnly = map[string]string{corev1.LabelOSStable: "linux"}
	dnsPorts  = []corev1.ContainerPort{
		{Name: "dns", ContainerPort: 53, Protocol: corev1.ProtocolUDP},
		{Name: "dns-tcp", ContainerPort: 53, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", ContainerPort: 9153, Protocol: corev1.ProtocolTCP},
	}
)

// corefile keeps kubeadm's indentation, on which scripts anchor their edits.
func corefile(node *api.Node) string {
	domain := node.Cluster.Networking.DNSDomain
	cache := "cache 30"
	if node.Release.DNSCacheSkipsCluster {
		cache += fmt.Sprintf(" {\n       disable success %[1]s\n       disable denial %[1]s\n    }", domain)
	}
	return fmt.Sprintf(`.:53 {
    errors
    health {
       lameduck 5s
    }
    ready
    kubernetes %s in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
       ttl 30
    }
    prometheus :9153
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
    %s
    loop
    reload
    loadbalance
}
`, domain, cache)
}

func dnsAccess() []cluster.Object {
	watch := []string{"list", "watch"}
	return []cluster.Object{
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "system:coredns"}, Rules: []rbacv1.PolicyRule{
			{Verbs: watch, APIGroups: []string{""}, Resources: []string{"endpoints", "services", "pods", "namespaces"}},
			{Verbs: watch, APIGroups: []string{"discovery.k8s.io"}, Resources: []string{"endpointslices"}},
		}},
		cluster.Bind("system:coredns", "system:coredns", account(dnsName)),
		&corev1.ServiceAccount{ObjectMeta: cluster.System(dnsName)},
	}
}

func dnsService(node *api.Node) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: cluster.System("kube-dns"),
		Spec:       corev1.ServiceSpec{ClusterIP: node.Cluster.Networking.DNSServiceIP().String(), Selector: dnsLabels},
	}
	service.Labels = map[string]string{"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"}
	service.Annotations = map[string]string{"prometheus.io/port": "9153", "prometheus.io/scrape": "true"}
	for _, port := range dnsPorts {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{
			Name: port.Name, Port: port.ContainerPort, Protocol: port.Protocol, TargetPort: intstr.FromInt32(port.ContainerPort),
		})
	}
	return service
}

func dnsDeployment(node *api.Node, replicas *int32) *appsv1.Deployment {
	spread := corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
		TopologyKey: corev1.LabelHostname,
		LabelSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: "k8s-app", Operator: metav1.LabelSelectorOpIn, Values: []string{"kube-dns"}},
		}},
	}}
	pod := corev1.PodSpec{
		Containers:         []corev1.Container{dnsContainer(node)},
		ServiceAccountName: dnsName,
		PriorityClassName:  "system-cluster-critical",
		DNSPolicy:          corev1.DNSDefault,
		NodeSelector:       linuxOnly,
		Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{spread},
		}},
		Tolerations: []corev1.Toleration{
			{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists},
			{Key: api.ControlPlaneRole, Effect: corev1.TaintEffectNoSchedule},
		},
		Volumes: []corev1.Volume{{Name: "config-volume", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: dnsName},
			Items:                []corev1.KeyToPath{{Key: corefileKey, Path: corefileKey}},
		}}}},
	}
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: dnsName, Namespace: metav1.NamespaceSystem, Labels: dnsLabels},
		Spec: appsv1.DeploymentSpec{
			Replicas: replicas,
			Selector: &metav1.LabelSelector{MatchLabels: dnsLabels},
			Strategy: appsv1.DeploymentStrategy{
				Type:          appsv1.RollingUpdateDeploymentStrategyType,
				RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(1))},
			},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: dnsLabels}, Spec: pod},
		},
	}
}

func dnsContainer(node *api.Node) corev1.Container {
	ports := slices.Clone(dnsPorts)
	probe := func(path, name string, number int32) corev1.ProbeHandler {
		port := intstr.FromInt32(number)
		if node.Release.NamedProbePorts {
			port = intstr.FromString(name)
			ports = append(ports, corev1.ContainerPort{Name: name, ContainerPort: number, Protocol: corev1.ProtocolTCP})
		}
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: port, Scheme: corev1.URISchemeHTTP}}
	}
	liveness, readiness := probe("/health", "liveness-probe", 8080), probe("/ready", "readiness-probe", 8181)
	return corev1.Container{
		Name:            dnsName,
		Image:           node.CoreDNSImage(),
		ImagePullPolicy: corev1.PullIfNotPresent,
		Args:            []string{"-conf", dnsConfigDir + "/" + corefileKey},
		Ports:           ports,
		VolumeMounts:    []corev1.VolumeMount{{Name: "config-volume", MountPath: dnsConfigDir, ReadOnly: true}},
		LivenessProbe:   &corev1.Probe{ProbeHandler: liveness, InitialDelaySeconds: 60, TimeoutSeconds: 5, SuccessThreshold: 1, FailureThreshold: 5},
		ReadinessProbe:  &corev1.Probe{ProbeHandler: readiness},
		Resources: corev1.ResourceRequirements{
			Limits:   corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("170Mi")},
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("70Mi")},
		},
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Add: []corev1.Capability{"NET_BIND_SERVICE"}, Drop: []corev1.Capability{"ALL"}},
		},
	}
}

func account(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: metav1.NamespaceSystem}
}
