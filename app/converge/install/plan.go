// Package install brings a machine's programs, units, kernel settings and images to those of a bundle, and back.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/software"
	"slipway/app/saved/bundle"
	"slipway/app/saved/prepared"
)

// part is a program with the files that belong to it. It is installed whole, or is somebody else's.
type part struct {
	name  string
	files []string
	// unit is "" for a part that is no service.
	unit string
}

func (p part) program() string { return software.ProgramDir + p.name }

var (
	containerdPart = part{"containerd", []string{
		software.ProgramDir + "containerd-shim-runc-v2", software.ProgramDir + "ctr", software.ContainerdConfig, software.ContainerdUnit,
	}, software.ContainerdUnit}
	runcPart    = part{name: "runc"}
	kubeletPart = part{kubelet.ServiceName, []string{software.KubeletDropIn, software.KubeletUnit}, software.KubeletUnit}
	parts       = []part{containerdPart, runcPart, kubeletPart, {name: "kubectl"}}
)

func (p part) has(path string) bool { return path == p.program() || slices.Contains(p.files, path) }

// programDirs are where other installers put programs.
var programDirs = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/opt/bin", "/snap/bin"}

// Machine is the subject of a change, and its record.
type Machine struct {
	*prepared.Record
	// Socket is that of the runtime which the node uses, or is going to.
	Socket string
	// sums holds the SHA-256 of each file that has been looked at, "" for what is no regular file, and nothing for an absent one.
	sums map[string]string
}

// Observe reads the record, and the files that it names.
func Observe(h *host.Host, socket string) (*Machine, error) {
	record, err := prepared.Read(h)
	if err != nil {
		return nil, err
	}
	m := &Machine{Record: record, Socket: socket, sums: map[string]string{}}
	return m, m.look(h, lo.Keys(record.Written)...)
}

