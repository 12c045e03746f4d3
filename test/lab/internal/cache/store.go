package cache

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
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

// Store is a /var/lib/containerd in which the images of some Kubernetes versions are already unpacked.
type Store struct {
	Dir      string
	Versions []string
}

// stores holds a Store for each set of versions that has been asked for. They share their files by hard links.
func (c Cache) stores() string {
	inputs := []string{imageRevision, pauseScript, kubeProxyScript, c.RootFS(), coreDNS.dir}
	for _, server := range etcds {
		inputs = append(inputs, server.dir)
	}
	slices.Sort(inputs)
	return filepath.Join(c.dir, "images-"+fingerprint(inputs...))
}

func (c Cache) store(versions []string) Store {
	sorted := slices.Compact(slices.Sorted(slices.Values(versions)))
	return Store{filepath.Join(c.stores(), strings.Join(sorted, "+")), sorted}
}

// largestStore returns the one with the most versions, of those that have only versions from among.
func (c Cache) largestStore(among []string) (largest Store) {
	// A cache that has no store yet has no such directory.
	entries, _ := os.ReadDir(c.stores())
	for _, entry := range entries {
		versions := strings.Split(entry.Name(), "+")
		if len(versions) > len(largest.Versions) && len(without(versions, among)) == 0 {
			largest = c.store(versions)
		}
	}
	return largest
}

func without(versions, others []string) []string {
	return slices.DeleteFunc(slices.Clone(versions), func(version string) bool { return slices.Contains(others, version) })
}

// prepareStore adds to a clone of the largest store that fits.
func (c Cache) prepareStore(ctx context.Context, wanted Store) error {
	return c.ensure("the images of "+strings.Join(wanted.Versions, ", "), wanted.Dir, func(dir string) error {
		// Writes that are still pending would stall the first cluster's etcd.
		defer syscall.Sync()
		base := c.largestStore(wanted.Versions)
		if base.Dir != "" {
			if err := base.Clone(dir); err != nil {
				return err
			}
		}
		for _, version := range without(wanted.Versions, base.Versions) {
			images, err := c.Pack(version)
			if err != nil {
				return err
			}
			if err := c.importImages(ctx, dir, images); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c Cache) importImages(ctx context.Context, store string, images map[string]v1.Image) error {
	tagged := map[name.Tag]v1.Image{}
	for reference, image := range images {
		tag, err := name.NewTag(reference)
		if err != nil {
			return err
		}
		tagged[tag] = image
	}
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() { written <- errors.Join(tarball.MultiWrite(tagged, writer), writer.Close()) }()

	cmd := command(ctx, "sh", "-ec", importScript, "import", c.RootFS(), store)
	cmd.Stdin = reader
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWNET
	cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	return errors.Join(run(cmd), reader.Close(), <-written)
}

// Clone hard-links the store's files into dir. Only its databases are ever changed in place, so only they are copied.
func (s Store) Clone(dir string) error {
	return filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := filepath.Join(dir, strings.TrimPrefix(path, s.Dir))
		switch {
		case entry.IsDir():
			return os.MkdirAll(target, 0o755)
		case filepath.Ext(path) == ".db":
			database, err := os.ReadFile(path)
			if err != nil {
				return err
			}
			return os.WriteFile(target, database, 0o600)
		default:
			return os.Link(path, target)
		}
	})
}
