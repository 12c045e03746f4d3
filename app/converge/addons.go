package converge

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/patch"
	"slipway/app/node"
	"slipway/app/objects/addon"
	"slipway/app/objects/versions"
)

// AddonMode says what happens to an add-on that is absent, and to kube-proxy's settings.
type AddonMode int

// The modes.
const (
	// Update never installs an add-on that somebody has removed. kube-proxy keeps its settings, unless the description has some.
	Update AddonMode = iota
	// Install is Update that also installs.
	Install
	// Overwrite is Install that always takes the description's settings.
	Overwrite
)

// Addon is the one way to an add-on's objects as they should be. It returns none for one that is disabled or stays away.
type Addon func(context.Context, *host.Host, *cluster.Client, node.Description, AddonMode) ([]cluster.Object, error)

// Ensure brings the add-on's objects into the cluster.
func (a Addon) Ensure(ctx context.Context, h *host.Host, client *cluster.Client, d node.Description, mode AddonMode) error {
	objects, err := a(ctx, h, client, d, mode)
	if err != nil {
		return err
	}
	return client.Ensure(ctx, h, objects...)
}

// HoldsBack reports whether an add-on must stay as it is, since it may not be newer than any API server.
func (c *Change) HoldsBack(ctx context.Context, h *host.Host, name string) (bool, error) {
	behind, err := versions.Behind(ctx, h, c.Client, c.Node)
	if len(behind) > 0 {
		h.Log.Infof("%s stays as it is until `slipway upgrade node` has run on %s", name, strings.Join(behind, ", "))
	}
	return len(behind) > 0, err
}

// CoreDNS keeps its number of replicas, and has its Corefile migrated.
var CoreDNS Addon = func(ctx context.Context, h *host.Host, client *cluster.Client, d node.Description, mode AddonMode) ([]cluster.Object, error) {
	if d.Node.Cluster.DNS.Disabled {
		return nil, nil
	}
	live, err := addon.FindDNS(ctx, h, client)
	if err != nil || mode == Update && !live.Installed() {
		return nil, err
	}
	return withEdits(ctx, h, client, d, mode, func(h *host.Host, patches *patch.Set) ([]cluster.Object, error) {
		return addon.DNSObjects(h, d.Node, patches, live)
	})
}

// withEdits renders an add-on, and keeps what people and other tools have set on its objects. ConfigMaps have rules of their own.
func withEdits(ctx context.Context, h *host.Host, client *cluster.Client, d node.Description, mode AddonMode,
	render func(*host.Host, *patch.Set) ([]cluster.Object, error)) ([]cluster.Object, error) {
	objects, err := render(h, d.Patches)
	if err != nil || mode == Overwrite {
		return objects, err
	}
	unpatched, err := render(h.Silently(), new(patch.Set))
	if err != nil {
		return nil, err
	}
	for i, object := range objects {
		if _, isConfig := object.(*corev1.ConfigMap); isConfig {
			continue
		}
		live, err := client.Live(ctx, h, object)
		if live != nil && addon.Edited(live) {
			objects[i], err = addon.KeepEdits(object, unpatched[i], live)
		}
		if err != nil {
			return nil, report.Wrap(err, "cannot keep the edits of %s", object.GetName())
		}
	}
	return objects, nil
}

// KubeProxy has its pods replaced when an update changes its settings.
var KubeProxy Addon = func(ctx context.Context, h *host.Host, client *cluster.Client, d node.Description, mode AddonMode) ([]cluster.Object, error) {
	if d.Node.Cluster.Proxy.Disabled {
		return nil, nil
	}
	live := &corev1.ConfigMap{ObjectMeta: cluster.System(cluster.ProxyName)}
	hasConfig, configErr := client.Get(ctx, h, live)
	hasPods, podsErr := client.Get(ctx, h, &appsv1.DaemonSet{ObjectMeta: cluster.System(cluster.ProxyName)})
	if err := cmp.Or(configErr, podsErr); err != nil || mode == Update && (!hasConfig || !hasPods) {
		return nil, err
	}
	objects, err := withEdits(ctx, h, client, d, mode, func(h *host.Host, patches *patch.Set) ([]cluster.Object, error) {
		return addon.ProxyObjects(h, d.Node, patches, d.ProxyEnv)
	})
	if err != nil {
		return nil, err
	}
	wanted := addon.ProxyConfigMap(d.Node)
	if hasConfig && mode != Overwrite {
		if d.Node.Proxy == nil || kubelet.SameConfig([]byte(live.Data[cluster.ProxyKey]), []byte(wanted.Data[cluster.ProxyKey])) {
			return objects, nil
		}
		wanted.Data = lo.Assign(live.Data, map[string]string{cluster.ProxyKey: wanted.Data[cluster.ProxyKey]})
		ReplacePods(objects...)
	}
	return append([]cluster.Object{wanted}, objects...), nil
}

// ReplacePods makes the pods of the workloads among objects start again, with the annotation that kubectl uses for that.
func ReplacePods(objects ...cluster.Object) {
	for _, object := range objects {
		if template := rollout.Template(object); template != nil {
			metav1.SetMetaDataAnnotation(&template.ObjectMeta, "kubectl.kubernetes.io/restartedAt", time.Now().UTC().Format(time.RFC3339Nano))
		}
	}
}
