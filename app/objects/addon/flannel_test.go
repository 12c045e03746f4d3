package addon

import (
	"testing"

	"slipway/api/release"
)

func TestOnlyAnOlderFlannelIsReplaced(t *testing.T) {
	for live, want := range map[string]string{
		"ghcr.io/flannel-io/flannel:v0.20.0": release.FlannelImage,
		"mirror.test:5000/flannel:v0.20.0":   "mirror.test:5000/flannel:" + release.FlannelTag,
		"mirror.test/flannel:v9.0.0":         "mirror.test/flannel:v9.0.0",
		"mirror.test:5000/flannel":           "mirror.test:5000/flannel",
		"flannel:v0.20.0@sha256:00":          "flannel:v0.20.0@sha256:00",
	} {
		if got := CurrentFlannelImage(live); got != want {
			t.Errorf("%s became %s, want %s", live, got, want)
		}
	}
}
