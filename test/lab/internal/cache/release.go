package cache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"runtime"
	"strings"
)

const officialReleases = "https://dl.k8s.io/release"

// downloadRelease fetches a version's binaries and checks each against its published SHA-256.
func downloadRelease(ctx context.Context, releases, version, dir string) error {
	for _, name := range kubernetesBinaries {
		url := fmt.Sprintf("%s/v%s/bin/linux/%s/%s", releases, version, runtime.GOARCH, name)
		checksum, err := get(ctx, url+".sha256")
		if err != nil {
			return err
		}
		binary, err := get(ctx, url)
		if err != nil {
			return err
		}
		want, _, _ := strings.Cut(strings.TrimSpace(string(checksum)), " ")
		if got := fmt.Sprintf("%x", sha256.Sum256(binary)); got != want {
			return fmt.Errorf("%s has checksum %s, but %q is published", url, got, want)
		}
		if err := writeProgram(filepath.Join(dir, name), bytes.NewReader(binary)); err != nil {
			return err
		}
	}
	return nil
}

func get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
