package cache

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// The versions of runc and the CNI plugins in the root filesystem, which stand in for their publishers' builds.
const (
	RuncVersion       = "1.1.5"
	CNIPluginsVersion = "1.1.1"
)

// NameAnnotation holds the name of each image in a site's directory "images", which is an OCI layout.
const NameAnnotation = "org.opencontainers.image.ref.name"

// Site is a directory in which dl.k8s.io and github.com hold a node's programs, under the names and with the checksum files of those hosts.
func (c Cache) Site(needs Needs) string {
	name := fmt.Sprintf("%s-containerd-%s-%s", needs.Kubernetes[0], needs.Containerd.Version(), fingerprint(c.stores(), flannel.dir))
	return filepath.Join(c.dir, "sites", name)
}

func (c Cache) prepareSite(ctx context.Context, needs Needs) error {
	version := needs.Kubernetes[0]
	return c.ensure("the publishers' files for "+version, c.Site(needs), func(dir string) error {
		return errors.Join(c.publishPrograms(ctx, dir, version, needs.Containerd), c.publishImages(filepath.Join(dir, "images"), version))
	})
}

func (c Cache) publishPrograms(ctx context.Context, dir, version string, line Containerd) (err error) {
	const arch = runtime.GOARCH
	// publish makes a file with a command, whose last argument becomes its path, and writes its checksum in the form that format gives sum and name.
	publish := func(file, checksums, format string, args ...string) {
		file = filepath.Join(dir, file)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(file), 0o755), run(command(ctx, args[0], append(args[1:], file)...)))
		content, readErr := os.ReadFile(file)
		err = errors.Join(err, readErr, writeText(filepath.Join(filepath.Dir(file), checksums), fmt.Sprintf(format, sha256.Sum256(content), filepath.Base(file))))
	}
	for _, name := range []string{"kubelet", "kubectl"} {
		publish(fmt.Sprintf("dl.k8s.io/release/v%s/bin/linux/%s/%s", version, arch, name), name+".sha256", "%[1]x",
			"cp", "--dereference", filepath.Join(c.Programs(), KubernetesDir(version), name))
	}
	archive := fmt.Sprintf("containerd-static-%s-linux-%s.tar.gz", line.Version(), arch)
	publish("github.com/containerd/containerd/releases/download/v"+line.Version()+"/"+archive, archive+".sha256sum", "%x  %s",
		"tar", "--directory", c.Programs()+line.Dir(), `--transform=s|^\.|bin|`, ".", "--create", "--gzip", "--file")
	publish("github.com/opencontainers/runc/releases/download/v"+RuncVersion+"/runc."+arch, "runc.sha256sum",
		"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n"+fmt.Sprintf("%x", sha256.Sum256(nil))+"  runc.s390x\n%x  %s\n-----BEGIN PGP SIGNATURE-----",
		"cp", filepath.Join(c.RootFS(), "usr/sbin/runc"))
	archive = fmt.Sprintf("cni-plugins-linux-%s-v%s.tgz", arch, CNIPluginsVersion)
	publish("github.com/containernetworking/plugins/releases/download/v"+CNIPluginsVersion+"/"+archive, archive+".sha256", "%x  %s",
		"tar", "--directory", filepath.Join(c.RootFS(), "usr/lib/cni"), ".", "--create", "--gzip", "--file")
	return err
}

func (c Cache) publishImages(dir, version string) error {
	images, err := c.Pack(version)
	if err != nil {
		return err
	}
	made, err := c.recipe(FlannelImage)
	if err == nil {
		images[FlannelImage], err = packer{}.image(FlannelImage, made)
	}
	stored, layoutErr := layout.Write(dir, empty.Index)
	if err := errors.Join(err, layoutErr); err != nil {
		return err
	}
	for name, image := range images {
		platform := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
		if err := stored.AppendImage(image, layout.WithPlatform(platform), layout.WithAnnotations(map[string]string{NameAnnotation: name})); err != nil {
			return err
		}
	}
	return nil
}
