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

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
)

// steadyFor tells a pod that works from one that has no probe and has not crashed yet.
const steadyFor = 4 * time.Second

// logDelay is how long the log of a crash may take to be served.
const logDelay = 15 * time.Second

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
			case isSteady(&pod):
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

func isSteady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue && time.Since(condition.LastTransitionTime.Time) > steadyFor
	})
}

func podFailure(ctx context.Context, client *cluster.Client, pod *corev1.Pod) *report.Failure {
	for _, status := range pod.Status.ContainerStatuses {
		waiting := status.State.Waiting
		if status.RestartCount == 0 && (waiting == nil || !slices.Contains(cannotStart, waiting.Reason)) {
			continue
		}
		failure := &report.Failure{Err: fmt.Errorf("pod %s on %s does not stay up", pod.Name, pod.Spec.NodeName)}
		if status.RestartCount > 0 || status.LastTerminationState.Terminated != nil {
			failure.Evidence = crashLog(ctx, client, pod, status.Name)
		} else {
			failure.Evidence = []string{strings.TrimSpace(waiting.Reason + " " + waiting.Message)}
		}
		return failure
	}
	return nil
}

// crashLog prefers the run before the present one, which may have said nothing yet.
func crashLog(ctx context.Context, client *cluster.Client, pod *corev1.Pod, container string) []string {
	for _, previous := range []bool{true, false} {
		options := &corev1.PodLogOptions{Container: container, Previous: previous, TailLines: new(int64(5))}
		text, err := client.Core.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		// The kubelet answers with these words, and no error, for a container that it has removed.
		if err == nil && len(text) > 0 && !strings.HasPrefix(string(text), "unable to retrieve container logs") {
			return report.Lines(string(text))
		}
	}
	return nil
}
