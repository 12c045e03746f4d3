package drift

import (
	"slices"
	"testing"

	"slipway/api"
	"slipway/api/release"
)

func TestOnlySettingsThatDifferInMeaningCount(t *testing.T) {
	stored := api.Document(`{"maxPods": 77, "syncFrequency": "90s", "fileCheckFrequency": "0s", "cgroupDriver": "systemd", "evictionHard": {"memory.available": "1Gi"}}`)
	running := api.Document(`{"maxPods": 110, "syncFrequency": "1m30s", "fileCheckFrequency": "20s", "cgroupDriver": "cgroupfs", "port": 10250}`)
	if got := settingsThatDiffer(stored, running); !slices.Equal(got, []string{"evictionHard.memory.available", "maxPods"}) {
		t.Errorf("got %q", got)
	}
}

func TestAFlagThatWasAddedChangedOrRemovedCounts(t *testing.T) {
	flags := func(words ...string) api.Args { return api.ParseArgs(words) }
	got := flagsThatDiffer(release.Etcd, flags("--added=1", "--changed=2", "--same=1"), flags("--name=a", "--added=1", "--changed=2", "--same=1"),
		flags("--name=b", "--changed=1", "--same=1", "--removed=1", "--initial-cluster-state=existing"))
	if !slices.Equal(got, []string{"etcd --added", "etcd --changed", "etcd --removed"}) {
		t.Errorf("got %q", got)
	}
}
