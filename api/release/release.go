// Package release is the table of what differs between Kubernetes versions.
// No other package compares a version with a literal.
package release

import (
	"embed"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"
)

// Component is a program of a cluster, by the name of its binary.
type Component string

// The components that slipway configures.
const (
	Etcd              Component = "etcd"
	APIServer         Component = "kube-apiserver"
	ControllerManager Component = "kube-controller-manager"
	Scheduler         Component = "kube-scheduler"
	Proxy             Component = "kube-proxy"
	Kubelet           Component = "kubelet"
)

// Tags are the default tags of the images that are versioned apart from Kubernetes.
type Tags struct {
	Etcd, CoreDNS, Pause string
}

// Release is one Kubernetes version and the facts that hold for it.
type Release struct {
	Version *version.Version
	Facts
	Tags Tags
	// OverridesLast puts a user's flags after the default ones, instead of sorting them together.
	OverridesLast bool
	// KubeletClientInAdminGroup puts the API server's kubelet client certificate in the admins' group.
	KubeletClientInAdminGroup bool
}

// Parse returns the release for a version such as v1.34.3 or 1.34.3. A minor that is newer than
// the table gets the newest row and reports Untested; an older one is an error.
func Parse(text string) (Release, error) {
	v, err := version.ParseSemantic(strings.TrimSpace(text))
	if err != nil {
		return Release{}, fmt.Errorf("%q is not a full version such as %s", text, Newest())
	}
	if v.Major() != 1 || v.Minor() < table[0].minor {
		return Release{}, fmt.Errorf("slipway serves Kubernetes %s, not v%s", Range(), v)
	}
	rows := table[:min(int(v.Minor()-table[0].minor)+1, len(table))]
	r, patch := rows[len(rows)-1], v.Patch()
	if v.Minor() > r.minor {
		patch = never - 1
	}
	release := Release{
		Version: v,

		OverridesLast:             patch >= r.overridesLastFrom,
		KubeletClientInAdminGroup: patch < r.kubeletClientUngroupedFrom,
	}
	for _, each := range rows {
		release.ControllerAccounts = append(release.ControllerAccounts, each.accounts...)
		if release.Gates = lo.Assign(release.Gates, each.gates); each.change != nil {
			each.change(&release.Facts)
		}
	}
	for _, step := range r.tags {
		if patch >= step.from {
			release.Tags = step.Tags
		}
	}
	return release, nil
}

// Known returns the newest known patch of each minor in the table, oldest first.
func Known() []Release {
	return lo.Map(table, func(r row, _ int) Release { return lo.Must(Parse(fmt.Sprintf("1.%d.%d", r.minor, r.newestPatch))) })
}

// Newest is the newest version in the table.
func Newest() Release { return Known()[len(table)-1] }

// Range names the minors in the table, for messages.
func Range() string { return fmt.Sprintf("1.%d to 1.%d", table[0].minor, table[len(table)-1].minor) }

func (r Release) String() string { return "v" + r.Version.String() }

// Untested reports whether the version is newer than every row of the table.
func (r Release) Untested() bool { return r.Version.Minor() > table[len(table)-1].minor }

// Refuses reports whether a component of this version exits when it is given the flag.
func (r Release) Refuses(component Component, flag string) bool {
	return slices.ContainsFunc(table, func(earlier row) bool {
		return earlier.minor <= r.Version.Minor() && slices.Contains(earlier.removedFlags[component], flag)
	})
}

var labelPattern = regexp.MustCompile(`^(stable|latest)(-[1-9](\.[0-9]+)?)?$`)

// IsLabel reports whether text is a label such as stable-1.34, which only the network can resolve.
func IsLabel(text string) bool { return labelPattern.MatchString(text) }

// MaxKubeletLag is how many minors a kubelet may be behind the API server.
const MaxKubeletLag = 3

//go:embed flags
var flagLists embed.FS

// Flags lists the flags that a component's help shows in any version from 1.31 to 1.37. Later
// versions have more, so the list can suggest a spelling but cannot prove a flag wrong.
func Flags(component Component) []string {
	// A component with no list has no known flags.
	list, _ := flagLists.ReadFile("flags/" + string(component) + ".txt")
	return strings.Fields(string(list))
}
