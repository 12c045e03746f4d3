package reset

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cri"
	"slipway/app/machine/manifest"
	"slipway/internal/fixture"
)

func TestResetClearsASeparateLog(t *testing.T) {
	const (
		database = api.DefaultEtcdDataDir + "/member/snap/db"
		segment  = "/mnt/fast/wal/0000000000000000-0000000000000000.wal"
		other    = "/mnt/fast/wal/0.tmp"
		beside   = "/mnt/fast/other"
	)
	all := []string{database, segment, other, beside}
	for name, test := range map[string]struct {
		files, stay []string
		locked      string
		foreign     bool
	}{
		"the log goes with the data":   {files: all, stay: []string{beside}},
		"also after a kill in between": {files: []string{segment, other}},
		"a directory with no log":      {files: []string{database, other}, stay: []string{other}},
		"somebody else's manifest":     {files: all, stay: all, foreign: true},
		"an etcd runs on the data":     {files: all, stay: all, locked: database},
		"an etcd runs on the log":      {files: all, stay: []string{segment, other, beside}, locked: segment},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", t.TempDir())
			h, ctx := host.New(t.TempDir(), report.Discard()), t.Context()
			cfg := &api.Config{}
			cfg.Add(api.InitKind, api.ClusterKind)
			cfg.Default()
			cfg.Cluster.Etcd.Local.ExtraArgs = api.Args{{Name: "wal-dir", Value: "/fast/wal"}}
			pod := manifest.Render(cfg.Node(release.Newest()), release.Etcd, manifest.Facts{})
			container := manifest.Container(pod)
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: "fast", MountPath: "/fast"})
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "fast", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/mnt/fast"}}})
			if test.foreign {
				pod.Annotations = nil
			}
			runtime := cri.At(h, api.DefaultCRISocket)
			fixture.WritePod(t, h, pod)
			var err error
			for _, path := range test.files {
				err = errors.Join(err, h.WriteFile(ctx, host.File{Path: path, Mode: host.Private}))
			}
			if err != nil {
				t.Fatal(err)
			}
			if test.locked != "" {
				lockLikeEtcd(t, h.Path(test.locked))
			}
			cfg = &api.Config{Reset: &api.ResetConfiguration{}}
			cfg.Default()
			// No runtime answers, so an etcd on the data is one that cannot be stopped.
			if err := (&Reset{Config: cfg.Reset, runtime: runtime}).removeEtcdMember(ctx, h); (err != nil) != (test.locked == database) {
				t.Errorf("got the error %v", err)
			}
			if stay := slices.DeleteFunc(slices.Clone(test.files), func(path string) bool { return !h.Exists(path) }); !slices.Equal(stay, test.stay) {
				t.Errorf("%q stay, want %q", stay, test.stay)
			}
		})
	}
}

// lockLikeEtcd holds a segment of the log, or a database, with the calls that etcd uses.
func lockLikeEtcd(t *testing.T, path string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = file.Close() })
	if filepath.Ext(path) == ".wal" {
		err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	} else {
		err = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	}
	if err != nil {
		t.Fatal(err)
	}
}
