package node

import (
	"testing"

	"slipway/api"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	"slipway/internal/fixture"
)

func TestANodeRemembersItsPatchesUntilTheyAreReplacedOrDropped(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.Write(t, h, "/first/kubeletconfiguration.yaml", "maxPods: 41")
	fixture.Write(t, h, "/second/kubeletconfiguration+merge.json", `{"maxPods": 42}`)
	for _, step := range []struct {
		given api.Patches
		want  string
	}{{}, {api.Patches{Directory: "/first"}, "41"}, {want: "41"}, {api.Patches{Directory: "/second"}, "42"}, {want: "42"}, {given: api.Patches{Drop: true}}, {}} {
		var d Description
		fixture.Must(t, d.Recall(h, step.given))
		patched, err := d.Patches.Kubelet(report.Discard(), nil)
		if fixture.Must(t, err); patched.Fields()["maxPods"] != step.want {
			t.Errorf("%+v: got %s", step, patched)
		}
		fixture.Must(t, d.Remember(t.Context(), h))
		if step.given.Directory != "" {
			fixture.Must(t, h.RemoveTree(t.Context(), step.given.Directory))
		}
	}
	fixture.ExpectError(t, new(Description).Recall(h, api.Patches{Directory: "/first", Drop: true}), "contradicts")
}

func TestTheFirstFormatOfTheRecordOpens(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.Write(t, h, kubelet.RecordFile, `{"formatVersion": 1, "patches": {"/p/kubeletconfiguration.yaml": "bWF4UG9kczogNDE="}, "keepEtcd": true}`)
	var d Description
	fixture.Must(t, d.Recall(h, api.Patches{}))
	if !d.Remembered || !d.KeepEtcd || string(d.Patches.Files["/p/kubeletconfiguration.yaml"]) != "maxPods: 41" {
		t.Errorf("got %+v", d)
	}
	fixture.Write(t, h, kubelet.RecordFile, `{"formatVersion": 2}`)
	fixture.ExpectError(t, d.Recall(h, api.Patches{}), "from a newer slipway")
}

func TestKeepingEtcdIsRememberedWithoutAClaimAboutPatches(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.Must(t, (&Description{KeepEtcd: true}).RememberKeepEtcd(t.Context(), h))
	var later Description
	if err := later.Recall(h, api.Patches{}); err != nil || !later.KeepEtcd || later.Remembered {
		t.Errorf("got %+v, %v", later, err)
	}
}
