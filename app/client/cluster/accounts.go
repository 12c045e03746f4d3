package cluster

import (
	"context"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"slipway/app/base/host"
)

// controllerAccounts are those that the controller manager of every version makes with its default controllers.
var controllerAccounts = []string{
	"attachdetach-controller", "bootstrap-signer", "certificate-controller", "clusterrole-aggregation-controller",
	"cronjob-controller", "daemon-set-controller", "deployment-controller", "disruption-controller",
	"endpoint-controller", "endpointslice-controller", "endpointslicemirroring-controller", "ephemeral-volume-controller",
	"expand-controller", "generic-garbage-collector", "horizontal-pod-autoscaler", "job-controller",
	"legacy-service-account-token-cleaner", "namespace-controller", "node-controller", "persistent-volume-binder",
	"pod-garbage-collector", "pv-protection-controller", "pvc-protection-controller", "replicaset-controller",
	"replication-controller", "resourcequota-controller", "root-ca-cert-publisher", "service-account-controller",
	"statefulset-controller", "token-cleaner", "ttl-after-finished-controller", "ttl-controller",
	"validatingadmissionpolicy-status-controller",
}

// CreateControllerAccounts makes the missing ServiceAccounts of the built-in controllers. It does not retry.
func (c *Client) CreateControllerAccounts(ctx context.Context, h *host.Host) error {
	missing := controllerAccounts
	if c != nil {
		live, err := c.Core.ServiceAccounts(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, account := range live.Items {
			missing = lo.Without(missing, account.Name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return h.Apply(ctx, host.Change{Verb: host.Create, Target: "the ServiceAccounts of the built-in controllers"}, func() error {
		var creating errgroup.Group
		for _, name := range missing {
			creating.Go(func() error {
				_, err := c.Core.ServiceAccounts(metav1.NamespaceSystem).Create(ctx, &corev1.ServiceAccount{ObjectMeta: System(name)}, metav1.CreateOptions{})
				return utilerrors.FilterOut(err, apierrors.IsAlreadyExists)
			})
		}
		return creating.Wait()
	})
}
