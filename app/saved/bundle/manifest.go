// Package bundle is the file that takes a node's programs and images to a machine with no network.
//
// It is a plain tar archive of bundle.json, the SHA-256 of that in bundle.json.sha256, and the files that bundle.json lists.
package bundle

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/output"
	"slipway/api/release"
)

const (
	// FormatVersion changes when an older slipway could not use a bundle.
	FormatVersion = 1
	manifestPath  = "bundle.json"
	checksumPath  = manifestPath + ".sha256"

	// ProgramDir holds Programs.
	ProgramDir = "bin/"
	// PluginDir holds the CNI plugins.
	PluginDir = "cni/"
	blobDir   = "blobs/sha256/"
)

var (
	// ContainerdPrograms are those that come together.
	ContainerdPrograms = []string{"containerd", "containerd-shim-runc-v2", "ctr"}
	// Programs are in every bundle.
	Programs = append([]string{"runc", "kubelet", "kubectl"}, ContainerdPrograms...)
	// Architectures are those for which all publishers build.
	Architectures = []string{"amd64", "arm64"}

	// neededPlugins are those that containerd and the pod network call.
	neededPlugins = []string{"loopback", "bridge", "host-local", "portmap"}
	pluginPath    = regexp.MustCompile(`^` + PluginDir + `\w[\w.-]*$`)
)

// Manifest is bundle.json.
type Manifest struct {
	FormatVersion int `json:"formatVersion"`
	output.BundleOf
	// SandboxImage is the one of Images that the runtime runs for each pod.
	SandboxImage string               `json:"sandboxImage"`
	Files        []output.BundleFile  `json:"files"`
	Images       []output.BundleImage `json:"images"`
}

// BlobPath is where a bundle has a part of an image.
func BlobPath(of digest.Digest) string { return blobDir + strings.TrimPrefix(string(of), "sha256:") }

// ImageName returns a name as a runtime lists it, such as docker.io/library/nginx:latest for nginx.
func ImageName(text string) (string, error) {
	named, err := reference.ParseDockerRef(text)
	if err != nil {
		return "", fmt.Errorf("%q is not the name of an image: %w", text, err)
	}
	return named.String(), nil
}

// File returns the entry for a path.
func (m Manifest) File(path string) (output.BundleFile, bool) {
	return lo.Find(m.Files, func(file output.BundleFile) bool { return file.Path == path })
}

// ImageNames lists the images.
func (m Manifest) ImageNames() []string {
	return lo.Map(m.Images, func(image output.BundleImage, _ int) string { return image.Name })
}

// ProgramSums gives the SHA-256 of each program and plugin, by its path.
func (m Manifest) ProgramSums() map[string]string {
	return lo.FilterSliceToMap(m.Files, func(file output.BundleFile) (string, string, bool) {
		return file.Path, file.SHA256, !strings.HasPrefix(file.Path, blobDir)
	})
}

// ID is the same for two manifests only if they have the same content.
func (m Manifest) ID() string {
	// What was read from JSON can be marshalled.
	text, _ := json.Marshal(m)
	return digest.FromBytes(text).Encoded()
}

// Size is that of all files whose paths begin with prefix.
func (m Manifest) Size(prefix string) int64 {
	return lo.SumBy(m.Files, func(file output.BundleFile) int64 {
		return lo.Ternary(strings.HasPrefix(file.Path, prefix), file.Size, 0)
	})
}

// ImagesSize is that of the images, as they are compressed.
func (m Manifest) ImagesSize() int64 { return m.Size(blobDir) }

func (m Manifest) String() string {
	return fmt.Sprintf("Kubernetes %s for %s, with containerd %s, runc %s and CNI plugins %s",
		m.KubernetesVersion, m.Architecture, m.ContainerdVersion, m.RuncVersion, m.CNIPluginsVersion)
}

// CheckVersions fails unless this slipway can set up a node with such software.
func CheckVersions(of output.BundleOf) error {
	_, err := release.Parse(of.KubernetesVersion)
	if !slices.Contains(Architectures, of.Architecture) {
		err = errors.Join(err, fmt.Errorf("the architecture is %s, not %q", strings.Join(Architectures, " or "), of.Architecture))
	}
	for _, part := range [][2]string{{"containerd", of.ContainerdVersion}, {"runc", of.RuncVersion}, {"the CNI plugins", of.CNIPluginsVersion}} {
		if parsed, parseErr := version.ParseSemantic(part[1]); parseErr != nil || parsed.String() != part[1] {
			err = errors.Join(err, fmt.Errorf("%q is not a full version of %s", part[1], part[0]))
		} else if part[0] == "containerd" && parsed.LessThan(release.OldestContainerd) {
			err = errors.Join(err, fmt.Errorf("containerd %s cannot pin images, which it can from %s", parsed, release.OldestContainerd))
		}
	}
	return err
}

// check makes every name in the manifest safe to use in a path, a config or a command.
func (m Manifest) check() error {
	if err := CheckVersions(m.BundleOf); err != nil {
		return err
	}
	for _, file := range m.Files {
		isProgram := file.Path == ProgramDir+path.Base(file.Path) && slices.Contains(Programs, path.Base(file.Path))
		isBlob := file.Path == blobDir+file.SHA256
		if !isProgram && !isBlob && !pluginPath.MatchString(file.Path) || digest.SHA256.Validate(file.SHA256) != nil {
			return fmt.Errorf("it lists %q, which has no place on a node", file.Path)
		}
	}
	for dir, names := range map[string][]string{ProgramDir: Programs, PluginDir: neededPlugins} {
		for _, name := range names {
			if _, found := m.File(dir + name); !found {
				return fmt.Errorf("it lacks %s", dir+name)
			}
		}
	}
	for _, image := range m.Images {
		if name, _ := ImageName(image.Name); name == "" || name != image.Name {
			return fmt.Errorf("%q is not the full name of an image", image.Name)
		}
	}
	if !slices.Contains(m.ImageNames(), m.SandboxImage) {
		return fmt.Errorf("it lacks its sandbox image %q", m.SandboxImage)
	}
	return nil
}
