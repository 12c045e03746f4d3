package checkpoint

import (
	"errors"
	"io"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

const manifest = "/etc/kubernetes/manifests/etcd.yaml"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHost(t *testing.T) *host.Host {
	h := host.New(t.TempDir(), report.Discard())
	must(t, h.WriteFile(t.Context(), host.File{Path: manifest, Data: []byte("old"), Mode: 0o640}))
	return h
}

func database(text string, err error) *Snapshot {
	return &Snapshot{Size: int64(len(text)), Write: func(w io.Writer) error {
		_, writeErr := io.WriteString(w, text)
		return errors.Join(writeErr, err)
	}}
}

func TestALaterProcessFindsWhatWasSaved(t *testing.T) {
	h := newHost(t)
	must(t, (&Checkpoint{To: "v1.34.3"}).Save(t.Context(), h, "upgrade", []string{manifest, "/absent"}, database("keys", nil)))
	must(t, h.WriteFile(t.Context(), host.File{Path: manifest, Data: []byte("new"), Mode: host.Private}))

	found, err := Unfinished(h)
	must(t, err)
	if want := []Entry{{Path: "/absent", Mode: host.Private, Absent: true}, {Path: manifest, Mode: 0o640}}; !reflect.DeepEqual(found.Files, want) {
		t.Fatalf("got %+v", found)
	}
	file, err := found.Saved(h, found.Files[1])
	must(t, err)
	snapshot, err := h.ReadFile(found.SnapshotPath())
	must(t, err)
	if string(file.Data) != "old" || string(snapshot) != "keys" || h.Mode(found.Dir) != 0o700 {
		t.Errorf("got %q and %q in a directory with mode %s", file.Data, snapshot, h.Mode(found.Dir))
	}

	must(t, found.Mark(t.Context(), h, Done))
	if again, err := Unfinished(h); again != nil || err != nil {
		t.Errorf("a finished change is unfinished: %+v, %v", again, err)
	}
	must(t, os.Remove(h.Path(indexPath)))
	if list, err := List(h); list != nil || err != nil {
		t.Errorf("a node that was reset has checkpoints: %+v, %v", list, err)
	}
}

func TestAFailedSaveLeavesNothing(t *testing.T) {
	for want, snapshot := range map[string]*Snapshot{"cut short": database("ke", errors.New("cut short")), "MiB free": {Size: 1 << 60}} {
		h := newHost(t)
		if err := new(Checkpoint).Save(t.Context(), h, "upgrade", []string{manifest}, snapshot); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if left, _ := h.List(Root); len(left) > 0 || h.Exists(indexPath) {
			t.Errorf("left %q", left)
		}
	}
}

func TestFormatVersion1Opens(t *testing.T) {
	root := t.TempDir()
	must(t, os.CopyFS(root, os.DirFS("testdata/v1")))
	h := host.New(root, report.Discard())
	found, err := Unfinished(h)
	must(t, err)
	want := &Checkpoint{
		FormatVersion: 1, Command: "upgrade apply", State: Applying, Created: time.Date(2026, 12, 25, 8, 0, 0, 0, time.UTC), From: "v1.33.4", To: "v1.34.3",
		Files:     []Entry{{Path: manifest, Mode: 0o600}, {Path: "/var/lib/kubelet/instance-config.yaml", Mode: 0o600, Absent: true}},
		Resources: []string{"pods"}, HasSnapshot: true, EtcdStarted: true, Dir: Root + "/slipway-upgrade-2026-12-25-08-00-00.000",
	}
	if !reflect.DeepEqual(found, want) {
		t.Fatalf("got %#v", *found)
	}
	if file, err := found.Saved(h, found.Files[0]); err != nil || string(file.Data) != "kind: Pod\n" {
		t.Errorf("got %q, %v", file.Data, err)
	}

	must(t, os.WriteFile(h.Path(indexPath), []byte(`{"formatVersion": 2}`), 0o600))
	if _, err := List(h); err == nil || !strings.Contains(err.Error(), "newer slipway") {
		t.Errorf("a later format gives %v", err)
	}
}
