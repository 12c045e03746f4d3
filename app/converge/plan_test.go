package converge

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/internal/fixture"
)

func TestToRestart(t *testing.T) {
	type list = []release.Component
	const external = `etcd: {external: {endpoints: ["https://127.0.0.1:2379"]}}`
	h, _ := fixture.Host(t)
	for _, component := range manifest.All {
		fixture.Write(t, h, manifest.Path(component), "")
	}
	for _, test := range []struct {
		cluster     string
		stale, want list
	}{
		{"", list{release.APIServer}, list{release.APIServer}},
		{"", list{release.Etcd}, list{release.Etcd, release.APIServer}},
		{external, list{release.Etcd}, nil},
		{external, list{release.Etcd, release.Scheduler}, list{release.Scheduler}},
	} {
		c := changeTo(fixture.Node(t, "1.34.3", "", test.cluster))
		if got := c.toRestart(h, planOf(t, h, c), test.stale); !slices.Equal(got, test.want) {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestAnEtcdThatIsKeptStaysUnlessTheConfigNamesOne(t *testing.T) {
	for pinned, want := range map[string]string{"": "3.5.21-0", "3.5.24-0": "3.5.24-0"} {
		c := changeTo(nodeAt(t, "1.34.3", func(c *api.ClusterConfiguration) { c.Etcd.Local.ImageTag = pinned }))
		c.KeepEtcd = true
		now, next := planOf(t, runningAs(t, nodeAt(t, "1.33.4", nil)), c, release.Etcd).Pods(release.Etcd)
		if got := manifest.Tag(cmp.Or(next, now)); got != want || (next == nil) != (pinned == "") {
			t.Errorf("pinned to %q: got %s, replaced %t", pinned, got, next != nil)
		}
	}
}

func TestWhichEditsTheConfigAccountsFor(t *testing.T) {
	const head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	verbose := func(level string) string { return "scheduler: {extraArgs: [{name: v, value: '" + level + "'}]}" }
	for name, test := range map[string]struct {
		cluster, kubelet [2]string
		shown, lost      bool
	}{
		"only the version":          {},
		"a flag that nobody set":    {cluster: [2]string{verbose("2"), ""}, shown: true, lost: true},
		"a flag's new value":        {cluster: [2]string{verbose("2"), verbose("3")}, shown: true},
		"a new flag":                {cluster: [2]string{"", verbose("3")}, shown: true},
		"a setting that nobody set": {kubelet: [2]string{"failSwapOn: false", ""}, shown: true, lost: true},
		"a setting's new value":     {kubelet: [2]string{"maxPods: 50", "maxPods: 60"}, shown: true},
		"a zero that is spelt out":  {kubelet: [2]string{"maxPods: 0", ""}},
	} {
		h, warnings := fixture.Host(t)
		all := append(slices.Clone(manifest.All), release.Kubelet)
		files, err := Render(t.Context(), h, node.Description{Node: fixture.Node(t, "1.33.4", "", test.cluster[0], head+test.kubelet[0])}, all...)
		fixture.Must(t, errors.Join(err, h.WriteFiles(t.Context(), files)))
		at := func(version string) *api.Node {
			return fixture.Node(t, version, "", test.cluster[1], head+test.kubelet[1])
		}
		lost, err := ShowEdits(t.Context(), h, node.Description{Node: at("1.34.3")}, at("1.33.4"), all...)
		if fixture.Must(t, err); lost != test.lost || strings.Contains(warnings.String(), "erases the difference") != test.shown {
			t.Errorf("%s: lost %t, after %s", name, lost, warnings)
		}
	}
}
