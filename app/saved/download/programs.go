package download

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/web"
	"slipway/app/saved/bundle"
)

// KubernetesSite is the location below which Kubernetes publishes its programs, and the versions behind its labels.
const KubernetesSite = "dl.k8s.io/release"

const maxChecksums = 1 << 20

// release is one file of a publisher.
type release struct {
	name string
	// location and checksums are each a host and a path.
	location, checksums string
	// placeOf is nil for a file that is one program. For an archive, it gives a member's path in the bundle, or "".
	placeOf func(member *tar.Header) string
}

func (r *Request) releases() []release {
	kubernetes := fmt.Sprintf("%s/%s/bin/linux/%s/", KubernetesSite, r.KubernetesVersion, r.Architecture)
	containerd := fmt.Sprintf("github.com/containerd/containerd/releases/download/v%s/containerd-static-%[1]s-linux-%s.tar.gz", r.ContainerdVersion, r.Architecture)
	runc := fmt.Sprintf("github.com/opencontainers/runc/releases/download/v%s/runc.", r.RuncVersion)
	plugins := fmt.Sprintf("github.com/containernetworking/plugins/releases/download/v%s/cni-plugins-linux-%s-v%[1]s.tgz", r.CNIPluginsVersion, r.Architecture)
	return []release{
		{"kubelet", kubernetes + "kubelet", kubernetes + "kubelet.sha256", nil},
		{"kubectl", kubernetes + "kubectl", kubernetes + "kubectl.sha256", nil},
		{"containerd", containerd, containerd + ".sha256sum", placeOfContainerd},
		{"runc", runc + r.Architecture, runc + "sha256sum", nil},
		{"cni-plugins", plugins, plugins + ".sha256", placeOfPlugin},
	}
}

func placeOfContainerd(member *tar.Header) string {
	if name := path.Base(member.Name); slices.Contains(bundle.ContainerdPrograms, name) {
		return bundle.ProgramDir + name
	}
	return ""
}

// placeOfPlugin leaves out the licence and the README.
func placeOfPlugin(member *tar.Header) string {
	if member.Mode&0o100 == 0 {
		return ""
	}
	return bundle.PluginDir + path.Base(member.Name)
}

func (j *job) addRelease(ctx context.Context, r release) (err error) {
	local, source := j.Files[r.name], "local"
	if local == "" {
		if local, err = j.downloadRelease(ctx, r); err != nil {
			return err
		}
		source = "https://" + r.location
	}
	file, err := os.Open(j.Path(local))
	if err != nil {
		return err
	}
	defer file.Close()
	if r.placeOf == nil {
		return j.addProgram(ctx, bundle.ProgramDir+r.name, source, file)
	}
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return report.Usage.WithFix(fmt.Errorf("it is not a .tar.gz archive: %w", err), "give the publisher's %s", path.Base(r.location))
	}
	archive := tar.NewReader(unpacked)
	for {
		member, err := archive.Next()
		if err != nil {
			return report.Except(err, io.EOF)
		}
		if place := r.placeOf(member); place != "" && member.Typeflag == tar.TypeReg {
			if err := j.addProgram(ctx, place, source, archive); err != nil {
				return err
			}
		}
	}
}

func (j *job) downloadRelease(ctx context.Context, r release) (local string, err error) {
	from, client := j.Mirrors.URL(r.location), j.Mirrors.Client(r.location)
	var published []byte
	err = retry(ctx, j.Log, path.Base(r.checksums), func(ctx context.Context) (bool, error) {
		published, err = web.Get(ctx, client, j.Mirrors.URL(r.checksums).String(), "", stallTime, maxChecksums)
		return false, err
	})
	if err != nil {
		return "", err
	}
	sum := checksumOf(path.Base(r.location), string(published))
	if sum == "" {
		return "", fmt.Errorf("%s holds no checksum of %s", j.Mirrors.URL(r.checksums).Redacted(), path.Base(r.location))
	}
	return j.get(ctx, client.Do, from, sum, r.name)
}

// Client returns the one that can fetch a location from its mirror. Only that of a directory can read local files.
func (m Mirrors) Client(location string) *http.Client {
	if m.URL(location).Scheme == "file" {
		return &http.Client{Transport: http.NewFileTransport(http.Dir("/"))}
	}
	return http.DefaultClient
}

// checksumOf finds a file's line in the output of sha256sum, which may be signed, or takes a checksum that stands alone.
func checksumOf(name, published string) string {
	for line := range strings.Lines(published) {
		fields := strings.Fields(line)
		if len(fields) == 0 || digest.SHA256.Validate(fields[0]) != nil {
			continue
		}
		if len(fields) == 1 || path.Base(strings.TrimPrefix(fields[1], "*")) == name {
			return fields[0]
		}
	}
	return ""
}

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

func (j *job) addProgram(ctx context.Context, place, source string, content io.Reader) error {
	const machineOffset = 18
	buffered := bufio.NewReader(content)
	header, err := buffered.Peek(machineOffset + 2)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err != nil || !strings.HasPrefix(string(header), elf.ELFMAG) || elf.Machine(binary.LittleEndian.Uint16(header[machineOffset:])) != machines[j.Architecture] {
		return report.Usage.WithFix(fmt.Errorf("%s is not a Linux program for %s", path.Base(place), j.Architecture), "give the file for that architecture, or name the right one with --arch")
	}
	file, sum := output.BundleFile{Path: place, Source: source}, digest.SHA256.Digester()
	local := filepath.Join(j.dir, place)
	err = j.Quietly().WriteStream(ctx, local, host.Private, func(w io.Writer) (err error) {
		file.Size, err = io.Copy(io.MultiWriter(w, sum.Hash()), buffered)
		return err
	})
	file.SHA256 = sum.Digest().Encoded()
	j.list(file, local)
	return err
}
