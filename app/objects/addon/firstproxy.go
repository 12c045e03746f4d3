package addon

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/machine/manifest"
)

// StartProxy makes a new cluster's first pod of kube-proxy, as the DaemonSet's controller would some seconds later. That one then keeps it as its own.
// It does nothing once the controller has been at work.
func StartProxy(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) error {
	daemonSet := &appsv1.DaemonSet{ObjectMeta: cluster.System(cluster.ProxyName)}
	if found, err := client.Get(ctx, h, daemonSet); !found || daemonSet.Status.ObservedGeneration > 0 {
		return err
	}
	pods, err := client.Core.Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(daemonSet.Spec.Selector)})
	if err != nil || len(pods.Items) > 0 {
		return err
	}
	if err := publishRootCA(ctx, h, client); err != nil {
		return err
	}
	template := daemonSet.Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.GenerateName, pod.Spec.NodeName = daemonSet.Name+"-", node.Registration.Name
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(daemonSet, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	// By this label the controller takes the pod to be up to date.
	pod.Labels = lo.Assign(pod.Labels, map[string]string{"pod-template-generation": daemonSet.Annotations[appsv1.DeprecatedTemplateGeneration]})
	return h.Apply(ctx, host.Change{Verb: host.Create, Target: "the first pod of kube-proxy"}, func() error {
		_, err := client.Core.Pods(metav1.NamespaceSystem).Create(ctx, pod, metav1.CreateOptions{})
		return err
	})
}

// RootCA names the ConfigMap without which no pod with a token starts. It is among the first things that a controller manager makes.
func RootCA() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: cluster.System("kube-root-ca.crt")}
}

// publishRootCA makes that from the file that the controller manager would take.
func publishRootCA(ctx context.Context, h *host.Host, client *cluster.Client) error {
	manager, err := manifest.Read(h, release.ControllerManager)
	if err != nil {
		return err
	}
	ca, err := h.ReadFile(manifest.FileOf(manager, "root-ca-file"))
	if err != nil {
		return fmt.Errorf("its --root-ca-file: %w", err)
	}
	published := RootCA()
	published.Data = map[string]string{corev1.ServiceAccountRootCAKey: string(ca)}
	return h.Apply(ctx, host.Change{Verb: host.Create, Target: "ConfigMap kube-system/" + published.Name}, func() error {
		_, err := client.Core.ConfigMaps(metav1.NamespaceSystem).Create(ctx, published, metav1.CreateOptions{})
		return utilerrors.FilterOut(err, apierrors.IsAlreadyExists)
	})
}
