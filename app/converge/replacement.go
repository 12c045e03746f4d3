package converge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
	"slipway/app/render"
)

// Replacement is a component's pod as it is and as it should be.
type Replacement struct {
	Component release.Component
	// Now is nil if the node has no such manifest, or if Unreadable says why that cannot be read.
	Now, Next  *corev1.Pod
	Unreadable error
	// stacked means that the node runs an etcd member.
	stacked bool
	// neverServed means that Now is known to have stored nothing, so that no data depends on it.
	neverServed bool
}

// Replacements renders the pods of a node that is running.
func Replacements(ctx context.Context, h *host.Host, node *api.Node, patches *patch.Set, wanted []release.Component) ([]Replacement, error) {
	facts := manifest.Gather(h, node)
	facts.ProxyEnv = render.ProxyEnv(h)
	var list []Replacement
	for _, component := range wanted {
		next, err := render.StaticPod(ctx, h, node, patches, component, facts)
		if err != nil {
			return nil, err
		}
		list = append(list, replacing(h, node, component, next))
	}
	return list, nil
}

// replacementsIn finds the manifests among files that are about to be written.
func replacementsIn(h *host.Host, node *api.Node, files []host.File) (list []Replacement, err error) {
	for _, component := range manifest.All {
		index := slices.IndexFunc(files, func(file host.File) bool { return file.Path == manifest.Path(component) })
		if index < 0 || h.Holds(files[index]) {
			continue
		}
		next, err := manifest.Parse(files[index].Data)
		if err != nil {
			return nil, fmt.Errorf("the file that would replace %s: %w", manifest.Path(component), err)
		}
		list = append(list, replacing(h, node, component, next))
	}
	return list, nil
}

func replacing(h *host.Host, node *api.Node, component release.Component, next *corev1.Pod) Replacement {
	r := Replacement{Component: component, Next: next, stacked: node.Cluster.Etcd.Local != nil}
	if now, err := manifest.Read(h, component); err == nil {
		r.Now = now
	} else if !errors.Is(err, fs.ErrNotExist) {
		r.Unreadable = err
	}
	return r
}

// ManifestFiles returns the manifests of the new pods.
func ManifestFiles(h *host.Host, list []Replacement) (files []host.File, err error) {
	files = make([]host.File, len(list))
	for i, r := range list {
		if files[i], err = manifest.File(h, r.Component, r.Next); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// PodDiff compares two pods by meaning. Either may be nil.
func PodDiff(component release.Component, before, after *corev1.Pod, context int) string {
	text := func(pod *corev1.Pod) string {
		if pod == nil {
			return ""
		}
		// A pod can always be marshalled.
		data, _ := yaml.Marshal(manifest.Canonical(pod))
		return string(data)
	}
	return report.Diff(manifest.Path(component), text(before), text(after), context)
}
