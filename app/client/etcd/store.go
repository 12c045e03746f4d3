package etcd

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

// defaultQuota is etcd's own.
const defaultQuota = 2 << 30

// Local is the member that a manifest describes.
type Local struct {
	Name, PeerURL, DataDir string
	ClientURLs             []string
	// Quota is the size of the database at which the member stops the cluster's writes.
	Quota int64
	certs pki.Dir
}

// LocalOf reads the member from its pod.
func LocalOf(pod *corev1.Pod) Local {
	args := manifest.Args(pod)
	local := Local{Name: args.Get("name"), DataDir: manifest.EtcdDataDir(pod), certs: api.DefaultCertificatesDir, Quota: defaultQuota}
	local.PeerURL, _, _ = strings.Cut(args.Get("initial-advertise-peer-urls"), ",")
	local.ClientURLs = strings.Split(args.Get("advertise-client-urls"), ",")
	if quota, _ := strconv.ParseInt(args.Get("quota-backend-bytes"), 0, 64); quota > 0 {
		local.Quota = quota
	} else if quota < 0 {
		local.Quota = math.MaxInt64
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == "etcd-certs" && volume.HostPath != nil {
			local.certs = pki.Dir(filepath.Dir(filepath.Clean(volume.HostPath.Path)))
		}
	}
	return local
}

// HasData reports whether a member has ever run on the data directory.
func HasData(h *host.Host, dataDir string) bool { return dataDir != "" && h.Exists(dataDir+"/member") }

// Store is a member's data on disk. New data is built beside the old and then renamed into place,
// all inside the data directory, which may be a mount point.
type Store struct {
	Local
	// walDir is set if the log is kept outside the data directory.
	walDir string
	owner  *corev1.PodSecurityContext
}

// StoreOf returns the store of an etcd pod.
func StoreOf(pod *corev1.Pod) Store {
	store := Store{Local: LocalOf(pod), owner: pod.Spec.SecurityContext}
	if dir := manifest.FileOf(pod, "wal-dir"); dir != store.member()+"/wal" {
		store.walDir = dir
	}
	return store
}

func (s Store) member() string { return filepath.Join(s.DataDir, "member") }

func (s Store) staging() string { return filepath.Join(s.DataDir, ".rebuilding") }

// LogDir is where the member keeps its write-ahead log.
func (s Store) LogDir() string { return cmp.Or(s.walDir, s.member()+"/wal") }

// Database is the file in which the member keeps its keys.
func (s Store) Database() string { return s.member() + "/snap/db" }

// largestFile is the size of the database, or of the one that the leader is sending.
func (s Store) largestFile(h *host.Host) (size int64) {
	entries, _ := os.ReadDir(h.Path(filepath.Dir(s.Database())))
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size = max(size, info.Size())
		}
	}
	return size
}

// DatabaseOpen looks for the lock that a running etcd holds on its database.
func (s Store) DatabaseOpen(h *host.Host) bool {
	database, err := os.Open(h.Path(s.Database()))
	if err != nil {
		return false
	}
	defer database.Close()
	return errors.Is(unix.Flock(int(database.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Erase empties the data directory, and then the log's if that is elsewhere. The caller has stopped the member.
func (s Store) Erase(ctx context.Context, h *host.Host) error {
	if err := h.Empty(ctx, s.DataDir); err != nil || s.walDir == "" {
		return err
	}
	// A directory with no log in it was never etcd's, or is done with.
	segments, err := s.segments(h)
	if err != nil || len(segments) == 0 {
		return err
	}
	if !h.DryRun() && slices.ContainsFunc(segments, func(name string) bool { return segmentOpen(h, filepath.Join(s.walDir, name)) }) {
		h.Log.Warnf("leaving %s: an etcd that is not this node's pod is running on it", s.walDir)
		return nil
	}
	return h.Empty(ctx, s.walDir)
}

// segments names the files of the log in walDir.
func (s Store) segments(h *host.Host) ([]string, error) {
	names, err := h.List(s.walDir)
	return slices.DeleteFunc(names, func(name string) bool { return filepath.Ext(name) != ".wal" }), err
}

// getOpenFileLock is Linux's F_OFD_GETLK, for which a build for macOS has no name.
const getOpenFileLock = 36

// segmentOpen looks for the lock that a running etcd holds on its log, which is of another kind than the database's.
func segmentOpen(h *host.Host, path string) bool {
	segment, err := os.Open(h.Path(path))
	if err != nil {
		return false
	}
	defer segment.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(segment.Fd(), getOpenFileLock, &lock) == nil && lock.Type != unix.F_UNLCK
}
