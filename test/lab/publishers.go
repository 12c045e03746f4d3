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
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"slipway/test/lab/internal/cache"
)

const publishersPort = 8443

// Publishers is one TLS server that stands in for dl.k8s.io, github.com and the registries, with the paths that those have.
type Publishers struct {
	// CA is what a client must trust, in PEM.
	CA []byte
	// Flags make `bundle create` or `prepare` take all from here, with BusyboxImage.
	Flags  []string
	images http.Handler
	server *httptest.Server
}

// ServePublishers serves hosts the files of the version and the runtime that the options name, until Close.
func (l *Lab) ServePublishers(ctx context.Context, options ...Option) (*Publishers, error) {
	listener, err := l.Listen(publishersPort)
	if err != nil {
		return nil, err
	}
	return servePublishers(ctx, l.cache, newSpec(options), listener, fmt.Sprintf("%s:%d", IPv4.address(gatewayNumber), publishersPort))
}

func (s spec) site() cache.Needs {
	return cache.Needs{Kubernetes: s.versions[:1], Containerd: s.containerd, Site: true}
}

// servePublishers takes the listener over. Clients reach that at address.
func servePublishers(ctx context.Context, c cache.Cache, wanted spec, listener net.Listener, address string) (*Publishers, error) {
	quiet := log.New(io.Discard, "", 0)
	p := &Publishers{images: registry.New(registry.Logger(quiet))}
	ip, _, _ := net.SplitHostPort(address)
	identity, ca, err := selfSigned(ip)
	if err == nil {
		_, err = c.Prepare(ctx, wanted.site())
	}
	site := c.Site(wanted.site())
	if err == nil {
		err = p.addStored(ctx, filepath.Join(site, "images"))
	}
	if err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	routes := http.NewServeMux()
	routes.Handle("/v2/", p.images)
	routes.Handle("/", http.FileServer(http.Dir(site)))
	p.server = &httptest.Server{Listener: listener, Config: &http.Server{Handler: routes, ErrorLog: quiet}, TLS: &tls.Config{Certificates: []tls.Certificate{identity}}}
	p.server.StartTLS()
	p.CA, p.Flags = ca, []string{
		"--kubernetes-version=v" + wanted.version(), "--containerd-version=" + wanted.containerd.Version(),
		"--runc-version=" + cache.RuncVersion, "--cni-plugins-version=" + cache.CNIPluginsVersion, "--image=" + cache.BusyboxImage,
	}
	for _, host := range []string{"dl.k8s.io", "github.com", "registry.k8s.io", "ghcr.io", "lab.test"} {
		p.Flags = append(p.Flags, fmt.Sprintf("--mirror=%s=https://%s/%[1]s", host, address))
	}
	return p, nil
}

func (p *Publishers) addStored(ctx context.Context, dir string) error {
	stored, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return err
	}
	index, err := stored.IndexManifest()
	if err != nil {
		return err
	}
	for _, entry := range index.Manifests {
		image, err := stored.Image(entry.Digest)
		if err == nil {
			err = p.add(ctx, entry.Annotations[cache.NameAnnotation], image)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add serves an image as the official ones are: in an index, beside one for another architecture.
func (p *Publishers) add(ctx context.Context, reference string, image v1.Image) error {
	loopback := httptest.NewServer(p.images)
	defer loopback.Close()
	tag, err := name.NewTag(loopback.Listener.Addr().String() + "/" + reference)
	if err != nil {
		return err
	}
	on := func(architecture string) v1.Descriptor {
		return v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}
	}
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: empty.Image, Descriptor: on("s390x")}, mutate.IndexAddendum{Add: image, Descriptor: on(runtime.GOARCH)})
	return remote.WriteIndex(tag, index, remote.WithContext(ctx))
}

// Close stops the server.
func (p *Publishers) Close() { p.server.Close() }
