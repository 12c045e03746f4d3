package lab

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	certutil "k8s.io/client-go/util/cert"

	"slipway/test/lab/internal/cache"
)

// RegistryHost is where hosts reach a Registry, and so the imageRepository for it.
const RegistryHost = "10.77.0.254:5000"

const registryPort = 5000

// Registry serves the lab's images over TLS, at the paths that they have on their own registries.
type Registry struct {
	// CA is what a client must trust, in PEM.
	CA      []byte
	cache   cache.Cache
	images  http.Handler
	server  *http.Server
	handler atomic.Pointer[http.Handler]
}

// ServeRegistry serves the images of the given versions from this process, until Close.
func (l *Lab) ServeRegistry(ctx context.Context, versions ...string) (*Registry, error) {
	quiet := log.New(io.Discard, "", 0)
	r := &Registry{cache: l.cache, images: registry.New(registry.Logger(quiet))}
	r.Intercept(nil)
	for _, version := range versions {
		if err := r.addImages(ctx, version); err != nil {
			return nil, err
		}
	}
	gateway, _, _ := net.SplitHostPort(RegistryHost)
	identity, chain, err := selfSigned(gateway)
	if err != nil {
		return nil, err
	}
	listener, err := l.Listen(registryPort)
	if err != nil {
		return nil, err
	}
	r.CA = chain
	r.server = &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { (*r.handler.Load()).ServeHTTP(w, request) }),
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{identity}},
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          quiet,
	}
	// Serving ends only with Close.
	go func() { _ = r.server.ServeTLS(listener, "", "") }()
	return r, nil
}

// selfSigned returns a server's identity for an IP address, and the PEM that a client must trust.
func selfSigned(address string) (identity tls.Certificate, chain []byte, err error) {
	chain, key, err := certutil.GenerateSelfSignedCertKey(address, nil, nil)
	if err == nil {
		identity, err = tls.X509KeyPair(chain, key)
	}
	return identity, chain, err
}

func (r *Registry) addImages(ctx context.Context, version string) error {
	if _, err := r.cache.Prepare(ctx, newSpec([]Option{WithVersion(version)}).needs()); err != nil {
		return err
	}
	images, err := r.cache.Pack(version)
	return errors.Join(err, r.push(ctx, images))
}

// AddConformanceImages serves what the tests of a host from WithConformance ask for.
func (r *Registry) AddConformanceImages(ctx context.Context, version string) error {
	images, err := r.cache.PackConformance(ctx, version)
	return errors.Join(err, r.push(ctx, images))
}

func (r *Registry) push(ctx context.Context, images map[string]v1.Image) error {
	loopback := httptest.NewServer(r.images)
	defer loopback.Close()
	for reference, image := range images {
		_, path, _ := strings.Cut(reference, "/")
		// With an imageRepository, kubeadm looks for CoreDNS at the top.
		for _, path := range slices.Compact([]string{path, strings.TrimPrefix(path, "coredns/")}) {
			tag, err := name.NewTag(loopback.Listener.Addr().String() + "/" + path)
			if err == nil {
				err = remote.Write(tag, image, remote.WithContext(ctx))
			}
			if err != nil {
				return fmt.Errorf("push %s: %w", reference, err)
			}
		}
	}
	return nil
}

// Intercept puts a handler in front of the images, in place of any earlier one. nil serves them plainly.
func (r *Registry) Intercept(wrap func(images http.Handler) http.Handler) {
	handler := r.images
	if wrap != nil {
		handler = wrap(handler)
	}
	r.handler.Store(&handler)
}

// Close stops the registry and ends its connections.
func (r *Registry) Close() error { return r.server.Close() }

const registryConfigs = "/etc/containerd/certs.d/"

// TrustRegistry makes the host's runtime expect ca at RegistryHost.
func (h *Host) TrustRegistry(ca []byte) error {
	return h.WriteFile(registryConfigs+RegistryHost+"/ca.crt", ca, 0o644)
}

// UseMirror makes the host's runtime ask the registry for the images of registry.k8s.io and lab.test.
func (h *Host) UseMirror(r *Registry) error {
	config := fmt.Appendf(nil, "[host.\"https://%s\"]\n  capabilities = [\"pull\", \"resolve\"]\n  ca = \"%s%[1]s/ca.crt\"\n", RegistryHost, registryConfigs)
	return errors.Join(
		h.TrustRegistry(r.CA),
		h.WriteFile(registryConfigs+"registry.k8s.io/hosts.toml", config, 0o644),
		h.WriteFile(registryConfigs+"lab.test/hosts.toml", config, 0o644),
	)
}
