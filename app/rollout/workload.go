package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"slipway/app/cluster"
	"slipway/app/host"
	"slipway/app/report"
	"slipway/app/wait"
)

// steadyFor tells a pod that works from one that has no probe and has not crashed yet.
const steadyFor = 4 * time.Second

var cannotStart = []string{"CrashLoopBackOff", "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}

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
// the first new one is ready; the controller sees to the rest.
func Workload(ctx context.Context, h *host.Host, client *cluster.Client, object cluster.Object, timeout time.Duration) error {
	template := Template(object)
	if template == nil || h.DryRun() {
		return client.Ensure(ctx, h, object)
	}
	selector := metav1.ListOptions{LabelSelector: labels.Set(template.Labels).String()}
	pods := client.Core.Pods(object.GetNamespace())
	old, anyStarted := map[types.UID]bool{}, false
	err := client.Pages(ctx, h, "the pods of "+object.GetName(), selector, func(ctx context.Context, options metav1.ListOptions) (string, error) {
		page, err := pods.List(ctx, options)
		if err != nil {
			return "", err
		}
		for _, pod := range page.Items {
			old[pod.UID], anyStarted = true, anyStarted || len(pod.Status.ContainerStatuses) > 0 && pod.Status.PodIP != ""
		}
		return page.Continue, nil
	})
	if err != nil {
		return err
	}
	if replaced, err := ensureTemplate(ctx, h, client, object); err != nil || !replaced || !anyStarted {
		return err
	}
	return wait.For(ctx, h.Log, "a new pod of "+object.GetName(), timeout, func(ctx context.Context) error {
		list, err := pods.List(ctx, selector)
		if err != nil {
			return err
		}
		for _, pod := range slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool { return old[pod.UID] }) {
			if err := podFailure(ctx, client, &pod); err != nil || readyFor(&pod) > steadyFor {
				return wait.Fatal(err)
			}
		}
		return errors.New("none is ready")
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

func readyFor(pod *corev1.Pod) time.Duration {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
			return time.Since(condition.LastTransitionTime.Time)
		}
	}
	return 0
}

func podFailure(ctx context.Context, client *cluster.Client, pod *corev1.Pod) error {
	for _, status := range pod.Status.ContainerStatuses {
		waiting := status.State.Waiting
		if status.RestartCount == 0 && (waiting == nil || !slices.Contains(cannotStart, waiting.Reason)) {
			continue
		}
		failure := &report.Failure{Err: fmt.Errorf("pod %s on %s does not stay up", pod.Name, pod.Spec.NodeName)}
		if words, err := client.Core.Pods(pod.Namespace).GetLogs(pod.Name, &corev1.PodLogOptions{Container: status.Name, TailLines: new(int64(5))}).DoRaw(ctx); err == nil {
			failure.Evidence = report.Lines(string(words))
		} else if waiting != nil {
			failure.Evidence = []string{strings.TrimSpace(waiting.Reason + " " + waiting.Message)}
		}
		return failure
	}
	return nil
}
