package load

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"slipway/api"
)

// fitter makes a tree decodable into a Go type. What has one possible meaning is read as meant;
// the rest is reported and left out.
type fitter struct {
	*source
	kind    api.Kind
	version version
	origins api.Origins
	// keepUnknown passes unknown fields through, for a program that may be newer than this one.
	keepUnknown bool
	// patched is the type that the tree is a patch for. Nulls and $directives then have a meaning.
	patched reflect.Type
}

func (f *fitter) say(severity api.Severity, n *node, path, message, fix string) {
	f.report(severity, n.line, api.Field{Kind: f.kind, Path: path}, message, fix)
}

// fit returns the node as t can hold it, or nil if it is to be left out.
func (f *fitter) fit(n *node, t reflect.Type, path string) *node {
	f.origins[api.Field{Kind: f.kind, Path: path}] = api.Origin{File: f.name, Line: n.line}
	switch t = indirect(t); {
	case n.shape == null && f.patched != nil:
		return n
	case n.shape == null:
		if t == reflect.TypeFor[api.JoinControlPlane]() {
			f.say(api.Warning, n, path, "is empty, so the node joins as a worker", "write `controlPlane: {}` for a control-plane node")
		}
		return nil
	case decodesItself(t):
		return f.fitOwnForm(n, t, path)
	case t == reflect.TypeFor[api.Args]():
		return f.fitList(f.asArgs(n, path), t.Elem(), path)
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		return f.fitList(n, t.Elem(), path)
	case t.Kind() != reflect.Struct && t.Kind() != reflect.Map:
		return f.fitScalar(n, t, path)
	case n.shape != mapping:
		f.say(api.Error, n, path, fmt.Sprintf("is %s, but must be a mapping", n.shape), mappingAdvice(t))
		return nil
	}
	return f.fitMapping(n, t, path)
}

func mappingAdvice(t reflect.Type) string {
	if t.Kind() == reflect.Map {
		return "write one `name: value` on each line below it, with no dash"
	}
	names := membersOf(t).names()
	return "write its fields as `name: value`, such as " + strings.Join(names[:min(len(names), 6)], ", ")
}

func (f *fitter) fitList(n *node, item reflect.Type, path string) *node {
	items := n.children
	if n.shape != list {
		holdsMappings := indirect(item).Kind() == reflect.Struct && !decodesItself(indirect(item))
		switch {
		case n.isEmpty():
			f.say(api.Warning, n, path, "read as an empty list", "write []")
			items = nil
		case holdsMappings == (n.shape == mapping) && !strings.ContainsAny(n.value(), ", "):
			f.say(api.Warning, n, path, "read as a list of one entry", "put a dash before the entry")
			items = []*node{n}
		default:
			f.say(api.Error, n, path, fmt.Sprintf("is %s, but must be a list", n.shape), "write each entry on a line of its own, after a dash and a space")
			return nil
		}
	}
	fitted := &node{shape: list, line: n.line}
	for _, entry := range items {
		if entry.shape == null {
			f.say(api.Warning, entry, path, "an empty entry is left out", "remove its dash")
		} else if entry = f.fit(entry, item, fmt.Sprintf("%s[%d]", path, len(fitted.children))); entry != nil {
			fitted.children = append(fitted.children, entry)
		}
	}
	return fitted
}

// asArgs gives flags the form of v1beta4. Older versions had a mapping, which was used in name order.
func (f *fitter) asArgs(n *node, path string) *node {
	const fix = "write each flag as `- name: NAME`, with `value: \"VALUE\"` below it"
	args := &node{shape: list, line: n.line}
	add := func(name string, value *node) {
		arg := &node{shape: mapping, line: value.line}
		arg.set("name", text(name, value.line))
		arg.set("value", value)
		args.children = append(args.children, arg)
	}
	fields := membersOf(reflect.TypeFor[api.Arg]())
	switch {
	case n.shape == scalar, n.shape == mapping && len(n.children) == 2 && n.get("name") != nil && n.get("value") != nil:
		return n
	case n.shape == mapping:
		flags := f.lastOfEach(n, path, func(key string) string { return key })
		if f.version < v1beta4 {
			slices.SortStableFunc(flags, func(a, b *node) int { return cmp.Compare(a.key, b.key) })
		} else if len(flags) > 0 {
			f.say(api.Warning, n, path, "is a mapping, as in v1beta3, and was read as a list", fix)
		}
		for _, flag := range flags {
			add(flag.key, flag)
		}
		return args
	}
	for _, entry := range n.children {
		name, value, hasValue := strings.Cut(entry.value(), "=")
		switch {
		case entry.shape == scalar && hasValue:
			add(strings.TrimLeft(name, "-"), text(value, entry.line))
		case entry.shape == mapping && len(entry.children) == 1 && !fields.has(entry.children[0].key):
			add(entry.children[0].key, entry.children[0])
		default:
			args.children = append(args.children, entry)
			continue
		}
		f.say(api.Warning, entry, path, "read as a flag's name and value", fix)
	}
	return args
}

