package cache

import (
	"bytes"
	"crypto/sha256"
	"io"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// recipe is the content of an image.
type recipe struct {
	layers              []*layer
	entrypoint, command []string
}

// packer makes images, and compresses a layer only once however many of them have it.
type packer map[[sha256.Size]byte]v1.Layer

func (p packer) image(name string, made recipe) (v1.Image, error) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: made.entrypoint,
			Cmd:        made.command,
			Env:        []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"},
			// The label gives each tag its own image ID, so that removing one leaves the others.
			Labels: map[string]string{"org.opencontainers.image.ref.name": name},
		},
	})
	if err != nil {
		return nil, err
	}
	layers := make([]v1.Layer, len(made.layers))
	for i, files := range made.layers {
		if layers[i], err = p.layer(files); err != nil {
			return nil, err
		}
	}
	return mutate.AppendLayers(image, layers...)
}

func (p packer) layer(files *layer) (v1.Layer, error) {
	archive, err := files.pack()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(archive)
	if p[sum] == nil {
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }
		p[sum], err = tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
	}
	return p[sum], err
}
