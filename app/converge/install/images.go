package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/saved/bundle"
)

const (
	// pinLabel keeps the kubelet from deleting an image under disk pressure. CRI can neither import nor pin, so containerd's ctr does.
	pinLabel            = "io.cri-containerd.pinned"
	kubernetesNamespace = "k8s.io"
	pinTime             = 10 * time.Second
)

// images calls the containerd of a node. program is "" if the runtime is another, or has no ctr.
type images struct{ program, address string }

func (m *Machine) ctr(ctx context.Context, h *host.Host) images {
	if info, err := m.runtime(h).Info(ctx); err != nil || info.Name != containerdPart.name || findProgram(h, "ctr") == "" {
		return images{}
	}
	return images{h.Path(findProgram(h, "ctr")), h.Path(strings.TrimPrefix(m.Socket, "unix://"))}
}

func (i images) args(more ...string) []string {
	return append([]string{"--address", i.address, "--namespace", kubernetesNamespace, "images"}, more...)
}

func (i images) list(ctx context.Context, h *host.Host, filter ...string) ([]string, error) {
	names, err := h.Output(ctx, i.program, i.args(append([]string{"list", "--quiet"}, filter...)...)...)
	return strings.Fields(names), err
}

// Lacks reports whether the runtime is without any of a bundle's images, or cannot be asked.
func (m *Machine) Lacks(ctx context.Context, h *host.Host, manifest bundle.Manifest) bool {
	runtime := m.runtime(h)
	return slices.ContainsFunc(manifest.ImageNames(), func(name string) bool { return runtime.ImageID(ctx, name) == "" })
}

// ImportImages gives the runtime a bundle's images, and changes nothing else.
func (m *Machine) ImportImages(ctx context.Context, h *host.Host, manifest bundle.Manifest, source *bundle.Bundle) error {
	if err := m.runtime(h).Ping(ctx); err != nil {
		return report.WithFix(err, "start it, or leave --images-only out to have one installed")
	}
	if m.ctr(ctx, h).program == "" {
		return report.Refused.WithFix(errNoImport, "push the images that `slipway bundle inspect` lists to a registry that the runtime reaches")
	}
	plan := &Plan{source: source}
	plan.Bundle = manifest
	return m.ensureImages(ctx, h, plan)
}

var errNoImport = errors.New("images can only be imported into a containerd that has its ctr")

// ensureImages imports those that the runtime lacks, and pins all. One that it has under the same name stays as it is.
func (m *Machine) ensureImages(ctx context.Context, h *host.Host, plan *Plan) error {
	wanted, ctr := plan.Bundle.ImageNames(), m.ctr(ctx, h)
	var present, pinned []string
	if ctr.program != "" {
		var listErr, pinnedErr error
		present, listErr = ctr.list(ctx, h)
		pinned, pinnedErr = ctr.list(ctx, h, fmt.Sprintf("labels.%q==pinned", pinLabel))
		if err := errors.Join(listErr, pinnedErr); err != nil {
			return err
		}
	} else if !h.DryRun() || plan.Kept[containerdPart.name] != "" {
		// The checks have warned of this.
		return nil
	}
	if plan.source == nil && !h.DryRun() {
		wanted = lo.Intersect(present, wanted)
	}
	missing, loose := lo.Without(wanted, present...), lo.Without(wanted, pinned...)
	if len(loose) == 0 {
		return nil
	}
	m.Imported, m.Pinned = lo.Union(m.Imported, missing), lo.Union(m.Pinned, loose)
	if err := m.Write(ctx, h); err != nil {
		return err
	}
	if err := ctr.load(ctx, h, plan.source, missing); err != nil {
		return err
	}
	for _, name := range loose {
		if err := h.Quietly().Run(ctx, host.Change{Verb: host.Pin, Target: name}, "", ctr.program, ctr.args("label", name, pinLabel+"=pinned")...); err != nil {
			return err
		}
	}
	return m.awaitImages(ctx, h, loose)
}

// awaitImages waits for CRI, which learns of an import and of a pin by an event.
func (m *Machine) awaitImages(ctx context.Context, h *host.Host, names []string) error {
	runtime, pinning := m.runtime(h), wait.GracePeriod{Limit: pinTime}
	return h.Await(ctx, "the runtime to list the images", startTimeout, func(ctx context.Context) error {
		for _, name := range names {
			image, err := runtime.Image(ctx, name)
			if image == nil {
				return cmp.Or(err, errors.New("it lacks "+name))
			}
			if image.GetPinned() {
				continue
			}
			if err := pinning.Check(errors.New("it has not pinned " + name)); !wait.IsFatal(err) {
				return err
			}
			h.Log.Warnf("this containerd does not report %s as pinned, so the kubelet may delete the images when the disk fills; upgrade containerd", name)
			break
		}
		return nil
	})
}

func (i images) load(ctx context.Context, h *host.Host, source *bundle.Bundle, names []string) error {
	if len(names) == 0 {
		return nil
	}
	args := i.args("import")
	// With these, which ctr has from 2.0, a power cut cannot leave a layer that is listed but not on the disk.
	if help, _ := h.Output(ctx, i.program, i.args("import", "--help")...); strings.Contains(help, "--sync-fs") {
		args = append(args, "--local", "--sync-fs")
	}
	change := host.Change{Verb: host.Import, Target: "the images " + strings.Join(names, ", ")}
	return h.Feed(ctx, change, func(w io.Writer) error { return source.WriteImages(w, names) }, i.program, append(args, "-")...)
}

// unpin lets the kubelet delete images again once nothing uses them.
func (m *Machine) unpin(ctx context.Context, h *host.Host, names []string) error {
	ctr := m.ctr(ctx, h)
	if ctr.program == "" || len(names) == 0 {
		return nil
	}
	present, err := ctr.list(ctx, h)
	if err != nil {
		return err
	}
	for _, name := range lo.Intersect(present, names) {
		if err := h.Run(ctx, host.Change{Verb: host.Unpin, Target: name}, "", ctr.program, ctr.args("label", name, pinLabel+"=")...); err != nil {
			return err
		}
	}
	m.Pinned = lo.Without(m.Pinned, names...)
	return nil
}
