package cache

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// libraryDirs are Debian's on the architectures that Kubernetes is mostly run on.
var libraryDirs = []string{"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"}

// layer collects the files of an image. Loaders and libraries come from rootFS,
// so that images do not depend on what the machine has installed.
type layer struct {
	rootFS string
	files  map[string][]byte
	links  map[string]string
	// modes holds those that are not 0755.
	modes map[string]int64
}

func newLayer(rootFS string) *layer {
	return &layer{rootFS: rootFS, files: map[string][]byte{}, links: map[string]string{}, modes: map[string]int64{}}
}

// addProgram adds a Go binary of the machine as name, with the loader and
// libraries that it may need. It cannot be asked which: conda-forge's packaging
// leaves section headers that debug/elf rejects.
func (l *layer) addProgram(name, source string) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	l.files[name] = content
	return errors.Join(l.addLibrary("libc.so.6"), l.addLibrary("libpthread.so.0"), l.addLibrary("libresolv.so.2"))
}

// addDebian adds programs or libraries of the root filesystem, with all they need to run.
func (l *layer) addDebian(names ...string) error {
	for _, name := range names {
		if _, added := l.files[name]; added {
			continue
		}
		content, err := readInRoot(l.rootFS, name)
		if err != nil {
			return err
		}
		if err := l.addELF(name, content); err != nil {
			return err
		}
	}
	return nil
}

func (l *layer) addELF(name string, content []byte) error {
	l.files[name] = content
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, segment := range file.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		loader, err := io.ReadAll(segment.Open())
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if err := l.addDebian(strings.TrimRight(string(loader), "\x00")); err != nil {
			return err
		}
	}
	libraries, err := file.ImportedLibraries()
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, library := range libraries {
		if err := l.addLibrary(library); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (l *layer) addLibrary(library string) error {
	for _, dir := range libraryDirs {
		if err := l.addDebian(path.Join(dir, library)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("the root filesystem has no %s", library)
}

// pack returns the layer as a tar archive, the same bytes for the same content.
func (l *layer) pack() ([]byte, error) {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(l.files)) {
		if err := archive.WriteHeader(&tar.Header{Name: name[1:], Size: int64(len(l.files[name])), Mode: cmp.Or(l.modes[name], 0o755)}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(l.files[name]); err != nil {
			return nil, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.links)) {
		link := &tar.Header{Typeflag: tar.TypeSymlink, Name: name[1:], Linkname: l.links[name], Mode: 0o777}
		if err := archive.WriteHeader(link); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return packed.Bytes(), err
}

// readInRoot reads a file as a process confined to root would, absolute symbolic links included.
func readInRoot(root, name string) ([]byte, error) {
	dir, err := os.Open(root)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(int(dir.Fd()), name, &how)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root + name, Err: err}
	}
	file := os.NewFile(uintptr(fd), name)
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}
