package rollout

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
)

// logDelay is how long the log of a crash may take to be served.
const logDelay = 15 * time.Second

// Template returns the pod template of a Deployment or a DaemonSet, and nil for any other object.
func Template(object cluster.Object) *corev1.PodTemplateSpec {
	switch workload := object.(type) {
	case *appsv1.Deployment:
		return &workload.Spec.Template
	case *appsv1.DaemonSet:
		return &workload.Spec.Template
	}
	return nil
}

// Workload ensures an object. If that replaces pods that had got as far as an address, it waits until
// the first new one works; the controller sees to the rest.
func Workload(ctx context.Context, h *host.Host, client *cluster.Client, object cluster.Object, timeout time.Duration) error {
	template := Template(object)
	if template == nil || h.DryRun() {
		return client.Ensure(ctx, h, object)
	}
	selector := metav1.ListOptions{LabelSelector: labels.Set(template.Labels).String()}
	pods := client.Core.Pods(object.GetNamespace())
	old, anyStarted := map[types.UID]bool{}, false
	err := cluster.Each(ctx, h, client, "the pods of "+object.GetName(), pods.List, selector, func(pod *corev1.Pod) {
		old[pod.UID], anyStarted = true, anyStarted || len(pod.Status.ContainerStatuses) > 0 && pod.Status.PodIP != ""
	})
	if err != nil {
		return err
	}
	if replaced, err := ensureTemplate(ctx, h, client, object); err != nil || !replaced || !anyStarted {
		return err
	}
	unexplained := wait.GracePeriod{Limit: logDelay}
	return wait.For(ctx, h.Log, "a new pod of "+object.GetName(), timeout, func(ctx context.Context) error {
		list, err := pods.List(ctx, selector)
		if err != nil {
			return err
		}
		for _, pod := range slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return old[pod.UID] }) {
			switch failure := podFailure(ctx, client, &pod); {
			case failure != nil && len(failure.Evidence) == 0:
				return unexplained.Check(failure)
			case failure != nil:
				return wait.Fatal(failure)
			case works(&pod, func() []corev1.Event { return proxyStarts(ctx, client, pod.Spec.NodeName) }):
				return nil
			}
		}
		return errors.New("none is ready; a node that is down can hold a rollout up, so see `kubectl get nodes`")
	})
}

// ensureTemplate reports whether the object's pod template has changed.
func ensureTemplate(ctx context.Context, h *host.Host, client *cluster.Client, object cluster.Object) (bool, error) {
	before, err := client.Live(ctx, h, object)
	if err != nil {
		return false, err
	}
	if err := client.Ensure(ctx, h, object); err != nil || before == nil {
		return false, err
	}
	after, err := client.Live(ctx, h, object)
	return after != nil && Template(before).String() != Template(after).String(), err
}