func (f *fitter) fitMapping(n *node, t reflect.Type, path string) *node {
	var fields members
	if t.Kind() == reflect.Struct {
		fields = membersOf(t)
	}
	spelling := func(key string) string { return cmp.Or(fields[fold(key)].name, key) }
	fitted := &node{shape: mapping, line: n.line}
	for _, child := range f.lastOfEach(n, path, spelling) {
		key := spelling(child.key)
		at := join(path, key)
		switch {
		case f.patched != nil && strings.HasPrefix(key, "$"):
		case t.Kind() == reflect.Map:
			child = f.fit(child, t.Elem(), at)
		case fields.has(key):
			if key != child.key {
				f.say(api.Warning, child, join(path, child.key), "read as "+key, "spell it that way")
			}
			child = f.fit(child, fields[fold(key)].of, at)
		default:
			child = f.unknown(child, fields, at)
		}
		if child != nil {
			child.key = key
			fitted.children = append(fitted.children, child)
		}
	}
	return fitted
}

// lastOfEach returns a mapping's fields, of which the last wins if a key repeats, as in kubeadm.
func (f *fitter) lastOfEach(n *node, path string, spelling func(string) string) []*node {
	var fields []*node
	seen := map[string]int{}
	for _, child := range n.children {
		key := spelling(child.key)
		if i, repeated := seen[key]; repeated {
			f.say(api.Strict, child, join(path, key), fmt.Sprintf("is given twice, and the one at line %d is lost", fields[i].line), "merge the two")
			fields[i] = child
			continue
		}
		seen[key] = len(fields)
		fields = append(fields, child)
	}
	return fields
}

func (f *fitter) unknown(n *node, siblings members, path string) *node {
	severity, message := api.Strict, "unknown field"
	switch {
	case f.patched != nil:
		severity = api.Warning
	case f.keepUnknown:
		severity, message = api.Warning, "unknown field, passed on as it is"
	case n.shape == null && n.key == "creationTimestamp":
		return nil
	}
	if !f.full(severity) {
		f.say(severity, n, path, message, f.advice(n.key, siblings, path))
	}
	if f.keepUnknown {
		return f.asItIs(n, path)
	}
	return nil
}

// asItIs only settles repeated keys, which JSON must not have.
func (f *fitter) asItIs(n *node, path string) *node {
	f.origins[api.Field{Kind: f.kind, Path: path}] = api.Origin{File: f.name, Line: n.line}
	var settle func(*node)
	settle = func(n *node) {
		if n.shape == mapping {
			n.children = f.lastOfEach(n, path, func(key string) string { return key })
		}
		for _, child := range n.children {
			settle(child)
		}
	}
	settle(n)
	return n
}

// advice says what an unknown field may have been meant as: an old name, a field of another
// place, or a misspelling.
func (f *fitter) advice(key string, siblings members, path string) string {
	if f.kind == api.ClusterKind && fold(path) == fold(oldHealthTimeout) {
		return "set " + healthTimeout + " in the InitConfiguration or JoinConfiguration instead"
	}
	names := siblings.names()
	for _, m := range moves {
		switch {
		case m.kind != f.kind:
		case f.version > m.until && fold(m.from) == fold(path):
			return "it is now " + m.to
		case f.version <= m.until && path == key:
			names = append(names, m.from)
		}
	}
	for _, r := range removals {
		if r.kind == f.kind && fold(r.path) == fold(path) {
			return fmt.Sprintf("it was removed after %s: %s", r.until, r.instead)
		}
	}
	nearest := api.Nearest(key, names)
	if places := pathsTo(key, cmp.Or(f.patched, schemas[f.kind])); nearest == "" && places != nil {
		return "check its indentation: it belongs at " + strings.Join(places[:min(len(places), 3)], " or ")
	}
	for _, other := range api.Kinds {
		if places := pathsTo(key, schemas[other]); nearest == "" && f.patched == nil && places != nil {
			return fmt.Sprintf("it belongs in the %s, at %s", other, places[0])
		}
	}
	for _, name := range names {
		if nearest == "" && len(key) > 3 && strings.Contains(fold(name), fold(key)) {
			nearest = name
		}
	}
	switch {
	case nearest != "":
		return "did you mean " + nearest + "?"
	case f.keepUnknown:
		return "check that the target version knows it"
	}
	return "remove it; the fields here are " + strings.Join(siblings.names(), ", ")
}
