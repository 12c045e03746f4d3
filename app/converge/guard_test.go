package converge

import (
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/internal/fixture"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
	"slipway/app/saved/checkpoint"
)

func nodeAt(t *testing.T, version string, edit func(*api.ClusterConfiguration)) *api.Node {
	t.Helper()
	parsed, err := release.Parse(version)
	if err != nil {
		t.Fatal(err)
	}
	cfg := &api.Config{}
	cfg.Add(api.InitKind, api.ClusterKind)
	cfg.Init.LocalAPIEndpoint.AdvertiseAddress, cfg.Init.NodeRegistration.Name = "192.0.2.1", "node"
	cfg.Default()
	if edit != nil {
		edit(cfg.Cluster)
	}
	return cfg.Node(parsed)
}

func TestGuards(t *testing.T) {
	pinned := func(tag string) func(*api.ClusterConfiguration) {
		return func(c *api.ClusterConfiguration) { c.Etcd.Local.ImageTag = tag }
	}
	flagged := func(name, value string) func(*api.ClusterConfiguration) {
		return func(c *api.ClusterConfiguration) { c.APIServer.ExtraArgs = api.Args{{Name: name, Value: value}} }
	}
	separateLog := func(c *api.ClusterConfiguration) {
		c.Etcd.Local.ExtraArgs = api.Args{{Name: "wal-dir", Value: api.DefaultEtcdDataDir + "/log"}}
	}
	encrypting := flagged(encryptionFlag, "/e")
	for name, test := range map[string]struct {
		now, next *api.Node
		want      string
	}{
		"another prefix":             {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", flagged("etcd-prefix", "/other")), "find no data"},
		"another etcd":               {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", flagged("etcd-servers", "https://192.0.2.9:2379")), "its data"},
		"another address":            {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", flagged("advertise-address", "192.0.2.9")), "depend on it"},
		"further members":            {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", flagged("etcd-servers", "https://192.0.2.1:2379,https://192.0.2.9:2379")), "3.6.5-0"},
		"etcd goes up":               {nodeAt(t, "1.33.4", nil), nodeAt(t, "1.34.3", nil), "3.6.5-0"},
		"never down a minor":         {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.33.4", nil), "3.6.5-0"},
		"never down a patch":         {nodeAt(t, "1.32.13", nil), nodeAt(t, "1.33.4", nil), "3.5.24-0"},
		"not for a pin either":       {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", pinned("3.5.21-0")), "3.6.5-0"},
		"never two minors":           {nodeAt(t, "1.36.0", pinned("3.5.24-0")), nodeAt(t, "1.37.0", nil), "in one step"},
		"encryption can be added":    {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", encrypting), "3.6.5-0"},
		"but not dropped":            {nodeAt(t, "1.34.3", encrypting), nodeAt(t, "1.34.3", nil), "stored encrypted"},
		"the log stays where it is":  {nodeAt(t, "1.34.3", separateLog), nodeAt(t, "1.34.3", nil), "find no log"},
		"the data stays where it is": {nodeAt(t, "1.34.3", nil), nodeAt(t, "1.34.3", func(c *api.ClusterConfiguration) { c.Etcd.Local.DataDir = "/srv" }), "find no data"},
	} {
		h := host.New(t.TempDir(), report.Discard())
		err := h.MakeDir(t.Context(), api.DefaultEtcdDataDir+"/member", 0o700)
		for _, component := range manifest.All {
			if err == nil {
				err = manifest.Write(t.Context(), h, component, manifest.Render(test.now, component, manifest.Facts{}))
			}
		}
		if err != nil {
			t.Fatal(err)
		}
		var got string
		list, err := Replacements(t.Context(), h, test.next, &patch.Set{}, manifest.All)
		if err != nil {
			got = err.Error()
		} else {
			got = manifest.Tag(list[0].Next)
			for _, objection := range Objections(list, Address, Data, Start) {
				got += " " + objection.Reason
			}
		}
		if !strings.HasSuffix(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestAManifestThatCannotBeReadIsNotReplaced(t *testing.T) {
	for component, refused := range map[release.Component]bool{release.Etcd: true, release.APIServer: true, release.Scheduler: false} {
		h, _ := fixture.Host(t)
		fixture.Write(t, h, manifest.Path(component), "spec: [")
		list, err := Replacements(t.Context(), h, nodeAt(t, "1.34.3", nil), &patch.Set{}, manifest.All)
		fixture.Must(t, err)
		if err := Refuse(list, Data); (err != nil) != refused {
			t.Errorf("%s: got %v", component, err)
		}
	}
}

// A workflow that has forgotten to ask is stopped all the same, before the runtime is called.
func TestApplyAsksTheGuards(t *testing.T) {
	h, c := savedNode(t, checkpoint.Reconfigure)
	plain, err := h.ReadFile(manifest.Path(release.APIServer))
	fixture.Must(t, err)
	encryptWith(t, h, c.Node, "/srv/first")
	c.Saved = nil
	swap := c.Rollout(nil, []host.File{{Path: manifest.Path(release.APIServer), Data: plain}})
	fixture.ExpectError(t, c.Apply(t.Context(), h, swap), "stored encrypted")
}
