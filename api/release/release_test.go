package release

import (
	"slices"
	"testing"
)

func parse(t *testing.T, text string) Release {
	t.Helper()
	r, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestTagsFollowThePatch(t *testing.T) {
	for text, want := range map[string]Tags{
		"1.31.0":       {"3.5.15-0", "v1.11.1", "3.10"},
		"v1.31.13":     {"3.5.15-0", "v1.11.3", "3.10"},
		"v1.33.4":      {"3.5.21-0", "v1.12.0", "3.10"},
		"v1.34.1":      {"3.6.4-0", "v1.12.1", "3.10.1"},
		" v1.34.2+x\n": {"3.6.5-0", "v1.12.1", "3.10.1"}, //nolint:gocritic // The stray space is the case.
	} {
		if got := parse(t, text); got.Tags != want || got.Untested() {
			t.Errorf("%s: got %v, want %v", text, got.Tags, want)
		}
	}
}

func TestVersionsOutsideTheTable(t *testing.T) {
	if future := parse(t, "v1.99.0-rc.1"); !future.Untested() || future.Tags != Newest().Tags {
		t.Errorf("a newer minor got %v", future.Tags)
	}
	for _, text := range []string{"", "1.34", "v1.30.9", "v2.34.0", "stable"} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestTableIsWhole(t *testing.T) {
	for i, r := range table {
		facts := Known()[i].Facts
		if r.minor != table[0].minor+uint(i) || r.tags[0].from != 0 || len(facts.Programs) == 0 {
			t.Errorf("the row of 1.%d is out of place or incomplete", r.minor)
		}
		for _, step := range r.tags {
			if _, err := ParseEtcd(step.Etcd); err != nil || step.CoreDNS == "" || step.Pause == "" {
				t.Errorf("1.%d has the tags %v", r.minor, step.Tags)
			}
		}
		for gate, before := range Known()[max(i-1, 0)].Gates {
			if state := facts.Gates[gate]; state < before && (before != Off || state != Unknown) {
				t.Errorf("%s goes backwards in 1.%d", gate, r.minor)
			}
		}
	}
}

func TestGateOn(t *testing.T) {
	on, off := map[string]bool{string(NodeLocalCRISocket): true}, map[string]bool{string(NodeLocalCRISocket): false}
	for text, want := range map[string][3]bool{
		"1.31.0": {false, false, false}, "1.33.0": {false, true, false}, "1.34.0": {true, true, false}, "1.37.0": {true, true, true},
	} {
		r := parse(t, text)
		if got := [3]bool{r.GateOn(NodeLocalCRISocket, nil), r.GateOn(NodeLocalCRISocket, on), r.GateOn(NodeLocalCRISocket, off)}; got != want {
			t.Errorf("%s: unset, on and off give %v, want %v", text, got, want)
		}
	}
}

func TestARemovedFlagStaysRemoved(t *testing.T) {
	for text, want := range map[string]bool{"1.34.9": false, "1.35.0": true, "1.37.0": true, "1.99.0": true} {
		if got := parse(t, text).Refuses(Kubelet, "pod-infra-container-image"); got != want {
			t.Errorf("%s: got %v", text, got)
		}
	}
}

func TestNoListedFlagIsRefusedByEveryVersion(t *testing.T) {
	for _, component := range []Component{APIServer, ControllerManager, Scheduler, Kubelet} {
		if !slices.Contains(Flags(component), "feature-gates") {
			t.Errorf("%s has no list of flags", component)
		}
		for _, flag := range Flags(component) {
			if Known()[0].Refuses(component, flag) {
				t.Errorf("%s --%s is both listed and refused", component, flag)
			}
		}
	}
}

func TestEtcdRefuses(t *testing.T) {
	for flag, want := range map[string][3]bool{
		"feature-gates":                      {true, false, false},
		"corrupt-check-time":                 {true, false, false},
		"experimental-initial-corrupt-check": {false, false, true},
		"enable-v2":                          {false, true, true},
		"snapshot-count":                     {false, false, false},
	} {
		for i, tag := range []string{"3.5.21-0", "v3.6.5", "3.7.0-0"} {
			if version, _ := ParseEtcd(tag); version.Refuses(flag) != want[i] {
				t.Errorf("etcd %s, --%s: want %v", tag, flag, want[i])
			}
		}
	}
}

func TestIsLabel(t *testing.T) {
	for text, want := range map[string]bool{"stable": true, "stable-1": true, "latest-1.34": true, "stable-": false, "v1.34.3": false} {
		if IsLabel(text) != want {
			t.Errorf("IsLabel(%q) is not %v", text, want)
		}
	}
}
