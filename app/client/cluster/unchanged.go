package cluster

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// outdated is false for a config that was never read.
func (c *Client) outdated(name, liveText string) bool {
	text, seen := c.seen.Load(name)
	return seen && text != liveText
}

// CheckConfigUnchanged fails if somebody has changed the stored config since this client read it.
func (c *Client) CheckConfigUnchanged(ctx context.Context, h *host.Host) error {
	for name, key := range map[string]string{ConfigName: configKey, KubeletName: kubeletKey} {
		text, found, err := c.configText(ctx, h, name, key)
		if err != nil {
			return err
		}
		if found && c.outdated(name, text) {
			return changedMeanwhile(name)
		}
	}
	return nil
}

// replaceConfig is Ensure for a ConfigMap whose content was derived from what it held before.
func (c *Client) replaceConfig(ctx context.Context, h *host.Host, configMap *corev1.ConfigMap, key string) error {
	wanted := generic(configMap)
	live, err := c.get(ctx, h, wanted)
	if err != nil {
		return err
	}
	if live == nil {
		return c.create(ctx, h, wanted)
	}
	liveText, _, _ := unstructured.NestedString(live.Object, "data", key)
	if liveText != configMap.Data[key] && c.outdated(configMap.Name, liveText) {
		return changedMeanwhile(configMap.Name)
	}
	wanted.SetResourceVersion(live.GetResourceVersion())
	if err = c.update(ctx, h, wanted, live); apierrors.IsConflict(err) {
		return changedMeanwhile(configMap.Name)
	}
	if err == nil && !h.DryRun() {
		c.seen.Store(configMap.Name, configMap.Data[key])
	}
	return err
}

func changedMeanwhile(name string) error {
	return report.WithFix(fmt.Errorf("ConfigMap kube-system/%s has been changed since this command read it, and stays as it is", name),
		"run the command again, so that it starts from the present config")
}
