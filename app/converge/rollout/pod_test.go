package rollout

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAPodWithoutAProbeHasToProveThatItWorks(t *testing.T) {
	const longAgo = time.Hour
	for name, test := range map[string]struct {
		probe              *corev1.Probe
		readyFor, eventAge time.Duration
		want               bool
	}{
		"slow to reach its config":    {readyFor: 20 * time.Second, eventAge: longAgo},
		"started":                     {readyFor: 5 * time.Second, eventAge: 3 * time.Second, want: true},
		"started a moment ago":        {readyFor: 2 * time.Second, eventAge: time.Second},
		"its events never arrive":     {readyFor: time.Minute, eventAge: longAgo, want: true},
		"passes a probe":              {probe: &corev1.Probe{}, readyFor: 5 * time.Second, eventAge: longAgo, want: true},
		"passed a probe a moment ago": {probe: &corev1.Probe{}, eventAge: longAgo},
	} {
		since := metav1.NewTime(time.Now().Add(-test.readyFor))
		pod := &corev1.Pod{
			Spec:   corev1.PodSpec{Containers: []corev1.Container{{ReadinessProbe: test.probe}}},
			Status: corev1.PodStatus{StartTime: &since, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: since}}},
		}
		starts := func() []corev1.Event {
			return []corev1.Event{{EventTime: metav1.NewMicroTime(time.Now().Add(-test.eventAge))}}
		}
		if got := works(pod, starts); got != test.want {
			t.Errorf("%s: works is %t", name, got)
		}
		if pod.Status.Conditions[0].Status = corev1.ConditionFalse; works(pod, starts) {
			t.Errorf("%s: works although it is not ready", name)
		}
	}
}

func TestTheKubeletsComplaintIsNotTakenForALog(t *testing.T) {
	for log, want := range map[string][]string{
		"2027-01-01T08:43:31.492670123Z unknown gate: Bogus\n2027-01-01T08:43:31.492670124Z \n": {"unknown gate: Bogus"},
		"unable to retrieve container logs for containerd://1a8699":                             nil,
		`failed to try resolving symlinks in path "/var/log/pods/x/0.log": no such file`:        nil,
	} {
		if got := containerLines(log); !slices.Equal(got, want) {
			t.Errorf("got %q from %q", got, log)
		}
	}
}
