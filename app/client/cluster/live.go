package cluster

import (
	"context"
	"fmt"

	"k8s.io/client-go/kubernetes/scheme"

	"slipway/app/base/host"
)

// Live returns the cluster's own copy of an object, of the same type, or nil if it has none.
func (c *Client) Live(ctx context.Context, h *host.Host, object Object) (Object, error) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return nil, err
	}
	blank, err := scheme.Scheme.New(kinds[0])
	if err != nil {
		return nil, err
	}
	live := blank.(Object)
	live.SetName(object.GetName())
	live.SetNamespace(object.GetNamespace())
	if found, err := c.Get(ctx, h, live); !found || err != nil {
		return nil, err
	}
	return live, nil
}

// Decode reads back what YAML has rendered.
func Decode(text string) (Object, error) {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(text), nil, nil)
	if err != nil {
		return nil, err
	}
	object, hasMetadata := decoded.(Object)
	if !hasMetadata {
		return nil, fmt.Errorf("a %T is not an object", decoded)
	}
	return object, nil
}
