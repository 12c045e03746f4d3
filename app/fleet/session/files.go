package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/converge"
	"slipway/app/fleet/remote"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

// replacedDir holds, below its own path, what each copied file replaced last.
const replacedDir = "/etc/slipway/replaced"

// copies is what putFiles has done.
type copies struct {
	paths []string
	// replaced holds the earlier content of those that had any.
	replaced []host.File
}

// putFiles writes none of the files if one may not be written.
func putFiles(ctx context.Context, h *host.Host, files []host.File) (done copies, err error) {
	for _, file := range files {
		present, err := h.ReadFile(file.Path)
		switch {
		case h.Holds(file):
			if h.Mode(file.Path) == file.Mode {
				continue
			}
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return done, err
		default:
			if err := checkReplaceable(h, file); err != nil {
				return done, err
			}
			done.replaced = append(done.replaced, host.File{Path: file.Path, Data: present, Mode: h.Mode(file.Path), Opaque: true})
		}
		done.paths = append(done.paths, file.Path)
	}
	for _, earlier := range done.replaced {
		if err := errors.Join(h.Silently().MakeDir(ctx, replacedDir, 0o700), h.Silently().WriteFile(ctx, host.Secret(filepath.Join(replacedDir, earlier.Path), earlier.Data))); err != nil {
			return done, err
		}
	}
	if err := h.WriteFiles(ctx, files); err != nil {
		return done, err
	}
	for _, file := range files {
		err = errors.Join(err, h.SetMode(ctx, file.Path, file.Mode))
	}
	return done, err
}

// checkReplaceable protects the node's keys, the files that its own commands guard, and the Secrets.
func checkReplaceable(h *host.Host, file host.File) error {
	own := slices.Concat(kubeconfig.AllPaths(), manifest.Paths(manifest.All), pki.Dir(api.DefaultCertificatesDir).Files(), []string{kubelet.ConfigFile, kubelet.FlagsFile, kubelet.ClientCert})
	if slices.Contains(own, file.Path) {
		return report.Refused.WithFix(fmt.Errorf("%s is one of the node's own files, and differs from the one to be copied", file.Path),
			"take it out of `files`; change a manifest or the kubelet with the config or a patch")
	}
	return converge.CheckKeysKept(h, file)
}

// putPatches makes PatchDir hold those files and no other.
func putPatches(ctx context.Context, h *host.Host, patches map[string][]byte) error {
	names, err := h.List(remote.PatchDir)
	for _, name := range names {
		if _, stays := patches[name]; !stays {
			err = errors.Join(err, h.RemoveFile(ctx, filepath.Join(remote.PatchDir, name)))
		}
	}
	for name, content := range patches {
		err = errors.Join(err, h.WriteFile(ctx, host.Secret(filepath.Join(remote.PatchDir, name), content)))
	}
	return err
}
