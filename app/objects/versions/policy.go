// Package versions knows which versions a cluster runs, and which it may move to.
package versions

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api"
	"slipway/api/release"
)

// Objections are the reasons against a target version.
type Objections struct {
	// Skippable ones give way to --force. Mandatory ones never do.
	Skippable, Mandatory []string
}

// Judge applies the version skew policy.
func Judge(running Versions, target release.Release, allowed api.UpgradeTarget) Objections {
	var o Objections
	minor := int(target.Version.Minor())
	oldest, newest := running.controlPlaneSpan()
	switch {
	case minor > int(oldest.Minor())+1:
		o.Mandatory = append(o.Mandatory, fmt.Sprintf("%s would skip a minor, since the cluster has a control plane at v%s; go to 1.%d first, on every control-plane node",
			target, oldest, oldest.Minor()+1))
	case minor < int(newest.Minor())-1:
		o.Mandatory = append(o.Mandatory, fmt.Sprintf("%s is more than one minor below the cluster's v%s", target, newest))
	case minor < int(newest.Minor()):
		o.Skippable = append(o.Skippable, fmt.Sprintf("%s is a minor below the cluster's v%s, and may not read all that it has stored; `slipway upgrade rollback` checks that",
			target, newest))
	}
	if target.Untested() {
		o.Skippable = append(o.Skippable, fmt.Sprintf("%s is newer than this slipway, which knows %s", target, release.Range()))
	}
	if stage := target.Version.PreRelease(); isUnstable(stage) && !allowed.AllowExperimentalUpgrades && (!allowed.AllowRCUpgrades || !strings.HasPrefix(stage, "rc")) {
		o.Skippable = append(o.Skippable, fmt.Sprintf("%s is not a stable release; --allow-experimental-upgrades allows it, as --allow-release-candidate-upgrades does a candidate", target))
	}
	if running.KubeletsErr != nil {
		o.Skippable = append(o.Skippable, fmt.Sprintf("cannot read the kubelets' versions: %v", running.KubeletsErr))
	}
	if behind := running.KubeletsWhere(func(v *version.Version) bool { return int(v.Minor()) < minor-release.MaxKubeletLag }); behind != "" {
		o.Skippable = append(o.Skippable, fmt.Sprintf("these kubelets would be more than %d minors behind %s; upgrade them first: %s", release.MaxKubeletLag, target, behind))
	}
	if ahead := running.KubeletsWhere(func(v *version.Version) bool { return int(v.Minor()) > minor }); ahead != "" {
		o.Skippable = append(o.Skippable, fmt.Sprintf("these kubelets would be newer than %s: %s", target, ahead))
	}
	return o
}

// isUnstable tells upstream's pre-releases from a vendor's suffix.
func isUnstable(stage string) bool {
	return slices.ContainsFunc([]string{"alpha", "beta", "rc"}, func(prefix string) bool { return strings.HasPrefix(stage, prefix) })
}

// KubeletsWhere names the first few nodes whose kubelet matches, or returns "".
func (v Versions) KubeletsWhere(matches func(*version.Version) bool) string {
	const shown = 5
	var names []string
	for _, node := range slices.Sorted(maps.Keys(v.Kubelets)) {
		if parsed, err := version.ParseGeneric(v.Kubelets[node]); err == nil && matches(parsed) {
			names = append(names, fmt.Sprintf("%s (%s)", node, v.Kubelets[node]))
		}
	}
	if len(names) > shown {
		names = append(names[:shown], fmt.Sprintf("and %d more", len(names)-shown))
	}
	return strings.Join(names, ", ")
}

func (v Versions) controlPlaneSpan() (oldest, newest *version.Version) {
	all := []*version.Version{v.Configured.Version}
	for _, tag := range v.Pods[release.APIServer] {
		if parsed, err := version.ParseGeneric(tag); err == nil {
			all = append(all, parsed)
		}
	}
	return lo.MinBy(all, (*version.Version).LessThan), lo.MaxBy(all, (*version.Version).GreaterThan)
}
