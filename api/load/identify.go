package load

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
)

// version is a version of kubeadm's config API.
type version int

const (
	v1alpha1 version = iota
	v1alpha2
	v1alpha3
	v1beta1
	v1beta2
	v1beta3
	v1beta4
)

var versionNames = []string{"v1alpha1", "v1alpha2", "v1alpha3", "v1beta1", "v1beta2", "v1beta3", "v1beta4"}

func (v version) String() string { return versionNames[v] }

const kubeadmGroup = "kubeadm.k8s.io"

// The kinds that only old versions have.
const (
	masterKind api.Kind = "MasterConfiguration"
	nodeKind   api.Kind = "NodeConfiguration"
	statusKind api.Kind = "ClusterStatus"
)

var allKinds = append(slices.Clone(api.Kinds), masterKind, nodeKind, statusKind)

// document is a tree whose kind is known. Component documents count as v1beta4.
type document struct {
	kind    api.Kind
	version version
	root    *node
}

// identify reads a tree's apiVersion and kind. It returns nil after reporting one that is of no use.
func (s *source) identify(root *node) *document {
	if root.shape != mapping {
		s.report(api.Error, root.line, api.Field{}, fmt.Sprintf("the document is %s, not a mapping of fields", root.shape),
			"start it with `apiVersion: "+api.GroupVersion+"` and a kind, and put `---` between documents")
		return nil
	}
	if line := secondStart(root); line > 0 {
		s.report(api.Error, line, api.Field{}, "a second document starts here, with no separator before it",
			"put a line with only `---`, not indented, above this line")
		return nil
	}
	s.checkHeader(root)
	groupVersion, name := strings.ToLower(root.get("apiVersion").value()), root.get("kind").value()
	if name == "" {
		return s.identifyByFields(root, groupVersion)
	}
	group, versionName, _ := strings.Cut(groupVersion, "/")
	kind := kindNamed(name)
	if kind == "" {
		s.unknownKind(root, name, group)
		return nil
	}
	wanted, line := groupVersionOf(kind), root.lineOf("apiVersion")
	doc := &document{kind: kind, version: version(slices.Index(versionNames, versionName)), root: root}
	switch {
	case groupVersion == wanted:
		doc.version = v1beta4
	case groupVersion == "":
		s.report(api.Error, root.line, api.Field{Kind: kind}, fmt.Sprintf("the %s has no apiVersion", kind), "add `apiVersion: "+wanted+"`")
		return nil
	case isComponent(kind) || group != kubeadmGroup || doc.version < 0:
		s.report(api.Error, line, api.Field{Kind: kind, Path: "apiVersion"},
			fmt.Sprintf("%q is not a version of %s that slipway reads", clip(groupVersion), kind), "write "+wanted)
		return nil
	}
	if name != string(kind) || root.get("apiVersion").value() != groupVersion {
		s.report(api.Warning, root.lineOf("kind"), api.Field{Kind: kind}, fmt.Sprintf("read as %s of %s", kind, groupVersion), "spell kind and apiVersion that way")
	}
	if (kind == masterKind || kind == nodeKind) && doc.version > v1alpha3 {
		s.report(api.Error, root.lineOf("kind"), api.Field{Path: "kind"}, fmt.Sprintf("%s has no %s", doc.version, kind),
			"restore the file's old apiVersion, v1alpha1 or v1alpha2, and run `slipway config migrate` on it")
		return nil
	}
	return doc
}

func kindNamed(name string) api.Kind {
	return lo.FindOrElse(allKinds, "", func(kind api.Kind) bool { return fold(name) == fold(string(kind)) })
}

// checkHeader reports the faults of apiVersion and kind that the fitter will not get to see.
func (s *source) checkHeader(root *node) {
	for _, key := range []string{"apiVersion", "kind"} {
		for i, field := range fieldsCalled(root, key) {
			if i > 0 {
				s.report(api.Strict, field.line, api.Field{Path: key}, "is given twice", "remove one of the two")
			} else if field.key != key {
				s.report(api.Warning, field.line, api.Field{Path: clip(field.key)}, "read as "+key, "spell it that way")
			}
		}
	}
}

func fieldsCalled(parent *node, key string) []*node {
	return slices.DeleteFunc(slices.Clone(parent.children), func(child *node) bool { return fold(child.key) != fold(key) })
}

// unknownKind refuses a mistyped kind, whose settings would be lost, and skips another program's document.
func (s *source) unknownKind(root *node, name, group string) {
	names := lo.Map(api.Kinds, func(kind api.Kind, _ int) string { return string(kind) })
	nearest := cmp.Or(api.Nearest(name, names), api.Nearest(name+"uration", names))
	field, line := api.Field{Path: "kind"}, root.lineOf("kind")
	switch isOurs := group == kubeadmGroup || group == ""; {
	case nearest != "" && (isOurs || strings.HasPrefix(groupVersionOf(api.Kind(nearest)), group+"/")):
		s.report(api.Error, line, field, fmt.Sprintf("unknown kind %q", name), "did you mean "+nearest+"?")
	case isOurs:
		s.report(api.Error, line, field, fmt.Sprintf("unknown kind %q", clip(name)), "write one of "+strings.Join(names, ", "))
	default:
		s.report(api.Warning, line, field, fmt.Sprintf("a %s of %s is not for slipway, and is left out", clip(name), clip(group)), "keep it in a file of its own")
	}
}

// identifyByFields reads a document with no kind as v1alpha1, which needed none, if its fields fit.
func (s *source) identifyByFields(root *node, groupVersion string) *document {
	if groupVersion == "" || groupVersion == kubeadmGroup+"/v1alpha1" {
		for _, kind := range []api.Kind{masterKind, nodeKind} {
			if len(root.children) > 0 && fitsV1alpha1(root, kind) {
				s.report(api.Warning, root.line, api.Field{}, fmt.Sprintf("the document names no apiVersion and kind, and is read as a v1alpha1 %s", kind), "")
				return &document{kind: kind, version: v1alpha1, root: root}
			}
		}
	}
	fix, best := "add `apiVersion: "+api.GroupVersion+"` and a kind such as ClusterConfiguration", 0
	for _, kind := range api.Kinds {
		score := lo.CountBy(root.children, func(child *node) bool {
			return membersOf(schemas[kind]).has(child.key) && fold(child.key) != "apiversion"
		})
		if score > best {
			fix, best = fmt.Sprintf("its fields suggest `apiVersion: %s` and `kind: %s`", groupVersionOf(kind), kind), score
		}
	}
	s.report(api.Error, root.line, api.Field{}, "the document has no kind", fix)
	return nil
}

// secondStart returns the line at which a second document starts within root, or 0.
func secondStart(root *node) int {
	named, versions := fieldsCalled(root, "kind"), fieldsCalled(root, "apiVersion")
	if len(named) < 2 || len(versions) < 2 && named[0].value() == named[1].value() {
		return 0
	}
	start := slices.Index(root.children, named[1])
	if len(versions) > 1 {
		start = min(start, slices.Index(root.children, versions[1]))
	}
	// In a file with sorted keys, some fields come before apiVersion.
	first, second := schemas[kindNamed(named[0].value())], schemas[kindNamed(named[1].value())]
	for first != nil && second != nil && start > 0 {
		if key := root.children[start-1].key; membersOf(first).has(key) || !membersOf(second).has(key) {
			break
		}
		start--
	}
	return root.children[start].line
}
