package cache

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"syscall"
)

// importScript runs the root filesystem ($1)'s containerd on a store ($2) for
// long enough to import the archive on standard input.
const importScript = `
mount --bind "$1" "$1"
cd "$1"
mount -t proc proc proc
mount -t tmpfs tmpfs run
mount -t tmpfs tmpfs opt
mount -t tmpfs tmpfs var
mkdir var/store
mount --bind "$2" var/store
printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >run/containerd.toml
chroot . containerd --config /run/containerd.toml --root /var/store --log-level error &
while [ ! -S run/containerd/containerd.sock ]; do kill -0 $!; sleep 0.1; done
chroot . ctr --namespace k8s.io images import -
kill $!
wait
`

// archiveEntry is one image in the manifest.json of a "docker save" archive.
type archiveEntry struct {
	Config   string
	RepoTags []string
	Layers   []string
}

// imageConfig is the part of an OCI image configuration that containerd needs.
type imageConfig struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Config       struct {
		Entrypoint []string `json:",omitempty"`
		Env        []string
		Labels     map[string]string
	} `json:"config"`
	RootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	} `json:"rootfs"`
}

func (c Cache) buildImageStore(ctx context.Context, dir string) error {
	images, err := c.allImages()
	if err != nil {
		return err
	}
	reader, writer := io.Pipe()
	packed := make(chan error, 1)
	go func() { packed <- errors.Join(c.writeArchive(writer, images), writer.Close()) }()

	cmd := command(ctx, "sh", "-ec", importScript, "import", c.RootFS(), dir)
	cmd.Stdin = reader
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWNET
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	return errors.Join(run(cmd), reader.Close(), <-packed)
}

// writeArchive streams the images in the format of "docker save".
func (c Cache) writeArchive(w io.Writer, images []string) error {
	archive := tar.NewWriter(w)
	written := map[string]bool{}
	addBlob := func(content []byte) (digest string, err error) {
		digest = fmt.Sprintf("%x", sha256.Sum256(content))
		if written[digest] {
			return digest, nil
		}
		written[digest] = true
		return digest, writeEntry(archive, digest, content)
	}
	var entries []archiveEntry
	for _, image := range images {
		entry, err := c.writeImage(image, addBlob)
		if err != nil {
			return fmt.Errorf("pack %s: %w", image, err)
		}
		entries = append(entries, entry)
	}
	manifest, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	return errors.Join(writeEntry(archive, "manifest.json", manifest), archive.Close())
}

func (c Cache) writeImage(image string, addBlob func([]byte) (string, error)) (archiveEntry, error) {
	files := newLayer(c.RootFS())
	entrypoint, err := c.fill(files, image)
	if err != nil {
		return archiveEntry{}, err
	}
	packed, err := files.pack()
	if err != nil {
		return archiveEntry{}, err
	}
	layerDigest, err := addBlob(packed)
	if err != nil {
		return archiveEntry{}, err
	}
	config := imageConfig{OS: "linux", Architecture: runtime.GOARCH}
	config.Config.Entrypoint = entrypoint
	config.Config.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/bin"}
	// The label gives each tag its own image ID, so that removing one leaves the others.
	config.Config.Labels = map[string]string{"org.opencontainers.image.ref.name": image}
	config.RootFS.Type = "layers"
	config.RootFS.DiffIDs = []string{"sha256:" + layerDigest}
	encoded, err := json.Marshal(config)
	if err != nil {
		return archiveEntry{}, err
	}
	configDigest, err := addBlob(encoded)
	return archiveEntry{Config: configDigest, RepoTags: []string{image}, Layers: []string{layerDigest}}, err
}
