package addon_test

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/objects/addon"
	"slipway/internal/fixture"
)

func defaultCorefile(t *testing.T, node *api.Node) string {
	t.Helper()
	text, err := addon.LiveDNS{}.Corefile(node)
	fixture.Must(t, err)
	return text
}

func TestAnUpgradeOfCoreDNS(t *testing.T) {
	old, next := fixture.Node(t, "1.31.4", "", ""), fixture.Node(t, "1.33.4", "", "")
	commented := "# ours\n" + strings.Replace(defaultCorefile(t, old), "/etc/resolv.conf", "192.0.2.53", 1)
	const ancient = ".:53 {\n    proxy . 192.0.2.53\n    ourplugin\n}\n"
	for name, c := range map[string]struct {
		tag, corefile string
		// want is the whole Corefile, or has is a part of one that was migrated.
		want, has, warning string
		unknown            []string
	}{
		"replaces a default Corefile":     {tag: "v1.11.3", corefile: defaultCorefile(t, old), want: defaultCorefile(t, next)},
		"keeps edits and comments":        {tag: "v1.11.3", corefile: commented, want: commented},
		"migrates and keeps a copy":       {tag: "1.3.1", corefile: ancient, has: "forward . 192.0.2.53", unknown: []string{"ourplugin"}},
		"leaves a custom image's alone":   {tag: "custom", corefile: ancient, want: ancient},
		"leaves a newer version's alone":  {tag: "v1.99.0", corefile: ancient, want: ancient},
		"warns if the version is unknown": {tag: "v1.11.99", corefile: ancient, want: ancient, warning: "keeping the Corefile as it is"},
	} {
		t.Run(name, func(t *testing.T) {
			h, warnings := fixture.Host(t)
			client := fixture.API(t, h)
			objects, err := addon.DNSObjects(h, old, nil, addon.LiveDNS{})
			fixture.Must(t, err)
			objects[0].(*corev1.ConfigMap).Data = map[string]string{"Corefile": c.corefile, "hosts": "ours"}
			deployment := objects[len(objects)-1].(*appsv1.Deployment)
			deployment.Spec.Replicas, deployment.Spec.Template.Spec.Containers[0].Image = new(int32(5)), "coredns:"+c.tag
			fixture.Must(t, client.Ensure(t.Context(), h, objects...))

			live, err := addon.FindDNS(t.Context(), h, client)
			fixture.Must(t, err)
			objects, err = addon.DNSObjects(h, next, nil, live)
			fixture.Must(t, err)
			data, backup := objects[0].(*corev1.ConfigMap).Data, ""
			if c.has != "" {
				backup = c.corefile
			}
			if got := data["Corefile"]; c.has == "" && got != c.want || !strings.Contains(got, c.has) || data["Corefile-backup"] != backup || data["hosts"] != "ours" {
				t.Errorf("the ConfigMap holds %q", data)
			}
			if replicas := *objects[len(objects)-1].(*appsv1.Deployment).Spec.Replicas; replicas != 5 {
				t.Errorf("it was scaled to %d", replicas)
			}
			if got := live.UnknownPlugins(next); !slices.Equal(got, c.unknown) {
				t.Errorf("the unknown plugins are %v", got)
			}
			if !strings.Contains(warnings.String(), c.warning) || c.warning == "" && warnings.Len() > 0 {
				t.Errorf("warned %q", warnings)
			}
		})
	}
}

// The library refuses a version that is newer than itself, so a new row may need a new library.
func TestEachMinorsCorefileMigratesToTheNext(t *testing.T) {
	known := release.Known()
	for i := range len(known) - 1 {
		h, _ := fixture.Host(t)
		client := fixture.API(t, h)
		objects, err := addon.DNSObjects(h, fixture.Node(t, known[i].String(), "", ""), nil, addon.LiveDNS{})
		fixture.Must(t, err)
		objects[0].(*corev1.ConfigMap).Data["Corefile"] += "example.com {\n    forward . 192.0.2.53\n}\n"
		fixture.Must(t, client.Ensure(t.Context(), h, objects...))
		live, err := addon.FindDNS(t.Context(), h, client)
		fixture.Must(t, err)
		if text, err := live.Corefile(fixture.Node(t, known[i+1].String(), "", "")); err != nil || !strings.Contains(text, "192.0.2.53") {
			t.Errorf("to %s: %v\n%s", known[i+1], err, text)
		}
	}
}
