package resolve

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

// machine has a kubelet that runs the script, or none if that is "".
func machine(t *testing.T, script string) *host.Host {
	t.Helper()
	programs := t.TempDir()
	t.Setenv("PATH", programs)
	if script != "" {
		if err := os.WriteFile(filepath.Join(programs, "kubelet"), []byte("#!/bin/sh\n"+script+"\n"), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return host.New(t.TempDir(), report.Discard())
}

const kubelet133 = "echo Kubernetes v1.33.4"

func TestVersionWithoutALabel(t *testing.T) {
	for _, c := range []struct{ kubelet, text, want, wantErr string }{
		{kubelet133, "", "v1.33.4", ""},
		{kubelet133, "1.34.3", "v1.34.3", ""},
		{"", "", release.Newest().String(), ""},
		{"echo broken >&2; exit 1", "", "", "broken"},
		{kubelet133, "one", "", "one"},
	} {
		got, err := Version(t.Context(), machine(t, c.kubelet), c.text)
		checkRelease(t, c.text, got, err, c.want, c.wantErr)
	}
}

func TestLabels(t *testing.T) {
	published := map[string]string{
		"/stable.txt": "v1.35.1\n", "/stable-1.33.txt": "v1.33.9\n", "/stable-1.34.txt": "v1.34.5", "/latest-1.34.txt": strings.Repeat("<html>", 1000),
	}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if text, found := published[r.URL.Path]; found {
			fmt.Fprint(w, text)
		} else {
			http.NotFound(w, r)
		}
	}))
	defer site.Close()
	for _, c := range []struct{ name, path, label, want, wantErr string }{
		{"a named minor", "", "stable-1.34", "v1.34.5", ""},
		{"no minor beyond the kubelet's", "", "stable", "v1.33.9", ""},
		{"unpublished", "", "stable-1.36", "", "404"},
		{"not a version", "", "latest-1.34", "", "html"},
		{"no answer, and the kubelet fits", "/gone", "stable-1.33", "v1.33.4", ""},
		{"no answer, and any minor fits", "/gone", "stable-1", "v1.33.4", ""},
		{"no answer for another minor", "/gone", "stable-1.34", "", "stable-1.34"},
	} {
		got, err := labelled(t.Context(), machine(t, kubelet133), site.URL+c.path, c.label)
		checkRelease(t, c.name, got, err, c.want, c.wantErr)
	}
}

func checkRelease(t *testing.T, name string, got release.Release, err error, want, wantErr string) {
	t.Helper()
	switch {
	case wantErr != "" && (err == nil || !strings.Contains(err.Error(), wantErr) || len(err.Error()) > 2*maxLabelSize):
		t.Errorf("%s: want a short error with %q, got %v", name, wantErr, err)
	case wantErr == "" && err != nil:
		t.Errorf("%s: %v", name, err)
	case wantErr == "" && got.String() != want:
		t.Errorf("%s: got %s, want %s", name, got, want)
	}
}

func TestRegistrationFollowsTheKubeletsFlags(t *testing.T) {
	registration := api.NodeRegistration{KubeletExtraArgs: api.Args{
		{Name: "hostname-override", Value: "deck"}, {Name: "container-runtime-endpoint", Value: "unix:///run/other.sock"},
	}}
	if err := Registration(machine(t, ""), &registration); err != nil || registration.Name != "deck" || registration.CRISocket != "unix:///run/other.sock" {
		t.Errorf("got %+v, %v", registration, err)
	}
}
