package rollout

import (
	"slices"
	"testing"

	"slipway/api/release"
	"slipway/app/internal/fixture"
	"slipway/app/machine/manifest"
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
		if got := toRestart(h, fixture.Node(t, "1.34.3", "", test.cluster), test.stale); !slices.Equal(got, test.want) {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestARuntimeThatDoesNotAnswerSaysNothingOfEtcd(t *testing.T) {
	h, _ := fixture.Host(t)
	if Stopped(t.Context(), h, fixture.Node(t, "1.34.3", "", ""), release.Etcd) {
		t.Error("etcd was taken for stopped, which would skip the restart lock")
	}
}
