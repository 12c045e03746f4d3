package addon

import (
	"bytes"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"slipway/app/client/cluster"
)

// ownManagers are the writers whose fields are not edits. The API server notes each field's writer.
var ownManagers = []string{"slipway", "kubeadm", "kube-controller-manager"}

// Edited reports whether anybody else has set a field of a live object.
func Edited(live cluster.Object) bool { return slices.ContainsFunc(live.GetManagedFields(), isEdit) }

func isEdit(entry metav1.ManagedFieldsEntry) bool {
	return entry.Subresource == "" && entry.FieldsV1 != nil && !slices.Contains(ownManagers, entry.Manager)
}

// KeepEdits returns wanted with the fields that others have set on live. The image of the add-on's own container
// is not kept, nor a field that a patch sets, which is one in which wanted differs from unpatched.
func KeepEdits(wanted, unpatched, live cluster.Object) (cluster.Object, error) {
	edits := fieldpath.NewSet()
	for _, entry := range live.GetManagedFields() {
		if isEdit(entry) {
			fields := fieldpath.NewSet()
			if err := fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())); err != nil {
				return nil, err
			}
			edits = edits.Union(fields)
		}
	}
	converter := applyconfigurations.NewTypeConverter(scheme.Scheme)
	next, nextErr := converter.ObjectToTyped(cluster.Generic(wanted))
	plain, plainErr := converter.ObjectToTyped(cluster.Generic(unpatched))
	now, nowErr := converter.ObjectToTyped(cluster.Generic(live), typed.AllowDuplicates)
	if err := errors.Join(nextErr, plainErr, nowErr); err != nil {
		return nil, err
	}
	patched, err := plain.Compare(next)
	if err != nil {
		return nil, err
	}
	image := fieldpath.MakePathOrDie("spec", "template", "spec", "containers", fieldpath.KeyByFields("name", wanted.GetName()), "image")
	edits = edits.Leaves().Difference(patched.Modified.Union(patched.Added).Union(patched.Removed).Union(fieldpath.NewSet(image)))
	if edits.Empty() {
		return wanted, nil
	}
	if next, err = next.Merge(now.ExtractItems(edits, typed.WithAppendKeyFields())); err != nil {
		return nil, err
	}
	merged, err := converter.TypedToObject(next)
	if err != nil {
		return nil, err
	}
	result := wanted.DeepCopyObject().(cluster.Object)
	return result, runtime.DefaultUnstructuredConverter.FromUnstructured(merged.(*unstructured.Unstructured).Object, result)
}
