package addon

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/coredns/corefile-migration/migration"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/machine/patch"
)

const corefileBackupKey = "Corefile-backup"

// LiveDNS is the CoreDNS that a cluster runs. It is zero if there is none.
type LiveDNS struct {
	// Tag is the tag of its image.
	Tag      string
	replicas *int32
	config   map[string]string
}

// FindDNS looks CoreDNS up.
func FindDNS(ctx context.Context, h *host.Host, client *cluster.Client) (LiveDNS, error) {
	deployment, configMap := &appsv1.Deployment{ObjectMeta: cluster.System(dnsName)}, &corev1.ConfigMap{ObjectMeta: cluster.System(dnsName)}
	if _, err := client.Get(ctx, h, configMap); err != nil {
		return LiveDNS{}, err
	}
	live := LiveDNS{config: configMap.Data}
	found, err := client.Get(ctx, h, deployment)
	if found {
		containers := deployment.Spec.Template.Spec.Containers
		index := max(slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == dnsName }), 0)
		live.Tag, live.replicas = api.ImageTag(containers[index].Image), deployment.Spec.Replicas
	}
	return live, err
}

// Installed reports whether the cluster has both the Deployment and its Corefile.
func (l LiveDNS) Installed() bool { return l.replicas != nil && l.config[corefileKey] != "" }

// DNSObjects returns CoreDNS as it should be, given what is live: the number of replicas stays,
// and a Corefile that somebody edited is migrated rather than replaced.
func DNSObjects(h *host.Host, node *api.Node, patches *patch.Set, live LiveDNS) ([]cluster.Object, error) {
	deployment, err := patches.CoreDNS(h.Log, dnsDeployment(node, cmp.Or(live.replicas, new(int32(2)))))
	if err != nil {
		return nil, err
	}
	configMap := &corev1.ConfigMap{ObjectMeta: cluster.System(dnsName), Data: lo.Assign(live.config)}
	old := live.config[corefileKey]
	if configMap.Data[corefileKey], err = live.Corefile(node); err != nil {
		h.Log.Warnf("keeping the Corefile as it is: %v", err)
	}
	if old != "" && configMap.Data[corefileKey] != old && !isDefault(node, old) {
		configMap.Data[corefileBackupKey] = old
	}
	return slices.Concat([]cluster.Object{configMap}, dnsAccess(), []cluster.Object{dnsService(node), deployment}), nil
}

// Corefile returns the Corefile for node's version of CoreDNS. With an error it returns the live one.
func (l LiveDNS) Corefile(node *api.Node) (string, error) {
	old := l.config[corefileKey]
	if old == "" || isDefault(node, old) {
		return corefile(node), nil
	}
	from, to, needed := l.migration(node)
	if !needed {
		return old, nil
	}
	// Migrating drops comments, so it is done only when something must change.
	if notices, err := migration.Deprecated(from, to, old); err != nil || len(notices) == 0 {
		return old, report.Wrap(err, "cannot migrate from CoreDNS %s to %s", from, to)
	}
	migrated, err := migration.Migrate(from, to, old, false)
	return cmp.Or(migrated, old), report.Wrap(err, "cannot migrate from CoreDNS %s to %s", from, to)
}

// UnknownPlugins lists what the migration does not understand in the Corefile, and leaves as it is.
func (l LiveDNS) UnknownPlugins(node *api.Node) []string {
	from, to, needed := l.migration(node)
	if !needed {
		return nil
	}
	// Corefile reports the errors.
	migrated, _ := l.Corefile(node)
	notices, _ := migration.Unsupported(from, to, migrated)
	var plugins []string
	for _, notice := range notices {
		// There is a notice for each version on the way.
		if notice.Version == to {
			plugins = append(plugins, strings.TrimSpace(notice.Plugin+" "+notice.Option))
		}
	}
	slices.Sort(plugins)
	return slices.Compact(plugins)
}

func (l LiveDNS) migration(node *api.Node) (from, to string, needed bool) {
	current, errCurrent := version.ParseGeneric(l.Tag)
	target, errTarget := version.ParseGeneric(api.ImageTag(node.CoreDNSImage()))
	if errCurrent != nil || errTarget != nil || !current.LessThan(target) {
		return "", "", false
	}
	return current.String(), target.String(), true
}

// isDefault reports whether text is the Corefile of some version, unedited.
func isDefault(node *api.Node, text string) bool {
	other := *node
	other.Release.DNSCacheSkipsCluster = !node.Release.DNSCacheSkipsCluster
	words := strings.Fields(text)
	return slices.Equal(words, strings.Fields(corefile(node))) || slices.Equal(words, strings.Fields(corefile(&other)))
}
