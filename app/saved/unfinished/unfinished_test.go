package unfinished

import (
	"reflect"
	"strings"
	"testing"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

func TestMarkerLastsFromWriteToRemove(t *testing.T) {
	h := host.New(t.TempDir(), report.Discard())
	wantNone := func(when string) {
		t.Helper()
		if marker, err := Read(h); marker != nil || err != nil {
			t.Errorf("%s: %v, %v", when, marker, err)
		}
	}
	want := Marker{FormatVersion: formatVersion, Command: "init", KubernetesVersion: "v1.34.3", ServiceSubnet: "10.96.0.0/12", EtcdDataDir: "/var/lib/etcd"}
	if err := want.Write(t.Context(), h.AsDryRun()); err != nil {
		t.Fatal(err)
	}
	wantNone("after a dry run")

	if err := want.Write(t.Context(), h); err != nil {
		t.Fatal(err)
	}
	if got, err := Read(h); err != nil || !reflect.DeepEqual(got, &want) {
		t.Errorf("read back %v, %v", got, err)
	}
	if err := Remove(t.Context(), h); err != nil {
		t.Fatal(err)
	}
	wantNone("after Remove")
}

func TestDoubtfulMarkerProvesNothing(t *testing.T) {
	for _, content := range []string{"", "{", "{}", "null", `{"formatVersion": 2, "command": "init"}`} {
		h := host.New(t.TempDir(), report.Discard())
		if err := h.WriteFile(t.Context(), host.File{Path: Path, Data: []byte(content), Mode: host.Private}); err != nil {
			t.Fatal(err)
		}
		if marker, err := Read(h); marker != nil || err == nil || !strings.Contains(err.Error(), Path) {
			t.Errorf("%q gives %v, %v", content, marker, err)
		}
	}
}
