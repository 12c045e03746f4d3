package bundle

import (
	"archive/tar"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// maxDocument bounds what is read into memory: the bundle's manifest, and those of images.
const maxDocument = 4 << 20

// Bundle is an open bundle, all of which has been verified.
type Bundle struct {
	Manifest
	file    *os.File
	entries map[string]entry
}

// entry is where a file lies in the archive.
type entry struct{ offset, size int64 }

// Open reads a whole bundle, and fails unless each byte of each file is what its manifest says. The caller closes it.
func Open(ctx context.Context, h *host.Host, path string) (*Bundle, error) {
	return open(ctx, h, path, func(b *Bundle) error { return b.verify(ctx) })
}

// ReadManifest says what a bundle claims to hold, and verifies none of that.
func ReadManifest(ctx context.Context, h *host.Host, path string) (Manifest, error) {
	b, err := open(ctx, h, path, (*Bundle).readManifest)
	if err != nil {
		return Manifest{}, err
	}
	defer b.Close()
	return b.Manifest, nil
}

func open(ctx context.Context, h *host.Host, path string, read func(*Bundle) error) (*Bundle, error) {
	if info, err := os.Stat(h.Path(path)); err != nil || !info.Mode().IsRegular() {
		return nil, report.InvalidBundle.WithFix(fmt.Errorf("there is no file %q", path), "name a file that `slipway bundle create` has made; a bundle cannot be piped in")
	}
	file, err := os.Open(h.Path(path))
	if err != nil {
		return nil, fmt.Errorf("cannot read the bundle: %w", err)
	}
	defer h.Log.Waiting("verifying " + path).End()
	b := &Bundle{file: file, entries: map[string]entry{}}
	if err := read(b); err != nil {
		b.Close()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, report.InvalidBundle.WithFix(fmt.Errorf("the bundle %s cannot be used: %w", path, err), "copy it again, or make it again with this slipway's `bundle create`")
	}
	return b, nil
}

// Close releases the file.
func (b *Bundle) Close() { _ = b.file.Close() }

// Content returns one of the bundle's files. Many may be read at once.
func (b *Bundle) Content(path string) *io.SectionReader {
	return io.NewSectionReader(b.file, b.entries[path].offset, b.entries[path].size)
}

// Resembles reports whether a file begins as a bundle does.
func Resembles(h *host.Host, path string) bool {
	file, err := os.Open(h.Path(path))
	if err != nil {
		return false
	}
	defer file.Close()
	header, err := tar.NewReader(file).Next()
	return err == nil && header.Name == manifestPath
}

func (b *Bundle) verify(ctx context.Context) error {
	if err := b.readManifest(); err != nil {
		return err
	}
	for name := range b.entries {
		if _, listed := b.File(name); !listed && name != manifestPath && name != checksumPath {
			return fmt.Errorf("it holds %q, which its %s does not list", name, manifestPath)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.NumCPU(), 4))
	for _, file := range b.Files {
		group.Go(func() error {
			if _, found := b.entries[file.Path]; !found {
				return fmt.Errorf("it is cut short, or has lost %s", file.Path)
			} else if ctx.Err() != nil {
				return ctx.Err()
			}
			sum, err := host.SumOf(b.Content(file.Path))
			if err == nil && (sum != file.SHA256 || b.entries[file.Path].size != file.Size) {
				err = fmt.Errorf("%s does not match its checksum, so it is damaged or has been altered", file.Path)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	_, err := b.blobsOf(b.Images)
	return err
}

func (b *Bundle) findEntries() error {
	archive := tar.NewReader(b.file)
	for {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && len(b.entries) == 0:
			return errors.New("it is not a tar archive; if you have compressed it, unpack that first")
		case errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("it is cut short")
		case err != nil:
			return fmt.Errorf("it is damaged: %w", err)
		case !filepath.IsLocal(header.Name):
			return fmt.Errorf("the path %q leaves the archive", header.Name)
		case header.Typeflag == tar.TypeDir:
			continue
		case header.Typeflag != tar.TypeReg:
			return fmt.Errorf("%q is a link or a device, which could lead out of the archive", header.Name)
		}
		name := path.Clean(header.Name)
		if _, seen := b.entries[name]; seen {
			return fmt.Errorf("it holds %q twice", name)
		}
		// The reader has no buffer, so the file is at the start of the entry's content.
		offset, err := b.file.Seek(0, io.SeekCurrent)
		if err != nil {
			return err
		}
		b.entries[name] = entry{offset, header.Size}
	}
}

func (b *Bundle) readManifest() error {
	if err := b.findEntries(); err != nil {
		return err
	}
	text, err := b.document(manifestPath)
	if err != nil {
		return err
	}
	checksum, err := b.document(checksumPath)
	if err != nil {
		return err
	}
	if sum, _, _ := strings.Cut(string(checksum), " "); sum != digest.FromBytes(text).Encoded() {
		return fmt.Errorf("%s does not match its checksum, so it is damaged or has been altered", manifestPath)
	}
	// A later format may give a field another type, and the version is read all the same.
	err = json.Unmarshal(text, &b.Manifest)
	if b.FormatVersion > FormatVersion {
		return report.WithFix(fmt.Errorf("it has format %d, and this slipway reads %d", b.FormatVersion, FormatVersion), "use the slipway that made it")
	} else if err != nil || b.FormatVersion != FormatVersion {
		return fmt.Errorf("its %s is not that of a bundle", manifestPath)
	}
	return b.check()
}

func (b *Bundle) document(path string) ([]byte, error) {
	if _, found := b.entries[path]; !found {
		return nil, fmt.Errorf("it has no %s", path)
	}
	return io.ReadAll(io.LimitReader(b.Content(path), maxDocument))
}
