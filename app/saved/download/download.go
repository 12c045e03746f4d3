// Package download makes a bundle from what the publishers of Kubernetes, containerd, runc and the CNI plugins offer.
package download

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/saved/bundle"
)

// Request describes a bundle, and where its parts come from.
type Request struct {
	output.BundleOf
	// Images includes SandboxImage.
	Images       []string
	SandboxImage string
	Mirrors      Mirrors
	// Files holds local files that take the place of a download, by the name of a program's release or of an image.
	Files map[string]string
}

// Check spells out the names of the images, and refuses a request that cannot be met or that has a part with no effect.
func (r *Request) Check() (err error) {
	if err := bundle.CheckVersions(r.BundleOf); err != nil {
		return report.Usage.WithFix(err, "correct the flag, or leave it out for the default")
	}
	releases := lo.Map(r.releases(), func(each release, _ int) string { return each.name })
	files := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(r.Files)) {
		path := r.Files[name]
		if !slices.Contains(releases, name) {
			if name, err = bundle.ImageName(name); err != nil || strings.HasSuffix(name, ":latest") && !lo.HasKey(r.Files, name) {
				return report.Usage.WithFix(fmt.Errorf("--file: nothing in a bundle has the name given for %s", path),
					"name one of %s, or an image with its tag", strings.Join(releases, ", "))
			}
			r.Images = append(r.Images, name)
		}
		files[name] = path
	}
	for i, image := range r.Images {
		if r.Images[i], err = bundle.ImageName(image); err != nil {
			return report.Usage.WithFix(err, "write it as REGISTRY/PATH:TAG")
		}
	}
	r.Images, r.Files = lo.Uniq(r.Images), files
	if r.SandboxImage, err = bundle.ImageName(r.SandboxImage); err != nil {
		return err
	}
	return r.Mirrors.check(lo.Map(r.releases(), func(each release, _ int) string { return each.location }), r.Images)
}

// job is one bundle in the making.
type job struct {
	Request
	*host.Host
	// dir holds what has been fetched, by its checksum, until the bundle is whole.
	dir      string
	manifest bundle.Manifest
	// local says where each file of the manifest lies meanwhile.
	local map[string]string
}

// Create writes the bundle at path. It goes on with what a run that failed or was killed has fetched.
func Create(ctx context.Context, h *host.Host, r Request, path string) error {
	if h.Exists(path) && !bundle.Resembles(h, path) {
		return report.Usage.WithFix(fmt.Errorf("%s exists, and is not a bundle", path), "name another file, or remove that one")
	}
	for _, file := range r.Files {
		if _, err := os.Stat(h.Path(file)); err != nil {
			return report.Usage.WithFix(fmt.Errorf("--file: %w", err), "name a file that exists")
		}
	}
	j := &job{Request: r, Host: h, dir: path + ".slipway-parts", local: map[string]string{}}
	j.manifest = bundle.Manifest{BundleOf: r.BundleOf, SandboxImage: r.SandboxImage}
	if err := h.Quietly().MakeDir(ctx, j.dir, 0o700); err != nil {
		return err
	}
	for _, each := range r.releases() {
		if err := j.fetch(ctx, each.name, func() error { return j.addRelease(ctx, each) }); err != nil {
			return err
		}
	}
	for _, image := range r.Images {
		if err := j.fetch(ctx, image, func() error { return j.addImage(ctx, image) }); err != nil {
			return err
		}
	}
	err := h.WriteStream(ctx, path, host.Public, func(w io.Writer) error {
		return bundle.Write(w, j.manifest, func(name string) (io.ReadCloser, error) { return os.Open(h.Path(j.local[name])) })
	})
	if err != nil {
		return err
	}
	return h.Quietly().RemoveTree(ctx, j.dir)
}

// fetch reports one release or image, and gives advice to an error that has none.
func (j *job) fetch(ctx context.Context, name string, add func() error) error {
	change := host.Change{Verb: host.Download, Target: name}
	if path, isLocal := j.Files[name]; isLocal {
		change = host.Change{Verb: host.Add, Target: name + " from " + path}
	}
	err := j.Apply(ctx, change, add)
	if _, isDisk := errors.AsType[*os.PathError](err); err == nil || isDisk || len(report.Explain(err).Fixes) > 0 {
		return err
	}
	return report.DownloadFailed.WithFix(err, "%s", advice(err))
}

// list adds a file that lies at local to the bundle.
func (j *job) list(file output.BundleFile, local string) {
	if !lo.HasKey(j.local, file.Path) {
		j.manifest.Files, j.local[file.Path] = append(j.manifest.Files, file), local
	}
}

// Outline is as much of the bundle's manifest as is known before any download, for a dry run.
func (r *Request) Outline() bundle.Manifest {
	return bundle.Manifest{
		BundleOf: r.BundleOf, SandboxImage: r.SandboxImage,
		Images: lo.Map(r.Images, func(name string, _ int) output.BundleImage { return output.BundleImage{Name: name} }),
		Files: lo.Map(bundle.Programs, func(name string, _ int) output.BundleFile {
			return output.BundleFile{Path: bundle.ProgramDir + name, SHA256: "unknown"}
		}),
	}
}
