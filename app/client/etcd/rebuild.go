package etcd

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"slipway/app/base/host"
)

// Source is what a store is rebuilt from.
type Source struct {
	// Path is where this process can open a snapshot, or else a stopped member's database.
	Path       string
	IsDatabase bool
	// Age is how long the cluster may have gone on since.
	Age time.Duration
	// Label is kept with the data, for Store.Label.
	Label string
}

// bump lifts the revision above any that a client can have seen: etcd takes far fewer than a million
// writes a second. Growing with the age, it also lifts a second restore of one backup above the first.
func (s Source) bump() uint64 { return 1_000_000_000 + uint64(max(s.Age.Microseconds(), 0)) }

const labelFile = "/slipway-label"

// Label returns the Source's label, or "" for data that Stage did not make.
func (s Store) Label(h *host.Host) string {
	label, _ := h.ReadFile(s.member() + labelFile)
	return string(label)
}

// Stage builds the data of a new cluster whose only member is this one. It leaves the present data alone.
// The cluster gets an ID of its own, so a member of the old one that comes back is turned away.
func (s Store) Stage(ctx context.Context, h *host.Host, source Source) error {
	if err := h.MakeDir(ctx, s.DataDir, 0o700); err != nil {
		return err
	}
	if err := h.Quietly().RemoveTree(ctx, s.staging()); err != nil {
		return err
	}
	err := h.Apply(ctx, host.Change{Verb: host.Create, Target: "etcd's new data in " + s.staging()}, func() error {
		return restore(snapshot.RestoreConfig{
			SnapshotPath: source.Path, SkipHashCheck: source.IsDatabase, OutputDataDir: h.Path(s.staging()),
			Name: s.Name, PeerURLs: []string{s.PeerURL}, InitialCluster: s.Name + "=" + s.PeerURL, InitialClusterToken: rand.Text(),
			RevisionBump: source.bump(), MarkCompacted: true,
		})
	})
	if err != nil {
		// It may have filled the disk of a member that still runs.
		return errors.Join(err, h.Quietly().RemoveTree(context.WithoutCancel(ctx), s.staging()))
	}
	return h.Quietly().WriteFile(ctx, host.Secret(s.staging()+"/member"+labelFile, []byte(source.Label)))
}

// restore turns the library's panics and fatal log lines, with which it meets a bad database, into errors.
func restore(config snapshot.RestoreConfig) (err error) {
	var said strings.Builder
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message", ConsoleSeparator: " "})
	logger := zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(&said)), zap.PanicLevel), zap.WithFatalHook(zapcore.WriteThenPanic))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
			if said.Len() > 0 {
				err = errors.New(strings.TrimSpace(said.String()))
			}
		}
	}()
	if err := snapshot.NewV3(logger).Restore(config); err != nil {
		return err
	}
	return trim(Store{Local: Local{DataDir: config.OutputDataDir}}.Database())
}

// Swap puts the staged data in the place of the present data, which it keeps under a name that ends in stamp.
// Etcd must be stopped, and have no manifest: for a moment there is no data, and it would start an empty cluster.
func (s Store) Swap(ctx context.Context, h *host.Host, stamp string) error {
	if HasData(h, s.DataDir) {
		if err := h.Rename(ctx, s.member(), vacant(h, s.member()+".before-"+stamp)); err != nil {
			return err
		}
	}
	if err := h.Rename(ctx, s.staging()+"/member", s.member()); err != nil {
		return err
	}
	return s.Settle(ctx, h, stamp)
}

// Swapping reports whether a Swap was killed while there was no data.
func (s Store) Swapping(h *host.Host) bool {
	return !HasData(h, s.DataDir) && h.Exists(s.staging()+"/member"+labelFile)
}

// Settle is the end of Swap, and can be repeated: it puts the log where etcd looks for it, and hands the data to etcd's user.
func (s Store) Settle(ctx context.Context, h *host.Host, stamp string) error {
	if err := s.moveLog(ctx, h, stamp); err != nil {
		return err
	}
	if s.owner != nil && s.owner.RunAsUser != nil {
		for _, dir := range lo.Compact([]string{s.member(), s.DataDir, s.walDir}) {
			if err := h.Grant(ctx, dir, int(*s.owner.RunAsUser), int(lo.FromPtr(s.owner.RunAsGroup)), 0o700); err != nil {
				return err
			}
		}
	}
	return h.Quietly().RemoveTree(ctx, s.staging())
}

