package versions

import (
	"context"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/machine/manifest"
	"slipway/app/objects/addon"
)

// Versions are what a cluster runs.
type Versions struct {
	// Configured is the version in the stored config.
	Configured release.Release
	// Pods holds each static pod's image tag by the name of its node, and Kubelets each kubelet's version.
	Pods        map[release.Component]map[string]string
	Kubelets    map[string]string
	KubeletsErr error
	// Proxy and DNS are the add-ons' tags, and empty for one that is not installed.
	Proxy, DNS string
}

// Survey asks the cluster. For this node it believes the manifests, which mirror pods follow late.
func Survey(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node, configured release.Release) (Versions, error) {
	v := Versions{Configured: configured, Pods: map[release.Component]map[string]string{}, Kubelets: map[string]string{}}
	for _, component := range manifest.All {
		tags, err := podTags(ctx, h, client, component)
		if err != nil {
			return v, err
		}
		if pod, err := manifest.Read(h, component); err == nil {
			tags[node.Registration.Name] = manifest.Tag(pod)
		}
		v.Pods[component] = tags
	}
	if client == nil {
		return v, nil
	}
	v.KubeletsErr = client.EachNode(ctx, h, func(node *corev1.Node) { v.Kubelets[node.Name] = node.Status.NodeInfo.KubeletVersion })
	proxy := &appsv1.DaemonSet{ObjectMeta: cluster.System(cluster.ProxyName)}
	if found, err := client.Get(ctx, h, proxy); err != nil {
		return v, err
	} else if found {
		v.Proxy = api.ImageTag(proxy.Spec.Template.Spec.Containers[0].Image)
	}
	dns, err := addon.FindDNS(ctx, h, client)
	v.DNS = dns.Tag
	return v, err
}

// podTags returns the image tag of a component's mirror pod on each node.
func podTags(ctx context.Context, h *host.Host, client *cluster.Client, component release.Component) (map[string]string, error) {
	tags := map[string]string{}
	pods, err := client.StaticPods(ctx, h, component)
	for _, pod := range pods {
		pod.Name = string(component)
		tags[pod.Spec.NodeName] = manifest.Tag(&pod)
	}
	return tags, err
}

// Behind names the other nodes whose API server is not yet at node's version.
func Behind(ctx context.Context, h *host.Host, client *cluster.Client, node *api.Node) ([]string, error) {
	tags, err := podTags(ctx, h, client, release.APIServer)
	maps.DeleteFunc(tags, func(name, tag string) bool {
		return name == node.Registration.Name || tag == api.ImageTag(node.Image(release.APIServer))
	})
	return slices.Sorted(maps.Keys(tags)), err
}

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
