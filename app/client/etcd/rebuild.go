package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/samber/lo"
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

// LogRoom is what a new member takes for its log: one segment in use, and one in reserve.
const LogRoom = 128 << 20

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
		info, err := os.Stat(source.Path)
		if err == nil {
			err = h.CheckRoom(s.DataDir, info.Size()+LogRoom, "etcd's new data")
		}
		if err != nil {
			return err
		}
		return s.restore(ctx, h, source, snapshot.RestoreConfig{
			OutputDataDir: h.Path(s.staging()),
			Name:          s.Name, PeerURLs: []string{s.PeerURL}, InitialCluster: s.Name + "=" + s.PeerURL, InitialClusterToken: rand.Text(),
			RevisionBump: source.bump(), MarkCompacted: true,
		})
	})
	if err != nil {
		// It may have filled the disk of a member that still runs.
		return errors.Join(err, h.Quietly().RemoveTree(context.WithoutCancel(ctx), s.staging()))
	}
	return h.Quietly().WriteFile(ctx, host.Secret(s.staging()+"/member"+labelFile, []byte(source.Label)))
}

// restore gives etcd's library only the source's outline, since it would map all of a database into memory, and adds the keys afterwards.
// It turns the panics and fatal log lines with which both libraries meet a bad database into errors.
func (s Store) restore(ctx context.Context, h *host.Host, source Source, config snapshot.RestoreConfig) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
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
	if !source.IsDatabase {
		if err := verifySnapshot(source.Path); err != nil {
			return err
		}
	}
	from, err := openDatabase(source.Path)
	if err != nil {
		return err
	}
	defer from.Close()
	outline, err := h.Scratch(s.DataDir)
	if err != nil {
		return err
	}
	defer outline.Close()
	if err := from.copyOutline(ctx, outline.Path()); err != nil {
		return err
	}
	config.SnapshotPath, config.SkipHashCheck = outline.Path(), true
	if err := snapshot.NewV3(logger).Restore(config); err != nil {
		return err
	}
	return from.copyKeys(ctx, Store{Local: Local{DataDir: config.OutputDataDir}}.Database())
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
func (s Store) Members(h *host.Host) (Members, error) {
	contents, err := Inspect(h, s.Database())
	return contents.Members, err
}
