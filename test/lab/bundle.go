package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"

	"slipway/test/lab/internal/cache"
)

const ballastImage = "lab.test/ballast:1"

var bundling sync.Mutex

// WithBallast makes a bundle larger by an image of that many random bytes.
func WithBallast(bytes int64) Option { return func(s *spec) { s.ballast = bytes } }

// Bundle returns the path of a bundle of the version and the runtime that the options name, which is the same on the machine and on
// its hosts. The product's `bundle create` makes it, from Publishers on loopback, once for each build of the product. It does not hold the lab.
func Bundle(ctx context.Context, log io.Writer, options ...Option) (string, error) {
	bundling.Lock()
	defer bundling.Unlock()
	c, cacheErr := cache.Locate(log)
	product, productErr := productPath()
	program, err := os.ReadFile(product)
	if err := errors.Join(cacheErr, productErr, err); err != nil {
		return "", fmt.Errorf("build bin/slipway or set SLIPWAY_BIN: %w", err)
	}
	wanted := newSpec(options)
	stem := filepath.Join(c.Bundles(), fmt.Sprintf("%s-containerd-%s+%dMiB-", wanted.version(), wanted.containerd.Version(), wanted.ballast>>20))
	path := fmt.Sprintf("%s%.4x.tar", stem, sha256.Sum256(append(program, c.Site(wanted.site())...)))
	if exists(path) {
		return path, nil
	}
	// The pattern is well formed.
	outdated, _ := filepath.Glob(stem + "*")
	for _, each := range outdated {
		err = errors.Join(err, os.RemoveAll(each))
	}
	return path, errors.Join(err, os.MkdirAll(c.Bundles(), 0o755), createBundle(ctx, c, wanted, product, path, log))
}

func createBundle(ctx context.Context, c cache.Cache, wanted spec, product, path string, log io.Writer) (err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	publishers, err := servePublishers(ctx, c, wanted, listener, listener.Addr().String())
	if err != nil {
		return err
	}
	defer publishers.Close()
	args := append([]string{"bundle", "create", path}, publishers.Flags...)
	if wanted.ballast > 0 {
		if err := publishers.addBallast(ctx, wanted.ballast); err != nil {
			return err
		}
		args = append(args, "--image="+ballastImage)
	}
	ca := path + ".ca"
	defer func() { err = errors.Join(err, os.Remove(ca)) }()
	cmd := exec.CommandContext(ctx, product, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{"SSL_CERT_FILE=" + ca}, log, log
	return errors.Join(os.WriteFile(ca, publishers.CA, 0o644), cmd.Run())
}

func (p *Publishers) addBallast(ctx context.Context, bytes int64) error {
	image, err := random.Image(bytes, 1)
	if err != nil {
		return err
	}
	var config *v1.ConfigFile
	if config, err = image.ConfigFile(); err != nil {
		return err
	}
	config.OS, config.Architecture = "linux", runtime.GOARCH
	if image, err = mutate.ConfigFile(image, config); err != nil {
		return err
	}
	return p.add(ctx, ballastImage, image)
}
