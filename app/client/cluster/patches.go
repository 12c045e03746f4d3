package cluster

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"slipway/app/base/host"
	"slipway/app/machine/patch"
)

// patchesAnnotation is on the ConfigMap of the cluster's config, which a node that joins may read. Its name has the format's version.
const patchesAnnotation = "slipway/patches.v1"

// Patches returns those that a control-plane node was last given. A cluster with no note of them, or a damaged one, has none.
func (c *Client) Patches(ctx context.Context, h *host.Host) (summary patch.Summary, err error) {
	config := &corev1.ConfigMap{ObjectMeta: System(ConfigName)}
	_, err = c.Get(ctx, h, config)
	_ = json.Unmarshal([]byte(config.Annotations[patchesAnnotation]), &summary)
	return summary, err
}

// NotePatches is the writer of Patches. It does nothing in a cluster that has no stored config.
func (c *Client) NotePatches(ctx context.Context, h *host.Host, summary patch.Summary) error {
	config, note := &corev1.ConfigMap{ObjectMeta: System(ConfigName)}, ""
	if len(summary.Sums) > 0 {
		// Text can always be marshalled.
		data, _ := json.Marshal(summary)
		note = string(data)
	}
	if found, err := c.Get(ctx, h, config); !found || config.Annotations[patchesAnnotation] == note {
		return err
	}
	value := []byte("null")
	if note != "" {
		value, _ = json.Marshal(note)
	}
	change := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, patchesAnnotation, value)
	return h.Apply(ctx, host.Change{Verb: host.Update, Target: "the cluster's list of patches"}, func() error {
		return c.Call(ctx, h, "ConfigMap kube-system/"+ConfigName, func(ctx context.Context) error {
			_, err := c.Core.ConfigMaps(metav1.NamespaceSystem).Patch(ctx, ConfigName, types.MergePatchType, change, metav1.PatchOptions{})
			return err
		})
	})
}
