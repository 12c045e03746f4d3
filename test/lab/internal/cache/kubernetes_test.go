package cache

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// releaseServer serves 1.34.3, with each binary's name as its content. It
// alters the binary called corrupt after taking its checksum.
func releaseServer(t *testing.T, corrupt string) string {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/v1.34.3/bin/linux/"+runtime.GOARCH+"/", func(w http.ResponseWriter, r *http.Request) {
		body, isChecksum := strings.CutSuffix(path.Base(r.URL.Path), ".sha256")
		if isChecksum {
			body = fmt.Sprintf("%x\n", sha256.Sum256([]byte(body)))
		} else if body == corrupt {
			body += "!"
		}
		_, _ = io.WriteString(w, body)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func TestFetchKubernetes(t *testing.T) {
	supplied := t.TempDir()
	err := os.Mkdir(filepath.Join(supplied, "1.30.0"), 0o755)
	for _, name := range kubernetesBinaries {
		err = errors.Join(err, os.WriteFile(filepath.Join(supplied, "1.30.0", name), []byte(name), 0o644))
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct{ supplied, version, corrupt, wantErr string }{
		"download":             {version: "1.34.3"},
		"wrong checksum":       {version: "1.34.3", corrupt: "kubelet", wantErr: "kubelet has checksum"},
		"unknown release":      {version: "1.30.0", wantErr: "404"},
		"directory":            {version: "1.30.0", supplied: supplied},
		"incomplete directory": {version: "1.34.3", supplied: supplied, wantErr: "SLIPWAY_LAB_KUBERNETES"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", t.TempDir()) // so that no other source can stand in for a bad download
			t.Setenv("SLIPWAY_LAB_KUBERNETES", test.supplied)
			dir := t.TempDir()

			err := Cache{log: io.Discard}.fetchKubernetes(t.Context(), releaseServer(t, test.corrupt), test.version, dir)

			if test.wantErr != "" {
				if err == nil || !strings.Contains(err.Error(), test.wantErr) || exists(filepath.Join(dir, "kubelet")) {
					t.Fatalf("got error %v, want %q and no kubelet", err, test.wantErr)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			for _, name := range kubernetesBinaries {
				if content, err := os.ReadFile(filepath.Join(dir, name)); string(content) != name {
					t.Errorf("%s holds %q (error: %v)", name, content, err)
				}
			}
		})
	}
}
