// Package fleet brings many machines to what one file says. It decides from their facts, and leaves each change of a node to that node's own commands.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/load"
	"slipway/api/release"
	"slipway/api/validate"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/patch"
	"slipway/app/node/resolve"
	"slipway/app/saved/bundle"
)

// File is a cluster file, with all that it names on this machine.
type File struct {
	api.Fleet
	// Config holds the other documents as they were written, with no defaults.
	Config *api.Config
	// Version is the one that the config or the bundle names, or nil.
	Version *release.Release

	dir     string
	bundles map[string]*Bundle
}

// Bundle is one that the file names.
type Bundle struct {
	bundle.Manifest
	// ID is the manifest's.
	ID, path string
	// verify reads it whole, once.
	verify func() error
}

// Load reads a file, and returns its hosts, none of which has been reached yet. An unknown field is an error, since it may be a misspelt `state`.
func Load(ctx context.Context, h *host.Host, path string) (*Cluster, error) {
	data, problems := load.Read(path)
	if problems != nil {
		return nil, problems
	}
	fleet, cfg, problems := load.Fleet(path, data)
	problems = append(problems, load.Normalize(cfg)...)
	if fatal, _ := problems.Split(api.Error); fatal == nil {
		_, defaulted, _ := load.Fleet(path, data)
		// Its problems are those that have been reported above.
		_ = load.Normalize(defaulted)
		defaulted.Default()
		fleet.Default()
		problems = append(problems, validate.Fleet(fleet, defaulted)...)
	}
	if err := resolve.Report(h.Log, problems, api.Strict); err != nil {
		return nil, err
	}
	f := &File{Fleet: *fleet, Config: cfg, dir: filepath.Dir(path), bundles: map[string]*Bundle{}}
	stem := lo.Ternary(path == "-", "cluster", strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)))
	f.Kubeconfig = f.locate(cmp.Or(f.Kubeconfig, stem+".kubeconfig"))

	c := &Cluster{File: f}
	for _, entry := range f.Hosts {
		each := &Host{Host: entry}
		if entry.State == api.Present {
			if err := f.equip(ctx, h, each); err != nil {
				return nil, err
			}
		}
		c.Hosts = append(c.Hosts, each)
	}
	return c, f.findVersion()
}

// locate lets a relative path begin at the file, so that the working directory does not count.
func (f *File) locate(path string) string {
	return lo.Ternary(filepath.IsAbs(path), path, filepath.Join(f.dir, path))
}

// equip gives a host its bundle, patches and files. Its own replace the cluster's of the same name.
func (f *File) equip(ctx context.Context, h *host.Host, to *Host) (err error) {
	if path := cmp.Or(to.Bundle, f.Bundle); path != "" {
		if to.software, err = f.bundle(ctx, h, f.locate(path)); err != nil {
			return err
		}
	}
	for _, dir := range lo.Compact([]string{f.Patches, to.Patches}) {
		set, err := patch.Load(h.Silently(), f.locate(dir))
		if err != nil {
			return err
		}
		to.patches = lo.Assign(to.patches, lo.MapKeys(set.Files, func(_ []byte, path string) string { return filepath.Base(path) }))
	}
	byPath := map[string]host.File{}
	for _, each := range slices.Concat(f.Files, to.Files) {
		if each.Role != "" && each.Role != to.Role {
			continue
		}
		data, err := h.ReadFile(f.locate(each.Source))
		if err != nil {
			return report.InvalidConfig.WithFix(fmt.Errorf("cannot read the source of %s: %w", each.Path, err), "correct it in `files`; a relative path begins at the cluster file")
		}
		byPath[each.Path] = host.File{Path: each.Path, Data: data, Mode: lo.Must(each.Permissions()), Opaque: true}
	}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		to.files = append(to.files, byPath[path])
	}
	return nil
}

func (f *File) bundle(ctx context.Context, h *host.Host, path string) (*Bundle, error) {
	if f.bundles[path] == nil {
		manifest, err := bundle.ReadManifest(ctx, h, path)
		if err != nil {
			return nil, err
		}
		f.bundles[path] = &Bundle{Manifest: manifest, ID: manifest.ID(), path: path, verify: sync.OnceValue(func() error {
			whole, err := bundle.Open(ctx, h, path)
			if err == nil {
				whole.Close()
			}
			return err
		})}
	}
	return f.bundles[path], nil
}

func (f *File) findVersion() error {
	text, source := lo.FromPtr(f.Config.Cluster).KubernetesVersion, "kubernetesVersion"
	for _, path := range slices.Sorted(maps.Keys(f.bundles)) {
		if own := f.bundles[path].KubernetesVersion; text == "" {
			text, source = own, "the bundle "+path
		} else if own != text {
			return report.InvalidConfig.WithFix(fmt.Errorf("%s says %s, and the bundle %s holds %s", source, text, path, own),
				"name one version; with a bundle, kubernetesVersion may be left out")
		}
	}
	if text == "" {
		return nil
	}
	version, err := release.Parse(text)
	f.Version = &version
	return err
}

// registration is what the file says of a host's kubelet: the InitConfiguration for a control-plane host or the JoinConfiguration for a worker, and then its entry.
func (f *File) registration(of *Host) (registration api.NodeRegistration, patches api.Patches) {
	if template := f.Config.Init; of.Role == api.ControlPlane && template != nil {
		registration, patches = template.NodeRegistration, template.Patches
	} else if template := f.Config.Join; of.Role == api.Worker && template != nil {
		registration, patches = template.NodeRegistration, template.Patches
	}
	registration.Name, registration.KubeletExtraArgs = cmp.Or(of.Name, registration.Name), registration.KubeletExtraArgs.Override(of.KubeletExtraArgs)
	if of.Taints != nil {
		registration.Taints = of.Taints
	}
	return registration, patches
}

// errNoEndpoint is for a second control-plane node in a cluster that has no address for all of them.
var errNoEndpoint = errors.New("several control-plane nodes need a controlPlaneEndpoint, and the cluster has none")
