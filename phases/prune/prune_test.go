package prune_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/machine/manifest"
	"slipway/app/saved/checkpoint"
	"slipway/app/saved/leftover"
	"slipway/internal/fixture"
	"slipway/phases/prune"
)

func TestPruneLeavesWhatARollbackNeeds(t *testing.T) {
	type change struct {
		command, to string
		state       checkpoint.State
	}
	const upgrade, reconfigure, done = checkpoint.UpgradeApply, checkpoint.Reconfigure, checkpoint.Done
	for name, c := range map[string]struct {
		changes []change
		// left has a letter for each change: s if its snapshot is left, r if only its record, and - if nothing.
		left string
	}{
		"the last upgrade":          {[]change{{upgrade, "2", done}, {reconfigure, "1", done}, {upgrade, "2", done}}, "--s"},
		"changes since":             {[]change{{upgrade, "2", done}, {reconfigure, "1", done}, {upgrade, "1", done}}, "srr"},
		"an upgrade that went back": {[]change{{upgrade, "2", done}, {upgrade, "2", checkpoint.RolledBack}}, "--"},
		"an unfinished change":      {[]change{{reconfigure, "1", done}, {reconfigure, "1", checkpoint.Applying}}, "-s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			h, _ := fixture.Host(t)
			saved := lo.Map(c.changes, func(each change, _ int) *checkpoint.Checkpoint {
				time.Sleep(time.Minute)
				record := &checkpoint.Checkpoint{Command: each.command, From: "1", To: each.to}
				fixture.Must(t, record.Save(t.Context(), h, strings.Fields(each.command)[0], nil, nil))
				fixture.Must(t, record.Mark(t.Context(), h, each.state))
				fixture.Write(t, h, record.SnapshotPath(), "data")
				return record
			})
			fixture.Must(t, prune.Run(t.Context(), h))
			left := ""
			for _, record := range saved {
				left += lo.If(h.Exists(record.SnapshotPath()), "s").ElseIf(h.Exists(record.Dir), "r").Else("-")
			}
			if left != c.left {
				t.Errorf("%s: got %s, want %s", name, left, c.left)
			}
		})
	}
}

func TestOnlyOurOwnOlderCopiesAreSpare(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.WritePod(t, h, manifest.Render(fixture.Node(t, "1.34.3", "", ""), release.Etcd, manifest.Facts{}))
	const early, late = "2026-01-02-03-04-05", "2026-02-02-03-04-05"
	want := []string{"/etc/kubernetes/tmp/slipway-upgrade-" + early + ".000", "/etc/kubernetes/before-" + early, "/var/lib/etcd/member.before-" + early}
	for _, dir := range append([]string{
		"/etc/kubernetes/before-" + late, "/etc/kubernetes/before-the-move", "/etc/kubernetes/tmp/kubeadm-backup-etcd-" + early,
		"/var/lib/etcd/member", "/var/lib/etcd/member.before-" + late, "/var/lib/etcd/member.recovered",
	}, want...) {
		fixture.Write(t, h, filepath.Join(dir, "file"), "data")
	}
	items, err := leftover.Find(h)
	needed, spare := items.Split()
	if got := lo.Map(spare, func(item leftover.Item, _ int) string { return item.Path }); err != nil || !slices.Equal(got, want) || len(needed) != 2 || spare.Bytes() == 0 {
		t.Errorf("got %+v, %v", items, err)
	}
}
