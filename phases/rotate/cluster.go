package rotate

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/converge/rollout"
	"slipway/app/converge/staged"
	"slipway/app/machine/pki"
	"slipway/app/objects/stages"
)

// rootCAs is the ConfigMap in each namespace from which pods get the CA.
const rootCAs = "kube-root-ca.crt"

// Close publishes what all nodes now have.
func (*Rotate) Close(ctx context.Context, h *host.Host, r *staged.Run) error {
	ca, hasCA := anchorOf(r.Job, pki.ClusterCA)
	if hasCA {
		err := r.Client.EditInfo(ctx, h, func(info *clientapi.Cluster) (err error) {
			info.CertificateAuthorityData, err = arranged(r.Job, ca, info.CertificateAuthorityData)
			return err
		})
		if err != nil {
			return err
		}
	}
	switch r.Job.Stage().Name {
	case trust:
		if hasCA {
			return awaitPublished(ctx, h, r, ca)
		}
	case sign:
		// The API gives a pod's age in whole seconds.
		r.Job.Renewed = time.Now().UTC().Truncate(time.Second)
	case kubelets:
		return restartAddons(ctx, h, r)
	case drop:
		return forgetOld(ctx, h, r)
	}
	return nil
}

func awaitPublished(ctx context.Context, h *host.Host, r *staged.Run, ca stages.Anchor) error {
	return h.Await(ctx, "every namespace to have the new CA", r.Timeout(), func(ctx context.Context) error {
		var lacking []string
		err := cluster.Each(ctx, h, r.Client, "the ConfigMaps "+rootCAs, r.Client.Core.ConfigMaps("").List, metav1.ListOptions{FieldSelector: "metadata.name=" + rootCAs},
			func(published *corev1.ConfigMap) {
				if !holdsNew(ca, []byte(published.Data[corev1.ServiceAccountRootCAKey])) {
					lacking = append(lacking, published.Namespace)
				}
			})
		if err == nil && lacking != nil {
			err = report.WithFix(fmt.Errorf("%s lacks it in %s", rootCAs, report.List(lacking)), "the controller manager copies its --root-ca-file there; if that is a file of your own, add the new CA from ca.crt")
		}
		return err
	})
}

func restartAddons(ctx context.Context, h *host.Host, r *staged.Run) error {
	members, err := stages.Members(ctx, h, r.Client)
	if err != nil {
		return err
	}
	_, leftOut := r.Job.Behind(members)
	isOld := func(pod *corev1.Pod) bool {
		return isOldPod(r.Job, pod) && !slices.Contains(leftOut, pod.Spec.NodeName)
	}
	for _, addon := range []rollout.Pods{rollout.KubeProxy, rollout.Flannel, rollout.CoreDNS} {
		if err := addon.Recreate(ctx, h, r.Client, "", isOld, r.Timeout()); err != nil {
			return err
		}
	}
	r.Advise(h, "The new keys sign, and the old ones are still trusted. Restart each pod that has a service account token, as most do, and give users new kubeconfigs")
	return nil
}

// forgetOld edits the ConfigMap from which servers such as metrics-server learn whom to trust. The API servers only ever add to it.
func forgetOld(ctx context.Context, h *host.Host, r *staged.Run) error {
	err := r.Client.EditConfigMap(ctx, h, metav1.NamespaceSystem, "extension-apiserver-authentication", func(data map[string]string) error {
		for _, key := range []string{"client-ca-file", "requestheader-client-ca-file"} {
			if trusted, err := pki.ParseTrust([]byte(data[key])); err == nil {
				data[key] = string(trusted.Without(lo.Map(r.Job.Anchors, func(anchor stages.Anchor, _ int) string { return anchor.Old })...).Bytes())
			}
		}
		return nil
	})
	if ca, hasCA := anchorOf(r.Job, pki.ClusterCA); hasCA && err == nil {
		next, _ := pki.ParseTrust([]byte(ca.New))
		r.Advise(h, "The old CA is no longer trusted. Copy /etc/kubernetes/admin.conf again, and join with --discovery-token-ca-cert-hash "+next.Pins()[0])
	}
	return err
}
