package addon

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/internal/fixture"
)

func TestAnEditStaysUnlessItIsOfTheImageOrAPatchSetsTheField(t *testing.T) {
	live := dnsDeployment(fixture.Node(t, "1.33.4", "", ""), new(int32(2)))
	pod := &live.Spec.Template.Spec
	pod.PriorityClassName, pod.Containers[0].Image, pod.Containers[0].Resources.Limits[corev1.ResourceMemory] = "edited", "edited", resource.MustParse("1Gi")
	pod.ServiceAccountName = "from-an-earlier-patch"
	owned := func(manager, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{Manager: manager, FieldsV1: metav1.NewFieldsV1(`{"f:spec":{"f:template":{"f:spec":{` + fields + `}}}}`)}
	}
	live.ManagedFields = []metav1.ManagedFieldsEntry{
		owned("kubeadm", `"f:serviceAccountName":{}`),
		owned("kubectl-edit", `"f:priorityClassName":{},"f:containers":{"k:{\"name\":\"coredns\"}":{"f:image":{},"f:resources":{"f:limits":{"f:memory":{}}}}}`),
	}
	unpatched := dnsDeployment(fixture.Node(t, "1.34.3", "", ""), new(int32(2)))
	wanted := unpatched.DeepCopy()
	wanted.Spec.Template.Spec.PriorityClassName = "patched"
	got, err := KeepEdits(wanted, unpatched, live)
	fixture.Must(t, err)
	wanted.Spec.Template.Spec.Containers[0].Resources.Limits[corev1.ResourceMemory] = resource.MustParse("1Gi")
	if spec := got.(*appsv1.Deployment).Spec; spec.String() != wanted.Spec.String() {
		t.Errorf("got\n%s\nwant\n%s", &spec, &wanted.Spec)
	}
}
