// Package cache builds and keeps what lab hosts are made of: a Debian root
// filesystem, the binaries of Kubernetes, etcd, CoreDNS and containerd, and their images.
package cache

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Cache is a directory of artifacts. An artifact that exists is complete.
type Cache struct {
	dir string
	log io.Writer
}

// Locate returns the cache that $SLIPWAY_LAB_DIR names, or else the one in the
// user's cache directory. Progress goes to log.
func Locate(log io.Writer) (Cache, error) {
	dir := os.Getenv("SLIPWAY_LAB_DIR")
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return Cache{}, fmt.Errorf("set SLIPWAY_LAB_DIR: %w", err)
		}
		dir = filepath.Join(base, "slipway-lab")
	}
	dir, err := filepath.Abs(dir)
	return Cache{dir: dir, log: log}, err
}

// Programs is the layer over RootFS that holds Kubernetes, etcd, CoreDNS and containerd.
func (c Cache) Programs() string { return filepath.Join(c.dir, "programs") }

// Disks holds the hosts' own files. It is in the cache because hard links to
// an image store cannot cross filesystems.
func (c Cache) Disks() string { return filepath.Join(c.dir, "disks") }

// Bundles holds those that the product has made. Hosts see it under the same name.
func (c Cache) Bundles() string { return filepath.Join(c.dir, "bundles") }

func (c Cache) scratch() string { return filepath.Join(c.dir, "scratch") }

// ensure builds the directory target unless it exists. The builder fills a
// scratch directory that is renamed on success, so a kill leaves no half artifact.
func (c Cache) ensure(what, target string, build func(dir string) error) error {
	if exists(target) {
		return nil
	}
	started := time.Now()
	_, _ = fmt.Fprintf(c.log, "lab: preparing %s\n", what)
	dir, err := os.MkdirTemp(c.scratch(), "")
	if err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	if err := build(dir); err != nil {
		return fmt.Errorf("prepare %s: %w", what, err)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	if err := os.Rename(dir, target); err != nil {
		return err
	}
	_, _ = fmt.Fprintf(c.log, "lab: prepared %s in %s\n", what, time.Since(started).Round(time.Second))
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// fingerprint names an artifact after its inputs, so that a change rebuilds it.
func fingerprint(inputs ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	return fmt.Sprintf("%x", sum[:4])
}

// command returns a command that does not outlive this process.
func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = time.Second
	return cmd
}

// run stays quiet on success, and otherwise quotes the end of the output.
func run(cmd *exec.Cmd) error {
	const quoted = 4096
	output, err := cmd.CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, output[max(0, len(output)-quoted):])
	}
	return nil
}
