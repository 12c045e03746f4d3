package versions

import (
	"maps"
	"slices"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/machine/manifest"
)

// Plan lists the steps from what is running to target's version. etcdTag is "" for an etcd that stays as it is.
func Plan(running Versions, target *api.Node, description, etcdTag string) output.AvailableUpgrade {
	plan := output.AvailableUpgrade{Description: description, Target: target.Release}
	add := func(component release.Component, byNode map[string]string, next string) {
		for _, node := range slices.Sorted(maps.Keys(byNode)) {
			plan.Components = append(plan.Components, output.UpgradeStep{Name: string(component), Current: byNode[node], New: next, Node: node})
		}
	}
	toTarget := target.Release.String()
	add(release.Kubelet, running.Kubelets, toTarget)
	for _, component := range manifest.Kubernetes {
		add(component, running.Pods[component], toTarget)
	}
	if running.Proxy != "" && !target.Cluster.Proxy.Disabled {
		add(release.Proxy, map[string]string{"": running.Proxy}, toTarget)
	}
	if running.DNS != "" && !target.Cluster.DNS.Disabled {
		add("CoreDNS", map[string]string{"": running.DNS}, api.ImageTag(target.CoreDNSImage()))
	}
	if etcdTag != "" {
		add(release.Etcd, running.Pods[release.Etcd], etcdTag)
	}
	return plan
}