func (m *Machine) look(h *host.Host, paths ...string) error {
	for _, path := range lo.Without(paths, lo.Keys(m.sums)...) {
		if sum, err := h.Sum(path); err == nil {
			m.sums[path] = sum
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// owns reports whether a file is there, and is as slipway wrote it.
func (m *Machine) owns(path string) bool { return m.Wrote(path, m.sums[path]) }

// mayWrite reports whether a write would destroy nothing of anybody else's.
func (m *Machine) mayWrite(path string) bool { return !lo.HasKey(m.sums, path) || m.owns(path) }

// file is a program, which open gives, or else text.
type file struct {
	host.File
	sum  string
	size int64
	open func() (io.ReadCloser, error)
}

func fileOf(text host.File) file { return file{File: text, sum: digest.FromBytes(text.Data).Encoded()} }

// Plan is the difference between the machine and some software.
type Plan struct {
	prepared.Install
	// Kept says what is somebody else's: by the name of a part, where that was found.
	Kept map[string]string
	// KeptFiles are the further files that are.
	KeptFiles []string

	writes []file
	// returns marks a rollback.
	returns bool
	// sparesBefore is when the upgrade began that a rollback undoes. Older static pods suit the kubelet that comes back.
	sparesBefore time.Time
	// source is nil where the images are in the runtime already.
	source *bundle.Bundle
}

// NeedsBundle reports whether a program is to be written.
func (p *Plan) NeedsBundle() bool {
	return slices.ContainsFunc(p.writes, func(f file) bool { return f.open != nil })
}

func (p *Plan) willWrite(path string) bool {
	return slices.ContainsFunc(p.writes, func(f file) bool { return f.Path == path })
}

func (p *Plan) replaces(each part) bool { return p.willWrite(each.program()) }

func (p *Plan) installs(each part) bool {
	return lo.HasKey(p.Files, each.program()) && p.Kept[each.name] == ""
}

// Plan compares the machine with a bundle. Without a source, it can tell what differs but cannot be applied.
func (m *Machine) Plan(ctx context.Context, h *host.Host, manifest bundle.Manifest, source *bundle.Bundle, choices software.Choices) (*Plan, error) {
	texts, err := software.Files(h, version.MustParseSemantic(manifest.ContainerdVersion), manifest.SandboxImage, choices)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, each := range manifest.Files {
		for from, to := range map[string]string{bundle.ProgramDir: software.ProgramDir, bundle.PluginDir: software.PluginDir} {
			if name, found := strings.CutPrefix(each.Path, from); found {
				open := func() (io.ReadCloser, error) { return io.NopCloser(source.Content(each.Path)), nil }
				files = append(files, file{host.File{Path: to + name, Mode: host.Program}, each.SHA256, each.Size, open})
			}
		}
	}
	for _, text := range texts {
		files = append(files, fileOf(text))
	}
	plan := &Plan{Install: prepared.Install{Bundle: manifest, Choices: choices}, source: source}
	return plan, m.compare(ctx, h, plan, files)
}

// PlanReturn is Plan for software that was here before, from the copies of its files.
func (m *Machine) PlanReturn(ctx context.Context, h *host.Host, earlier *prepared.Install) (*Plan, error) {
	texts, err := software.Files(h, version.MustParseSemantic(earlier.Bundle.ContainerdVersion), earlier.Bundle.SandboxImage, earlier.Choices)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, path := range slices.Sorted(maps.Keys(earlier.Files)) {
		sum := earlier.Files[path]
		saved := filepath.Join(prepared.SavedDir, sum)
		if copied, _ := h.Sum(saved); copied == sum || m.sums[path] == sum {
			files = append(files, file{host.File{Path: path, Mode: h.Mode(saved)}, sum, h.Size(saved), func() (io.ReadCloser, error) { return os.Open(h.Path(saved)) }})
		} else if text, found := lo.Find(texts, func(text host.File) bool { return text.Path == path }); found {
			files = append(files, fileOf(text))
		} else if (kubeletPart.has(path) || containerdPart.has(path)) && m.owns(path) {
			return nil, report.Refused.WithFix(fmt.Errorf("%s has no copy of the earlier %s", prepared.SavedDir, path), "run `slipway prepare` with a bundle of %s", earlier.Bundle)
		} else if m.mayWrite(path) {
			// It had been deleted before the upgrade.
			h.Log.Warnf("%s stays as it is, since there is no copy of the earlier one", path)
		}
	}
	plan := &Plan{Install: prepared.Install{Bundle: earlier.Bundle, Choices: earlier.Choices}, returns: true}
	if err := m.compare(ctx, h, plan, files); err != nil {
		return nil, err
	}
	// The pods that are older than the present containerd were started by the earlier one.
	if running, reason := m.losesPods(ctx, h, plan, h.ModTime(containerdPart.program())); reason != "" {
		h.Log.Warnf("containerd stays at %s, since %s", running, reason)
		m.keepContainerd(plan, running)
	}
	return plan, nil
}

func (m *Machine) keepContainerd(plan *Plan, running string) {
	plan.Bundle.ContainerdVersion = running
	plan.writes = slices.DeleteFunc(plan.writes, func(f file) bool { return containerdPart.has(f.Path) })
	for path := range plan.Files {
		if containerdPart.has(path) {
			plan.Files[path] = m.sums[path]
		}
	}
}

func (m *Machine) compare(ctx context.Context, h *host.Host, plan *Plan, files []file) (err error) {
	if err := m.look(h, lo.Map(files, func(f file, _ int) string { return f.Path })...); err != nil {
		return err
	}
	if plan.Kept, err = m.othersParts(ctx, h); err != nil {
		return err
	}
	plan.Files = map[string]string{}
	for _, each := range files {
		switch owner, _ := lo.Find(parts, func(p part) bool { return p.has(each.Path) }); {
		case plan.Kept[owner.name] != "":
		case !m.mayWrite(each.Path):
			plan.KeptFiles = append(plan.KeptFiles, each.Path)
		default:
			if plan.Files[each.Path] = each.sum; m.sums[each.Path] != each.sum {
				plan.writes = append(plan.writes, each)
			}
		}
	}
	return nil
}

// othersParts returns where each part was found that slipway did not install, or whose program has been replaced since.
func (m *Machine) othersParts(ctx context.Context, h *host.Host) (map[string]string, error) {
	kept := map[string]string{}
	for _, each := range parts {
		if m.owns(each.program()) {
			continue
		}
		if found := findProgram(h, each.name); found != "" || !m.mayWrite(each.program()) {
			kept[each.name] = lo.CoalesceOrEmpty(found, each.program())
		} else if each.unit != "" && !m.owns(each.unit) {
			service, err := h.Service(ctx, each.name)
			if err != nil {
				return nil, err
			} else if service.Exists {
				kept[each.name] = "the unit " + each.name + ".service"
			}
		}
	}
	// Two runtimes would leave the kubelet to guess.
	if cri.ServiceName(m.Socket) != containerdPart.name {
		kept[containerdPart.name] = m.Socket
	} else if crio := findProgram(h, "crio"); crio != "" && !m.owns(containerdPart.program()) {
		kept[containerdPart.name] = lo.CoalesceOrEmpty(kept[containerdPart.name], crio)
	}
	// Another's runtime has its own runc, which one of ours could hide.
	if runtime := kept[containerdPart.name]; runtime != "" && !m.owns(runcPart.program()) {
		kept[runcPart.name] = lo.CoalesceOrEmpty(kept[runcPart.name], runtime)
	}
	return kept, nil
}

// HasOthersKubelet reports whether the machine has a kubelet that prepare has never written, and would leave alone.
func HasOthersKubelet(h *host.Host, record *prepared.Record) bool {
	return findProgram(h, kubeletPart.name) != "" && len(record.Written[kubeletPart.program()]) == 0
}

func findProgram(h *host.Host, name string) string {
	paths := lo.Map(programDirs, func(dir string, _ int) string { return filepath.Join(dir, name) })
	found, _ := lo.Find(paths, h.Exists)
	return found
}

// write checks a program once more as it copies it, since its source may have changed since it was verified.
func (f file) write(ctx context.Context, h *host.Host) error {
	if f.open == nil {
		return h.WriteFile(ctx, f.File)
	}
	return h.WriteStream(ctx, f.Path, f.Mode, func(w io.Writer) error {
		content, err := f.open()
		if err != nil {
			return err
		}
		defer content.Close()
		sum, err := host.SumOf(io.TeeReader(content, w))
		if err == nil && sum != f.sum {
			err = errors.New("its source has changed while it was read")
		}
		return err
	})
}
