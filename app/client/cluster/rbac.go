package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// The two groups that most rules name.
var (
	JoiningNodes = group(api.NodeTokenGroup)
	Nodes        = group(kubeconfig.NodeGroup)
)

// Bind grants a ClusterRole.
func Bind(name, role string, subject rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
		Subjects:   []rbacv1.Subject{subject},
	}
}

// AllowGet returns a Role and a RoleBinding that let the subjects read one core object.
func AllowGet(role metav1.ObjectMeta, resource, name string, subjects ...rbacv1.Subject) []Object {
	return []Object{
		&rbacv1.Role{ObjectMeta: role, Rules: []rbacv1.PolicyRule{
			{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{resource}, ResourceNames: []string{name}},
		}},
		&rbacv1.RoleBinding{ObjectMeta: role, RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name}, Subjects: subjects},
	}
}

// NodeRules let nodes join and renew their certificates, and let the API server call their kubelets.
func NodeRules() []Object {
	const approval = "system:certificates.k8s.io:certificatesigningrequests:"
	return []Object{
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "kubeadm:get-nodes"}, Rules: []rbacv1.PolicyRule{
			{Verbs: []string{"get"}, APIGroups: []string{""}, Resources: []string{"nodes"}},
		}},
		Bind("kubeadm:get-nodes", "kubeadm:get-nodes", JoiningNodes),
		Bind("kubeadm:kubelet-bootstrap", "system:node-bootstrapper", JoiningNodes),
		Bind("kubeadm:node-autoapprove-bootstrap", approval+"nodeclient", JoiningNodes),
		Bind("kubeadm:node-autoapprove-certificate-rotation", approval+"selfnodeclient", Nodes),
		// Made for every version, since a node that joins later may have the certificate that needs it.
		Bind("kubeadm:apiserver-kubelet-client", "system:kubelet-api-admin", user(pki.KubeletClientUser)),
	}
}

// OpenAdmin returns a client for admin.conf. In a new cluster that file has no rights yet,
// so super-admin.conf grants them first.
// server, unless empty, takes the place of the one that the kubeconfigs name.
func OpenAdmin(ctx context.Context, h *host.Host, server string, timeout time.Duration) (*Client, error) {
	open := func(path string) (*Client, error) {
		client, err := Open(h, path, timeout)
		if err != nil || server == "" {
			return client, err
		}
		return client.At(server)
	}
	admin, err := open(kubeconfig.AdminPath)
	if err != nil {
		return nil, err
	}
	binding := Bind(pki.AdminGroup, "cluster-admin", group(pki.AdminGroup))
	wanted := Generic(binding)
	var answer error
	err = admin.Call(ctx, h, "the API at "+admin.Config.Host, func(ctx context.Context) error {
		_, answer = admin.resource(wanted).Get(ctx, binding.Name, metav1.GetOptions{})
		return utilerrors.FilterOut(answer, apierrors.IsForbidden, apierrors.IsNotFound)
	})
	if err != nil || answer == nil {
		return admin, err
	}
	granter := admin
	if apierrors.IsForbidden(answer) {
		if granter, err = open(kubeconfig.Path(kubeconfig.SuperAdmin)); err != nil {
			return nil, fmt.Errorf("%s has no rights in the cluster, and they cannot be granted: %w", kubeconfig.Admin, err)
		}
	}
	if h.DryRun() {
		admin = granter
	}
	return admin, granter.Ensure(ctx, h, binding)
}

func group(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name} }

func user(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name} }

// CreateControllerAccounts makes those of the built-in controllers' ServiceAccounts that are missing. It does not retry.
func (c *Client) CreateControllerAccounts(ctx context.Context, h *host.Host, names []string) error {
	missing := names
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
