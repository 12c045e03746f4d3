package rollout

import (
	"testing"

	"slipway/api/release"
	"slipway/internal/fixture"
)

func TestARuntimeThatDoesNotAnswerSaysNothingOfEtcd(t *testing.T) {
	h, _ := fixture.Host(t)
	if Stopped(t.Context(), h, fixture.Node(t, "1.34.3", "", ""), release.Etcd) {
		t.Error("etcd was taken for stopped, which would skip the restart lock")
	}
}
