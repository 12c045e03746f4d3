package cluster

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"slipway/app/base/host"
)

// NetworkPolicies lists those of all namespaces, as NAMESPACE/NAME.
func (c *Client) NetworkPolicies(ctx context.Context, h *host.Host) (names []string, err error) {
	policies := c.dynamic.Resource(networkingv1.SchemeGroupVersion.WithResource("networkpolicies"))
	err = Each(ctx, h, c, "the list of NetworkPolicies", policies.List, metav1.ListOptions{}, func(policy *unstructured.Unstructured) {
		names = append(names, policy.GetNamespace()+"/"+policy.GetName())
	})
	return names, err
}
