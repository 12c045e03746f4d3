package token

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"

	"slipway/api"
	"slipway/app/cluster"
	"slipway/app/host"
)

// SignInfo adds the signature that the controller manager would add to cluster-info once it has
// started, so that a node can begin to join in the meantime.
func SignInfo(ctx context.Context, h *host.Host, client *cluster.Client, token api.BootstrapToken) error {
	if !slices.Contains(token.Usages, "signing") {
		return nil
	}
	info := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: bootstrapapi.ConfigMapClusterInfo, Namespace: metav1.NamespacePublic}}
	if _, err := client.Get(ctx, h, info); err != nil {
		return err
	}
	key := bootstrapapi.JWSSignatureKeyPrefix + token.Token.ID()
	signature, err := jws.ComputeDetachedSignature(info.Data[bootstrapapi.KubeConfigKey], token.Token.ID(), token.Token.Secret())
	if err != nil || info.Data[key] == signature {
		return err
	}
	return h.Apply(ctx, host.Change{Verb: host.Add, Target: "the token's signature to cluster-info"}, func() error {
		return client.Call(ctx, h, "ConfigMap kube-public/"+info.Name, func(ctx context.Context) error {
			patch := fmt.Appendf(nil, `{"data":{%q:%q}}`, key, signature)
			_, err := client.Core.ConfigMaps(info.Namespace).Patch(ctx, info.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	})
}
