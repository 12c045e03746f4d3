package marks

import (
	"fmt"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
)

func TestOnlyWhatTheFileGaveIsTakenAway(t *testing.T) {
	taint := func(key, value string) corev1.Taint {
		return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule}
	}
	node := &corev1.Node{Spec: corev1.NodeSpec{Taints: []corev1.Taint{taint("theirs", ""), taint(api.ControlPlaneRole, "")}}}
	node.Labels = map[string]string{"theirs": "1"}
	const role = " " + api.ControlPlaneRole + "="
	for _, test := range []struct {
		marks Marks
		want  string
	}{
		{Marks{}, "map[theirs:1] [theirs=" + role + "] "},
		{Marks{Labels: map[string]string{"a": "1", "b": "1"}, KubeletFlags: []string{"v", "v"}}, `map[a:1 b:1 theirs:1] [theirs=` + role + `] {"labels":["a","b"],"kubeletFlags":["v"]}`},
		{Marks{Labels: map[string]string{"a": "2"}, Taints: []corev1.Taint{taint("gpu", "1")}, TaintsGiven: true}, `map[a:2 theirs:1] [theirs= gpu=1] {"labels":["a"],"taints":["gpu:NoSchedule"]}`},
		{Marks{Taints: []corev1.Taint{taint("gpu", "2")}, TaintsGiven: true}, `map[theirs:1] [theirs= gpu=2] {"taints":["gpu:NoSchedule"]}`},
		{Marks{}, "map[theirs:1] [theirs=] "},
	} {
		test.marks.Set(node)
		taints := lo.Map(node.Spec.Taints, func(taint corev1.Taint, _ int) string { return taint.Key + "=" + taint.Value })
		if got := fmt.Sprintf("%v %v %s", node.Labels, taints, node.Annotations[Annotation]); got != test.want {
			t.Errorf("got %s, want %s", got, test.want)
		}
	}
}
