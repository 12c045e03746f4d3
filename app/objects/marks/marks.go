// Package marks keeps a Node's labels and taints as a cluster file gives them, beside those that others have set.
package marks

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
)

// Annotation holds a Node's Applied, as JSON.
const Annotation = "slipway/applied.v1"

// Applied names what the file gave a node last time, so that what the file no longer has can be taken away.
type Applied struct {
	Labels       []string `json:"labels,omitempty"`
	Taints       []string `json:"taints,omitempty"`
	KubeletFlags []string `json:"kubeletFlags,omitempty"`
}

// AppliedTo reads the annotation. Without a readable one, nothing is taken away.
func AppliedTo(annotations map[string]string) (applied Applied) {
	_ = json.Unmarshal([]byte(annotations[Annotation]), &applied)
	return applied
}

// Marks is what the file gives a node.
type Marks struct {
	Labels map[string]string
	Taints []corev1.Taint
	// TaintsGiven means that the file lists them, if only as an empty list. A control-plane node then loses its usual one.
	TaintsGiven bool
	// KubeletFlags are the names of those that the node has got from the file.
	KubeletFlags []string
}

func identity(taint corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) }

// Set edits a Node.
func (m Marks) Set(node *corev1.Node) {
	earlier := AppliedTo(node.Annotations)
	now := Applied{Labels: slices.Sorted(maps.Keys(m.Labels)), KubeletFlags: slices.Compact(slices.Sorted(slices.Values(m.KubeletFlags)))}
	node.Labels = lo.Assign(lo.OmitByKeys(node.Labels, earlier.Labels), m.Labels)

	for _, taint := range m.Taints {
		now.Taints = append(now.Taints, identity(taint))
		if i := slices.IndexFunc(node.Spec.Taints, func(live corev1.Taint) bool { return live.MatchTaint(&taint) }); i >= 0 {
			node.Spec.Taints[i].Value = taint.Value
		} else {
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(live corev1.Taint) bool {
		isOurs := slices.Contains(earlier.Taints, identity(live)) || m.TaintsGiven && live.Key == api.ControlPlaneRole
		return isOurs && !slices.Contains(now.Taints, identity(live))
	})

	if slices.Sort(now.Taints); reflect.DeepEqual(now, Applied{}) {
		delete(node.Annotations, Annotation)
		return
	}
	// Lists of strings can always be marshalled.
	text, _ := json.Marshal(now)
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, Annotation, string(text))
}
