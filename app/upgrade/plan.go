package upgrade

import (
	"maps"
	"slices"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/manifest"
)

// Available is one possible upgrade, in the form of kubeadm's output.
type Available struct {
	Description string `json:"description"`
	Components  []Step `json:"components"`
	// Target is for the text form.
	Target release.Release `json:"-"`
}

// Step is what happens to one component on one node.
type Step struct {
	Name    string `json:"name"`
	Current string `json:"currentVersion"`
	New     string `json:"newVersion"`
	Node    string `json:"nodeName,omitempty"`
}

// Plan lists the steps from what is running to target's version. etcdTag is "" for an etcd that stays as it is.
func Plan(running Versions, target *api.Node, description, etcdTag string) Available {
	plan := Available{Description: description, Target: target.Release}
	add := func(component release.Component, byNode map[string]string, next string) {
		for _, node := range slices.Sorted(maps.Keys(byNode)) {
			plan.Components = append(plan.Components, Step{Name: string(component), Current: byNode[node], New: next, Node: node})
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
