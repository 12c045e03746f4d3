// Package patch applies a directory of patches to the static pods, the kubelet's
// configuration and the add-ons. The file names and patch types are kubeadm's.
package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"slipway/api"
	"slipway/api/load"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

// target is what a patch changes, and the start of its file's name.
type target string

const (
	kubeletTarget target = "kubeletconfiguration"
	coreDNSTarget target = "corednsdeployment"
	proxyTarget   target = "kubeproxydaemonset"
)

var schemas = map[target]reflect.Type{
	target(release.Etcd):              reflect.TypeFor[corev1.Pod](),
	target(release.APIServer):         reflect.TypeFor[corev1.Pod](),
	target(release.ControllerManager): reflect.TypeFor[corev1.Pod](),
	target(release.Scheduler):         reflect.TypeFor[corev1.Pod](),
	kubeletTarget:                     reflect.TypeFor[kubelet.KubeletConfiguration](),
	coreDNSTarget:                     reflect.TypeFor[appsv1.Deployment](),
	proxyTarget:                       reflect.TypeFor[appsv1.DaemonSet](),
}

// style is how a patch is applied.
type style string

const (
	strategic  style = "strategic"
	merge      style = "merge"
	operations style = "json"
)

type patch struct {
	file  string
	style style
	line  int
	body  json.RawMessage
}

// Set holds the patches of one directory, in the order of their files' names. It does not
// change once loaded. A nil Set is empty.
type Set struct {
	// Files holds the content of each file that has a patch, by its path.
	Files   map[string][]byte
	patches map[target][]patch
}

// Load reads and checks every patch in dir. With no dir, the set is empty.
func Load(h *host.Host, dir string) (*Set, error) {
	set := &Set{Files: map[string][]byte{}, patches: map[target][]patch{}}
	if dir == "" {
		return set, nil
	}
	// Editors and ConfigMap volumes keep hidden files of their own.
	paths, err := h.Visible(dir)
	if err == nil && len(paths) == 0 && !h.Exists(dir) {
		err = fs.ErrNotExist
	}
	if err != nil {
		return nil, report.WithFix(fmt.Errorf("cannot read the patch directory %s: %w", dir, err),
			"name a directory of patch files in --patches or patches.directory")
	}
	var problems api.Problems
	for _, path := range paths {
		problems = append(problems, set.add(h, path)...)
	}
	fatal, warnings := problems.Split(api.Error)
	for _, warning := range warnings {
		h.Log.Warnf("%s", warning)
	}
	if fatal != nil {
		return nil, fatal
	}
	return set, nil
}

func (s *Set) add(h *host.Host, path string) api.Problems {
	problem := func(severity api.Severity, message, fix string) api.Problems {
		return api.Problems{{Severity: severity, Origin: api.Origin{File: path}, Message: message, Fix: fix}}
	}
	// A file that a dry run would only have written is not on the disk.
	info, err := os.Stat(h.Path(path))
	if err == nil && info.IsDir() {
		return nil
	}
	_, _, nameErr := parseName(filepath.Base(path))
	switch {
	case errors.Is(nameErr, errStyle):
		return problem(api.Error, nameErr.Error(), "write +strategic, +merge or +json")
	case nameErr != nil:
		return problem(api.Warning, "skipped, since "+nameErr.Error(),
			"name it TARGET[suffix][+strategic|+merge|+json].yaml, with one of the targets "+strings.Join(targetNames(), ", "))
	case err == nil && !info.Mode().IsRegular():
		return problem(api.Error, "the patch is not a regular file", "replace it with one")
	case err == nil && info.Size() > load.MaxSize:
		return api.Problems{load.TooLarge(path)}
	}
	data, err := h.ReadFile(path)
	if err != nil {
		return problem(api.Error, "cannot read the patch: "+err.Error(), "check the file's permissions, and where it links to")
	}
	return s.parse(path, data)
}

// FromFiles returns the set whose Files those were.
func FromFiles(files map[string][]byte) (*Set, error) {
	set := &Set{Files: map[string][]byte{}, patches: map[target][]patch{}}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if fatal, _ := set.parse(path, files[path]).Split(api.Error); fatal != nil {
			return nil, fatal
		}
	}
	return set, nil
}

func (s *Set) parse(path string, data []byte) api.Problems {
	target, style, err := parseName(filepath.Base(path))
	if err != nil {
		return api.Problems{{Severity: api.Error, Origin: api.Origin{File: path}, Message: err.Error()}}
	}
	read := lo.Ternary(style == operations, load.JSONPatches, load.MergePatches)
	documents, problems := read(path, data, schemas[target])
	if len(documents) == 0 && len(problems) == 0 {
		return api.Problems{{Severity: api.Warning, Origin: api.Origin{File: path}, Message: "skipped, since it is empty"}}
	}
	for _, document := range documents {
		s.Files[path] = data
		s.patches[target] = append(s.patches[target], patch{file: path, style: style, line: document.Line, body: document.JSON})
	}
	return problems
}

var (
	namePattern = regexp.MustCompile(`^([^+]*)(?:\+(.*))?\.(?:yaml|yml|json)$`)
	errStyle    = errors.New("the name has an unknown patch type after its +")
)

// parseName reads target[suffix][+style].extension.
func parseName(name string) (target, style, error) {
	match := namePattern.FindStringSubmatch(strings.ToLower(name))
	if match == nil {
		return "", "", errors.New("its name does not end in .yaml, .yml or .json")
	}
	for known := range schemas {
		if !strings.HasPrefix(match[1], string(known)) {
			continue
		}
		switch named := style(match[2]); named {
		case "":
			return known, strategic, nil
		case strategic, merge, operations:
			return known, named, nil
		}
		return "", "", errStyle
	}
	return "", "", errors.New("its name starts with no target")
}

func targetNames() []string {
	return slices.Sorted(slices.Values(lo.MapToSlice(schemas, func(known target, _ reflect.Type) string { return string(known) })))
}
