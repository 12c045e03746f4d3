package versions

import (
	"errors"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
)

func TestJudge(t *testing.T) {
	for _, test := range []struct {
		name, cluster, target string
		otherServer, kubelet  string
		kubeletsErr           error
		allowed               api.UpgradeTarget
		skippable, mandatory  string
	}{
		{name: "the next minor", cluster: "1.33.4", target: "1.34.3"},
		{name: "a patch that the table has not heard of", cluster: "1.34.3", target: "1.34.99"},
		{name: "an older patch", cluster: "1.34.3", target: "1.34.1"},
		{name: "the same version", cluster: "1.31.4", target: "1.31.4"},
		{name: "a vendor's suffix", cluster: "1.33.4", target: "1.34.3-eks.1"},
		{name: "two minors", cluster: "1.32.3", target: "1.34.3", mandatory: "would skip a minor"},
		{name: "two minors to a candidate", cluster: "1.32.3", target: "1.34.0-rc.1", allowed: api.UpgradeTarget{AllowRCUpgrades: true}, mandatory: "would skip a minor"},
		{name: "a node that was left behind", cluster: "1.33.4", otherServer: "v1.32.3", target: "1.34.3", mandatory: "go to 1.33 first"},
		{name: "a minor down", cluster: "1.34.3", target: "1.33.4", skippable: "a minor below"},
		{name: "two minors down", cluster: "1.34.3", target: "1.32.3", mandatory: "more than one minor below"},
		{name: "beyond the table", cluster: "1.37.0", target: "1.38.0", skippable: "newer than this slipway"},
		{name: "a candidate", cluster: "1.33.4", target: "1.34.0-rc.1", skippable: "not a stable release"},
		{name: "an allowed candidate", cluster: "1.33.4", target: "1.34.0-rc.1", allowed: api.UpgradeTarget{AllowRCUpgrades: true}},
		{name: "a beta is no candidate", cluster: "1.33.4", target: "1.34.0-beta.1", allowed: api.UpgradeTarget{AllowRCUpgrades: true}, skippable: "not a stable release"},
		{name: "an allowed beta", cluster: "1.33.4", target: "1.34.0-beta.1", allowed: api.UpgradeTarget{AllowExperimentalUpgrades: true}},
		{name: "a kubelet three behind", cluster: "1.33.4", kubelet: "v1.31.4", target: "1.34.3"},
		{name: "a kubelet four behind", cluster: "1.33.4", kubelet: "v1.30.9", target: "1.34.3", skippable: "worker (v1.30.9)"},
		{name: "a kubelet ahead", cluster: "1.33.4", kubelet: "v1.34.3", target: "1.33.5", skippable: "would be newer"},
		{name: "unreadable kubelets", cluster: "1.33.4", kubeletsErr: errors.New("forbidden"), target: "1.34.3", skippable: "forbidden"},
	} {
		t.Run(test.name, func(t *testing.T) {
			cluster, clusterErr := release.Parse(test.cluster)
			target, targetErr := release.Parse(test.target)
			if err := errors.Join(clusterErr, targetErr); err != nil {
				t.Fatal(err)
			}
			got := Judge(Versions{
				Configured:  cluster,
				Pods:        map[release.Component]map[string]string{release.APIServer: {"other": test.otherServer}},
				Kubelets:    map[string]string{"worker": test.kubelet},
				KubeletsErr: test.kubeletsErr,
			}, target, test.allowed)
			for _, kind := range []struct {
				got  []string
				want string
			}{{got.Skippable, test.skippable}, {got.Mandatory, test.mandatory}} {
				if text := strings.Join(kind.got, "\n"); (text == "") != (kind.want == "") || !strings.Contains(text, kind.want) {
					t.Errorf("got %+v, want %q", got, kind.want)
				}
			}
		})
	}
}
