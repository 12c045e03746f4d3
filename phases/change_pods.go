package phases

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/etcd"
	"slipway/app/host"
	"slipway/app/manifest"
	"slipway/app/patch"
	"slipway/app/report"
)

// anchored holds the flags that tie a running component to its data, its addresses or its peers.
var anchored = map[release.Component][]string{
	release.Etcd:              {"name", "initial-advertise-peer-urls"},
	release.APIServer:         {"advertise-address", "secure-port", "service-cluster-ip-range"},
	release.ControllerManager: {"cluster-cidr"},
}

const (
	encryptionFlag    = "encryption-provider-config"
	defaultEtcdPrefix = "/registry"
)

// replacement is a component's pod as it is, which is nil if it has none, and as it should be.
type replacement struct {
	component release.Component
	now, next *corev1.Pod
	// stacked means that the node runs an etcd member.
	stacked bool
}

// replacements renders the pods of a node that is running.
func replacements(ctx context.Context, h *host.Host, node *api.Node, patches *patch.Set, wanted []release.Component) ([]replacement, error) {
	facts := manifest.Gather(h, node)
	facts.ProxyEnv = proxyEnv(h)
	var list []replacement
	for _, component := range wanted {
		// A manifest that does not parse is replaced like one that is absent.
		now, _ := manifest.Read(h, component)
		next, err := staticPod(ctx, h, node, patches, component, facts)
		if err != nil {
			return nil, err
		}
		if component == release.Etcd && now != nil {
			if err := checkEtcdStep(now, next); err != nil {
				return nil, err
			}
		}
		list = append(list, replacement{component, now, next, node.Cluster.Etcd.Local != nil})
	}
	return list, nil
}

// newerEtcd reports whether a's image is a later etcd than b's. A tag that names no version may be.
func newerEtcd(a, b *corev1.Pod) bool {
	versionA, errA := release.ParseEtcd(manifest.Tag(a))
	versionB, errB := release.ParseEtcd(manifest.Tag(b))
	if errA != nil || errB != nil {
		return manifest.Container(a).Image != manifest.Container(b).Image
	}
	return versionB.LessThan(versionA.Version)
}

func checkEtcdStep(now, next *corev1.Pod) error {
	from, fromErr := release.ParseEtcd(manifest.Tag(now))
	to, toErr := release.ParseEtcd(manifest.Tag(next))
	switch {
	case fromErr != nil || toErr != nil:
		return nil //nolint:nilerr // A custom tag says nothing about its version.
	case to.LessThan(from.Version):
		return report.WithFix(fmt.Errorf("a patch would take etcd back from %s to %s", from, to), "remove the image from the patch")
	case to.Minor() > from.Minor()+1:
		return report.WithFix(fmt.Errorf("etcd cannot go from %s to %s in one step", from, to), "set etcd.local.imageTag to a 3.%d first", from.Minor()+1)
	}
	return nil
}

// checkEtcdFlags finds, also among those that patches add, the flags with which the new etcd would exit.
func (r replacement) checkEtcdFlags() error {
	version, err := release.ParseEtcd(manifest.Tag(r.next))
	if r.component != release.Etcd || err != nil {
		return nil //nolint:nilerr // A custom tag says nothing about its version.
	}
	const places = "etcd.local.extraArgs or the patch that sets it"
	args := manifest.Args(r.next)
	for _, arg := range args {
		if version.Refuses(arg.Name) {
			return report.WithFix(fmt.Errorf("etcd %s has no --%s, and would exit", version, arg.Name), "remove the flag from "+places)
		}
		if successor, clashes := version.Clash(arg.Name, args.Lookup); clashes {
			return report.WithFix(fmt.Errorf("etcd %s would exit, since --%s is also set by --%s", version, arg.Name, successor),
				"make the setting with --%s instead, in "+places, successor)
		}
	}
	return nil
}

// hazards lists what the new pod would change that a running cluster cannot follow.
func (r replacement) hazards() []string {
	if r.now == nil {
		return nil
	}
	var found []string
	now, next := manifest.Args(r.now), manifest.Args(r.next)
	for _, flag := range anchored[r.component] {
		if now.Has(flag) && now.Get(flag) != next.Get(flag) {
			found = append(found, fmt.Sprintf("%s's --%s would change from %q to %q, and the cluster's nodes and data depend on it", r.component, flag, now.Get(flag), next.Get(flag)))
		}
	}
	return append(found, r.losses()...)
}

// losses are the hazards that would cut the cluster off from its data, while every component looks healthy.
func (r replacement) losses() (found []string) {
	if r.now == nil {
		return nil
	}
	now, next := manifest.Args(r.now), manifest.Args(r.next)
	if now.Has(encryptionFlag) && !next.Has(encryptionFlag) {
		found = append(found, fmt.Sprintf("%s would lose --%s, and could no longer read the Secrets that are stored encrypted", r.component, encryptionFlag))
	}
	if from, to := cmp.Or(now.Get("etcd-prefix"), defaultEtcdPrefix), cmp.Or(next.Get("etcd-prefix"), defaultEtcdPrefix); from != to {
		found = append(found, fmt.Sprintf("%s's --etcd-prefix would change from %s to %s, where it would find no data", r.component, from, to))
	}
	if from, to := now.Get("etcd-servers"), next.Get("etcd-servers"); r.stacked && namesThisNode(now) && !namesThisNode(next) {
		found = append(found, fmt.Sprintf("%s's --etcd-servers would change from %s to %s, away from this node's member and its data", r.component, from, to))
	}
	if from, to := manifest.EtcdDataDir(r.now), manifest.EtcdDataDir(r.next); r.component == release.Etcd && from != to {
		found = append(found, fmt.Sprintf("etcd's data directory would change from %s to %s, where it would find no data", from, to))
	}
	if from, to := etcd.StoreOf(r.now).LogDir(), etcd.StoreOf(r.next).LogDir(); r.component == release.Etcd && len(found) == 0 && from != to {
		found = append(found, fmt.Sprintf("etcd's --wal-dir would change from %s to %s, where it would find no log", from, to))
	}
	return found
}

// namesThisNode reports whether an API server with these flags calls an etcd on its own machine.
func namesThisNode(args api.Args) bool {
	return slices.ContainsFunc(strings.Split(args.Get("etcd-servers"), ","), func(server string) bool {
		parsed, err := url.Parse(server)
		return err == nil && slices.Contains([]string{"localhost", "127.0.0.1", "::1", args.Get("advertise-address")}, parsed.Hostname())
	})
}

func manifestFiles(h *host.Host, list []replacement) ([]host.File, error) {
	files := make([]host.File, len(list))
	for i, r := range list {
		err := r.checkEtcdFlags()
		if err != nil {
			return nil, err
		}
		if files[i], err = manifest.File(h, r.component, r.next); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// podDiff compares two pods by meaning. Either may be nil.
func podDiff(component release.Component, before, after *corev1.Pod, context int) string {
	render := func(pod *corev1.Pod) string {
		if pod == nil {
			return ""
		}
		// A pod can always be marshalled.
		text, _ := yaml.Marshal(manifest.Canonical(pod))
		return string(text)
	}
	return report.Diff(manifest.Path(component), render(before), render(after), context)
}
