package bundle

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	oci "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/samber/lo"

	"slipway/api/output"
)

// nameAnnotation is where containerd's import finds the name of an image.
const nameAnnotation = "io.containerd.image.name"

// WriteImages writes the named images as an OCI archive, which containerd can import.
func (b *Bundle) WriteImages(w io.Writer, names []string) error {
	images := lo.Filter(b.Images, func(image output.BundleImage, _ int) bool { return slices.Contains(names, image.Name) })
	index := oci.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: oci.MediaTypeImageIndex}
	for _, image := range images {
		of := digest.Digest(image.Digest)
		index.Manifests = append(index.Manifests, oci.Descriptor{
			MediaType: image.MediaType, Digest: of, Size: b.entries[BlobPath(of)].size,
			Annotations: map[string]string{nameAnnotation: image.Name, oci.AnnotationRefName: image.Name},
		})
	}
	indexText, indexErr := json.Marshal(index)
	layoutText, layoutErr := json.Marshal(oci.ImageLayout{Version: oci.ImageLayoutVersion})
	blobs, err := b.blobsOf(images)
	if err := errors.Join(err, indexErr, layoutErr); err != nil {
		return err
	}
	archive := tar.NewWriter(w)
	if err := errors.Join(addBytes(archive, oci.ImageLayoutFile, layoutText), addBytes(archive, oci.ImageIndexFile, indexText)); err != nil {
		return err
	}
	for _, path := range blobs {
		if err := add(archive, path, b.entries[path].size, b.Content(path)); err != nil {
			return err
		}
	}
	return archive.Close()
}

// blobsOf returns the paths of all that the images consist of, each once.
func (b *Bundle) blobsOf(images []output.BundleImage) (paths []string, err error) {
	for _, image := range images {
		var manifest oci.Manifest
		path := BlobPath(digest.Digest(image.Digest))
		text, err := b.document(path)
		if err == nil {
			err = json.Unmarshal(text, &manifest)
		}
		if err != nil {
			return nil, fmt.Errorf("the image %s: %w", image.Name, err)
		}
		paths = append(paths, path)
		for _, part := range append(manifest.Layers, manifest.Config) {
			if file, found := b.File(BlobPath(part.Digest)); !found || file.Size != part.Size {
				return nil, fmt.Errorf("the image %s lacks its part %q", image.Name, part.Digest)
			}
			paths = append(paths, BlobPath(part.Digest))
		}
	}
	return lo.Uniq(paths), nil
}
