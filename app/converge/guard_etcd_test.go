package converge

import (
	"errors"
	"fmt"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/client/etcd"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/internal/fixture"
)

func TestARestartKeepsTheQuorum(t *testing.T) {
	const costs = "would cost its quorum"
	// The first member is this node's, unless it is o: + is a healthy voter, - one that is down, and l a learner.
	for cluster, want := range map[string]string{
		"+": "", "++": "", "+++": "", "-++": "", "++++-": "", "++-": costs, "-+-": costs, "++-l": costs, "+++--": costs, "+++-": costs,
		"o++": "cannot tell which", "": "cannot tell whether",
	} {
		self := nodeAt(t, "1.34.3", nil)
		plan := planOf(t, runningAs(t, self), changeTo(self))
		var members etcd.Members
		for i, state := range cluster {
			members = append(members, etcd.Member{ID: uint64(i + 1), Own: i == 0 && state != 'o', Learner: state == 'l'})
			if state == '-' {
				members[i].Problem = errors.New("down")
			}
			plan.Facts.Members = node.Known(members)
		}
		wantObjection(t, cluster+", which does not restart", plan.Objections(Quorum), "")
		plan.pods[release.Etcd].stops = true
		wantObjection(t, cluster, plan.Objections(Quorum), want)
	}
}

func TestEtcdKeepsRoomForItsData(t *testing.T) {
	withQuota := func(mebibytes int) *api.Node {
		return nodeAt(t, "1.34.3", func(c *api.ClusterConfiguration) {
			c.Etcd.Local.ExtraArgs = api.Args{{Name: "quota-backend-bytes", Value: fmt.Sprint(mebibytes << 20)}}
		})
	}
	// The database takes 50 MiB.
	for name, test := range map[string]struct {
		now, next    int
		full, stores bool
		want         string
	}{
		"a lower quota that fits":          {now: 100, next: 60, stores: true},
		"one that does not":                {now: 100, next: 40, want: "would fall to 40 MiB"},
		"the default, lowered":             {now: 0, next: 40, want: "would fall to 40 MiB"},
		"no quota at all":                  {now: 50, next: -1, full: true, stores: true},
		"full, and raised":                 {now: 50, next: 100, full: true, stores: true},
		"full, and raised too little":      {now: 50, next: 51, full: true, stores: true, want: "etcd is full"},
		"full, and another change":         {now: 50, next: 50, full: true, stores: true, want: "etcd is full"},
		"full, and going back to what was": {now: 100, next: 50, full: true},
	} {
		plan := planOf(t, runningAs(t, withQuota(test.now)), changeTo(withQuota(test.next)), release.Etcd)
		plan.StoresConfig = test.stores
		wantObjection(t, name+", with no answer", plan.Objections(Start), "")
		own := etcd.Member{Own: true, DBSize: 50 << 20}
		if test.full {
			own.Alarms = []etcd.Alarm{{Kind: etcd.NoSpace}}
		}
		plan.Facts.Members = node.Known(etcd.Members{own})
		wantObjection(t, name, plan.Objections(Start), test.want)
	}
}

func TestALostManifestIsNotReplacedByThatOfANewCluster(t *testing.T) {
	for name, test := range map[string]struct {
		registered, hasData bool
		want                string
	}{
		"a node that is being set up": {},
		"the data is there":           {registered: true, hasData: true},
		"the data is gone too":        {registered: true, want: "second, empty cluster"},
	} {
		self := nodeAt(t, "1.34.3", nil)
		h := runningAs(t, self)
		fixture.Must(t, h.RemoveFile(t.Context(), manifest.Path(release.Etcd)))
		if !test.hasData {
			fixture.Must(t, h.RemoveFile(t.Context(), api.DefaultEtcdDataDir+"/member"))
		}
		plan := planOf(t, h, changeTo(self), release.Etcd)
		plan.Facts.Registered = test.registered
		wantObjection(t, name, plan.Objections(Data), test.want)
	}
}
