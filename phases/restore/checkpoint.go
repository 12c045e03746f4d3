package restore

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/etcd"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/app/saved/backup"
	"slipway/app/saved/checkpoint"
)

// goesBack leaves out the credentials: renewed ones serve both versions.
func goesBack(entry checkpoint.Entry) bool {
	return filepath.Dir(entry.Path) == manifest.Dir || filepath.Dir(entry.Path) == kubelet.Dir
}

// readCheckpoint makes an archive of the checkpoint. It needs none of the files that a killed run may have moved aside.
func (s *Restore) readCheckpoint(ctx context.Context, h *host.Host) error {
	saved, before := s.Checkpoint, h.Trial()
	s.archive = &backup.Backup{}
	for _, entry := range saved.Files {
		if entry.Absent || !goesBack(entry) {
			continue
		}
		file, err := saved.Saved(h, entry)
		if err == nil {
			err = before.WriteFile(ctx, file)
		}
		if err != nil {
			return err
		}
		s.archive.Files = append(s.archive.Files, backup.File{Path: file.Path, Data: file.Data, Mode: file.Mode})
	}
	self, err := node.Local(before)
	if err != nil {
		return err
	}
	pod, err := manifest.Read(before, release.Etcd)
	if err != nil {
		return err
	}
	if s.archive.File(kubelet.ConfigFile) == nil {
		return fmt.Errorf("%s has no copy of %s", saved.Dir, kubelet.ConfigFile)
	}
	contents, err := etcd.Inspect(h, saved.SnapshotPath())
	s.archive.Cluster, s.revision = self.Cluster, contents.Revision
	s.archive.BackupOf = output.BackupOf{
		ID: saved.Dir, Created: saved.Created, Node: self.Registration.Name, Address: self.Local.AdvertiseAddress, KubernetesVersion: saved.From,
		Etcd: &output.BackupEtcd{DataDir: manifest.EtcdDataDir(pod), Members: lo.Map(contents.Members, func(m etcd.Member, _ int) output.BackupMember {
			return output.BackupMember{Name: m.Label(), PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs}
		})},
	}
	return err
}

func (s *Restore) addedSinceCheckpoint() []string {
	return lo.FilterMap(s.Checkpoint.Files, func(entry checkpoint.Entry, _ int) (string, bool) { return entry.Path, entry.Absent && goesBack(entry) })
}

// showLostWrites asks this node's member what has been written since the snapshot.
func (s *Restore) showLostWrites(ctx context.Context, h *host.Host) {
	created := s.archive.Created
	h.Log.Warnf("every write to the cluster since %s, %s ago, will be lost: new objects go, changed ones go back, and deleted ones return",
		created.Format(time.RFC3339), time.Since(created).Round(time.Second))
	prefix := "/" + strings.Trim(lo.CoalesceOrEmpty(manifest.Args(s.pods[release.APIServer]).Get("etcd-prefix"), "registry"), "/") + "/"
	client, err := etcd.Connect(h, s.pods[release.Etcd], node.MemberTimeout)
	var keys []string
	if err == nil {
		defer client.Close()
		keys, err = client.ChangedSince(ctx, h, prefix, s.revision)
	}
	if err != nil {
		h.Log.Warnf("those writes cannot be listed: %v", err)
	} else if lines := summarize(keys, prefix); lines != nil {
		h.Log.Warnf("these were made or changed since, besides events and leases:\n  %s", strings.Join(lines, "\n  "))
	}
}

// summarize gives a line for each resource, with the names of its first objects.
func summarize(keys []string, prefix string) (lines []string) {
	names := map[string][]string{}
	for _, key := range keys {
		resource, name, _ := strings.Cut(strings.TrimPrefix(key, prefix), "/")
		// A resource that is not built in lies below its group.
		if kind, rest, hasKind := strings.Cut(name, "/"); hasKind && strings.Contains(resource, ".") {
			resource, name = kind+"."+resource, rest
		}
		// Etcd knows Nodes by their former name.
		resource = lo.Ternary(resource == "minions", "nodes", resource)
		names[resource] = append(names[resource], name)
	}
	for _, resource := range lo.Without(slices.Sorted(maps.Keys(names)), "events", "leases", "masterleases", "peerserverleases") {
		lines = append(lines, resource+": "+report.List(names[resource]))
	}
	return lines
}
