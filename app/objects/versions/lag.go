package versions

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/release"
	"slipway/app/base/report"
)

// Lag names the nodes that are not at the version of the stored config.
type Lag struct {
	Configured release.Release
	// Behind have an older API server, Ahead a newer one, and Kubelets an older kubelet.
	Behind, Ahead, Kubelets []string
}

// Lag passes over a version that cannot be read, such as a custom tag.
func (v Versions) Lag() Lag {
	where := func(byNode map[string]string, sign int) []string {
		return slices.DeleteFunc(slices.Sorted(maps.Keys(byNode)), func(name string) bool {
			running, err := version.ParseGeneric(byNode[name])
			return err != nil || slices.Compare(running.Components(), v.Configured.Version.Components()) != sign
		})
	}
	servers := v.Pods[release.APIServer]
	return Lag{Configured: v.Configured, Behind: where(servers, -1), Ahead: where(servers, 1), Kubelets: where(v.Kubelets, -1)}
}

// NextStep says what is half done and what to do first, or returns two empty strings.
func (l Lag) NextStep() (state, step string) {
	switch {
	case len(l.Ahead) > 0:
		return fmt.Sprintf("the cluster's config says %s, and the control plane is newer on %s", l.Configured, report.List(l.Ahead)),
			"run `slipway upgrade rollback` on each of those; or, to go forward, `slipway upgrade apply` with their version"
	case len(l.Behind) > 0:
		return fmt.Sprintf("the cluster's config says %s, and the control plane is older on %s", l.Configured, report.List(l.Behind)),
			"run `slipway upgrade node` on each of those, one at a time"
	case len(l.Kubelets) > 0:
		return fmt.Sprintf("the control plane is at %s, and the kubelet is older on %s", l.Configured, report.List(l.Kubelets)),
			fmt.Sprintf("on each of those, run `slipway upgrade node` unless it has had its upgrade, then install kubelet %s and restart it", l.Configured)
	}
	return "", ""
}