// moveLog copies, since the log's directory is there to be on another disk. A new log is one file.
func (s Store) moveLog(ctx context.Context, h *host.Host, stamp string) error {
	const first = "/0000000000000000-0000000000000000.wal"
	built := s.member() + "/wal" + first
	if s.walDir == "" || !h.Exists(built) {
		return nil
	}
	names, err := s.segments(h)
	if err != nil {
		return err
	}
	aside := vacant(h, s.walDir+"/before-"+stamp)
	for _, name := range names {
		if err := h.Rename(ctx, filepath.Join(s.walDir, name), filepath.Join(aside, name)); err != nil {
			return err
		}
	}
	err = h.WriteStream(ctx, s.walDir+first, host.Private, func(w io.Writer) error {
		file, err := os.Open(h.Path(built))
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(w, file)
		return err
	})
	if err != nil {
		return err
	}
	return h.Quietly().RemoveFile(ctx, built)
}

func vacant(h *host.Host, path string) string {
	name := path
	for n := 2; h.Exists(name); n++ {
		name = fmt.Sprintf("%s.%d", path, n)
	}
	return name
}

// Members reads the cluster's members from the database of a member that is stopped.
func (s Store) Members(h *host.Host) (members Members, err error) {
	db, err := bolt.Open(h.Path(s.Database()), host.Private, &bolt.Options{ReadOnly: true, Timeout: callTimeout})
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", s.Database(), err)
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		bucket := tx.Bucket([]byte("members"))
		if bucket == nil {
			return fmt.Errorf("%s lists no members", s.Database())
		}
		return bucket.ForEach(func(_, value []byte) error {
			members = append(members, Member{})
			return json.Unmarshal(value, &members[len(members)-1])
		})
	})
	return members, err
}

const (
	// revisionSize is that of a key in the bucket of revisions. The key of a deletion is one byte longer.
	revisionSize = 17
	// batchSize bounds the memory that a copy takes.
	batchSize = 2 << 20
)

// trim rewrites a database without its history, its free pages and its alarms. Left to compact the history itself,
// a restored etcd can grow past a quota that its data fitted. An alarm would outlive the member that raised it.
func trim(path string) error {
	from, err := bolt.Open(path, host.Private, &bolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := bolt.Open(path+".trimmed", host.Private, &bolt.Options{NoSync: true})
	if err != nil {
		return err
	}
	err = from.View(func(tx *bolt.Tx) error {
		current, err := currentRevisions(tx.Bucket([]byte("key")))
		return errors.Join(err, tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return copyBucket(to, name, bucket.Cursor(), func(key []byte) bool {
				return string(name) != "alarm" && (string(name) != "key" || current[string(key)])
			})
		}))
	})
	if err := errors.Join(err, to.Sync(), to.Close()); err != nil {
		return err
	}
	return os.Rename(path+".trimmed", path) //nolint:forbidigo // It runs inside Host.Apply, on the staged copy.
}

// currentRevisions finds the newest revision of each key that has not been deleted.
func currentRevisions(revisions *bolt.Bucket) (map[string]bool, error) {
	current, seen, cursor := map[string]bool{}, map[string]bool{}, revisions.Cursor()
	var entry mvccpb.KeyValue
	for revision, value := cursor.Last(); revision != nil; revision, value = cursor.Prev() {
		entry.Key = entry.Key[:0]
		if err := entry.Unmarshal(value); err != nil {
			return nil, err
		}
		if !seen[string(entry.Key)] {
			seen[string(entry.Key)], current[string(revision)] = true, len(revision) == revisionSize
		}
	}
	return current, nil
}

func copyBucket(to *bolt.DB, name []byte, cursor *bolt.Cursor, keep func(key []byte) bool) (err error) {
	key, value := cursor.First()
	for more := true; more && err == nil; more = key != nil {
		err = to.Update(func(tx *bolt.Tx) error {
			bucket, err := tx.CreateBucketIfNotExists(name)
			for size := 0; key != nil && size < batchSize && err == nil; key, value = cursor.Next() {
				if bucket.FillPercent = 1; keep(key) {
					size, err = size+len(key)+len(value), bucket.Put(key, value)
				}
			}
			return err
		})
	}
	return err
}
