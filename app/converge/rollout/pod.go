package rollout

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"slipway/app/base/report"
	"slipway/app/client/cluster"
)

const (
	// steadyFor is how long a pod that has shown that it works must stay ready.
	steadyFor = 4 * time.Second
	// unprovenFor is that for one that has not. On a busy node, kube-proxy takes many seconds to get as far as reading its config.
	unprovenFor = 45 * time.Second
)

var cannotStart = []string{"CrashLoopBackOff", "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}

// works tells a new pod that does its job from one that has not crashed yet. A pod without a readiness probe
// is ready as soon as it runs, so for that the proof is one of the events that starts returns.
func works(pod *corev1.Pod, starts func() []corev1.Event) bool {
	ready, isReady := lo.Find(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue
	})
	readyFor := time.Since(ready.LastTransitionTime.Time)
	if !isReady || readyFor < steadyFor {
		return false
	}
	if readyFor > unprovenFor || slices.ContainsFunc(pod.Spec.Containers, func(each corev1.Container) bool { return each.ReadinessProbe != nil }) {
		return true
	}
	// Both times are from the clock of the pod's node.
	return pod.Status.StartTime != nil && slices.ContainsFunc(starts(), func(event corev1.Event) bool { return event.EventTime.After(pod.Status.StartTime.Time) })
}

// proxyStarts returns the events that a node's kube-proxy posts once it has accepted its config and reached the API.
func proxyStarts(ctx context.Context, client *cluster.Client, node string) []corev1.Event {
	selector := fields.Set{"involvedObject.name": node, "reason": "Starting", "reportingComponent": cluster.ProxyName}
	list, err := client.Core.Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil {
		return nil
	}
	return list.Items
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
		options := &corev1.PodLogOptions{Container: container, Previous: previous, TailLines: new(int64(5)), Timestamps: true}
		text, err := client.Core.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
		if lines := containerLines(string(text)); err == nil && len(lines) > 0 {
			return lines
		}
	}
	return nil
}

// containerLines keeps the lines that have a timestamp, without it. If a log has gone, the kubelet sends its own complaint in its place, and no error.
func containerLines(log string) []string {
	return lo.FilterMap(report.Lines(log), func(line string, _ int) (string, bool) {
		stamp, text, _ := strings.Cut(line, " ")
		_, err := time.Parse(time.RFC3339Nano, stamp)
		return text, err == nil && text != ""
	})
}
