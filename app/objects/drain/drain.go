// Package drain moves the pods off a node, by eviction.
package drain

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
)

// CordonAnnotation is on a Node that slipway has cordoned, and tells it from one that the operator has.
const CordonAnnotation = "slipway/cordoned.v1"

// Cordon keeps new pods off a node.
func Cordon(ctx context.Context, h *host.Host, client *cluster.Client, name string) error {
	return client.EditNode(ctx, h, name, "the cordon", func(node *corev1.Node) {
		if !node.Spec.Unschedulable {
			node.Spec.Unschedulable = true
			metav1.SetMetaDataAnnotation(&node.ObjectMeta, CordonAnnotation, "")
		}
	})
}

// Uncordon undoes Cordon. A node that somebody else has cordoned stays so.
func Uncordon(ctx context.Context, h *host.Host, client *cluster.Client, name string) error {
	return client.EditNode(ctx, h, name, "the cordon", func(node *corev1.Node) {
		if metav1.HasAnnotation(node.ObjectMeta, CordonAnnotation) {
			node.Spec.Unschedulable = false
			delete(node.Annotations, CordonAnnotation)
		}
	})
}

// Request is one attempt to empty a node.
type Request struct {
	Node string
	// DeleteUnmanaged allows the loss of pods that have no controller.
	DeleteUnmanaged bool
	// Dead means that no kubelet will confirm a pod's end.
	Dead bool
	// Check only refuses, and evicts nothing.
	Check bool
}

// Evict asks each pod to go, and says of each that is still there why that is. It evicts none if one would be lost for good.
func Evict(ctx context.Context, h *host.Host, client *cluster.Client, request Request) (remaining []string, err error) {
	var pods []corev1.Pod
	onNode := metav1.ListOptions{FieldSelector: "spec.nodeName=" + request.Node}
	err = cluster.Each(ctx, h, client, "the pods of "+request.Node, client.Core.Pods(metav1.NamespaceAll).List, onNode, func(pod *corev1.Pod) {
		if mustGo(pod) {
			pods = append(pods, *pod)
		}
	})
	if err != nil {
		return nil, err
	}
	lost := lo.FilterMap(pods, func(pod corev1.Pod, _ int) (string, bool) {
		return pod.Namespace + "/" + pod.Name, metav1.GetControllerOf(&pod) == nil && pod.DeletionTimestamp == nil
	})
	if len(lost) > 0 && !request.DeleteUnmanaged {
		return nil, report.Refused.WithFix(fmt.Errorf("a drain of %s would delete pods that no controller makes again: %s", request.Node, report.List(lost)),
			"delete them yourself, or set `drain: {deleteUnmanaged: true}`")
	}
	for _, pod := range lo.Ternary(request.Check, nil, pods) {
		if reason := evict(ctx, client, &pod, request.Dead); reason != "" {
			remaining = append(remaining, fmt.Sprintf("pod %s/%s %s", pod.Namespace, pod.Name, reason))
		}
	}
	return remaining, nil
}

// mustGo is false of a pod that belongs to its node, or that has ended.
func mustGo(pod *corev1.Pod) bool {
	return !metav1.HasAnnotation(pod.ObjectMeta, corev1.MirrorPodAnnotationKey) && lo.FromPtr(metav1.GetControllerOf(pod)).Kind != "DaemonSet" &&
		pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}

// evict returns "" for a pod that is gone.
func evict(ctx context.Context, client *cluster.Client, pod *corev1.Pod, dead bool) (reason string) {
	var err error
	if pod.DeletionTimestamp == nil {
		// A StatefulSet's next pod has the same name. The client would repeat a refused request by itself, and hide the reason meanwhile.
		eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID))}
		err = client.Core.RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").MaxRetries(0).Body(eviction).Do(ctx).Error()
	}
	status, _ := errors.AsType[*apierrors.StatusError](err)
	switch {
	case apierrors.IsNotFound(err), err == nil && dead:
		return ""
	case err == nil && len(pod.Finalizers) > 0:
		return "is terminating, with the finalizers " + strings.Join(pod.Finalizers, ", ")
	case err == nil:
		return "is terminating"
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		return "may not be evicted: " + status.ErrStatus.Details.Causes[0].Message
	}
	return "cannot be evicted: " + err.Error()
}
