// Package leftover finds what upgrades, restores and recoveries have set aside on a node.
package leftover

import (
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/etcd"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/manifest"
	"slipway/app/saved/checkpoint"
)

// Item is a file or a directory.
type Item struct {
	Path  string
	Bytes int64
	// NeededBy names the rollback that would use it, or is empty.
	NeededBy string
}

// Items are in the order in which they can be removed: of each kind, the oldest first.
type Items []Item

// Bytes is the room that they take.
func (items Items) Bytes() int64 { return lo.SumBy(items, func(item Item) int64 { return item.Bytes }) }

// Split parts those that a rollback needs from the rest.
func (items Items) Split() (needed, spare Items) {
	return lo.FilterReject(items, func(item Item, _ int) bool { return item.NeededBy != "" })
}

// stamp matches the end of each name that slipway has given, so that nobody else's directory is taken for one.
const stamp = `\d{4}(-\d\d){5}(\.\d+)?$`

var (
	checkpointName = regexp.MustCompile(`^slipway-(upgrade|reconfigure)-` + stamp)
	replacedFiles  = regexp.MustCompile(`^before-` + stamp)
	replacedData   = regexp.MustCompile(`^member\.before-` + stamp)
	formerLearner  = regexp.MustCompile(`^\.member-` + stamp)
)

// Find lists them all. With an error it cannot tell what is needed.
func Find(h *host.Host) (Items, error) {
	items, err := checkpoints(h)
	add := func(dir string, name *regexp.Regexp, lastNeededBy string) {
		found, listErr := matching(h, dir, name)
		if len(found) > 0 {
			found[len(found)-1].NeededBy = lastNeededBy
		}
		items, err = append(items, found...), errors.Join(err, listErr)
	}
	const undo = "the rollback of the last restore or recovery"
	add(kubeconfig.Dir, replacedFiles, undo)
	if pod, err := manifest.Read(h, release.Etcd); err == nil && manifest.EtcdDataDir(pod) != "" {
		store := etcd.StoreOf(pod)
		add(store.DataDir, replacedData, undo)
		add(store.LogDir(), replacedFiles, undo)
		add(store.DataDir, formerLearner, "")
	}
	return items, err
}

func checkpoints(h *host.Host) (Items, error) {
	list, listErr := checkpoint.List(h)
	items, err := matching(h, checkpoint.Root, checkpointName)
	timeOf := func(item Item) string { return strings.SplitN(filepath.Base(item.Path), "-", 3)[2] }
	slices.SortFunc(items, func(a, b Item) int { return strings.Compare(timeOf(a), timeOf(b)) })
	upgrade := slices.IndexFunc(list, (*checkpoint.Checkpoint).IsUpgrade)
	if upgrade >= 0 && list[upgrade].State == checkpoint.RolledBack {
		upgrade = -1
	}
	for i, item := range items {
		switch age := slices.IndexFunc(list, func(c *checkpoint.Checkpoint) bool { return c.Dir == item.Path }); {
		case age < 0:
		case age == upgrade:
			items[i].NeededBy = "`slipway upgrade rollback`"
		case age == 0 && list[0].Unfinished():
			items[i].NeededBy = "the unfinished `slipway " + list[0].Command + "`"
		case age < upgrade:
			// Its record tells the upgrade's rollback that it undoes this change too.
			snapshot := list[age].SnapshotPath()
			items[i] = Item{Path: snapshot, Bytes: h.Size(snapshot)}
		}
	}
	return slices.DeleteFunc(items, func(item Item) bool { return !h.Exists(item.Path) }), errors.Join(listErr, err)
}

func matching(h *host.Host, dir string, pattern *regexp.Regexp) (items Items, err error) {
	names, err := h.List(dir)
	for _, name := range names {
		if path := filepath.Join(dir, name); pattern.MatchString(name) {
			items = append(items, Item{Path: path, Bytes: h.Size(path)})
		}
	}
	return items, err
}
