package load

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"slipway/api"
)

// Patch is one document of a patch file.
type Patch struct {
	Line int
	JSON []byte
}

// MergePatches reads a file of merge or strategic merge patches for the type target.
// It takes the same encodings as a config file, and names the keys that target lacks.
func MergePatches(name string, data []byte, target reflect.Type) ([]Patch, api.Problems) {
	return readPatches(name, data, target, func(f *fitter, root *node) *node {
		if root.shape != mapping {
			f.say(api.Error, root, "", fmt.Sprintf("the patch is %s, not a mapping", root.shape), "a list of operations needs +json in the file's name")
			return nil
		}
		return f.fit(root, target, "")
	})
}

// JSONPatches is MergePatches for lists of RFC 6902 operations.
func JSONPatches(name string, data []byte, target reflect.Type) ([]Patch, api.Problems) {
	return readPatches(name, data, target, func(f *fitter, root *node) *node {
		if root.shape != list {
			f.say(api.Error, root, "", fmt.Sprintf("the patch is %s, not a list of operations", root.shape),
				"put a dash before each operation, or take +json out of the file's name")
			return nil
		}
		for _, operation := range root.children {
			f.fitOperation(operation)
		}
		return root
	})
}

func readPatches(name string, data []byte, target reflect.Type, fit func(*fitter, *node) *node) ([]Patch, api.Problems) {
	f := &fitter{source: &source{name: name}, version: v1beta4, origins: api.Origins{}, keepUnknown: true, patched: target}
	var patches []Patch
	for _, root := range f.trees(data) {
		if fitted := fit(f, root); fitted != nil {
			patches = append(patches, Patch{Line: root.line, JSON: fitted.json()})
		}
	}
	return patches, f.sorted()
}

// operands names what each operation needs besides a path.
var operands = map[string]string{"add": "value", "replace": "value", "test": "value", "move": "from", "copy": "from", "remove": "path"}

func (f *fitter) fitOperation(operation *node) {
	for _, key := range []string{"op", "path", "from", "value"} {
		if field := operation.get(key); field != nil {
			field.key = key
		}
	}
	op, pointer := operation.get("op").value(), operation.get("path")
	switch operand := operands[op]; {
	case operand == "":
		f.say(api.Error, operation, "", "the entry has no valid op", "write add, remove, replace, move, copy or test")
	case pointer == nil || pointer.value() != "" && pointer.value()[0] != '/':
		f.say(api.Error, operation, "", "the operation has no path that starts with /", "write one like /spec/containers/0/command/-")
	case operation.get(operand) == nil:
		f.say(api.Error, operation, "", fmt.Sprintf("the %s operation has no %s", op, operand), "add it")
	default:
		if t, path := f.follow(pointer); t != nil && operand == "value" {
			operation.set("value", f.fit(operation.get("value"), t, path))
		}
	}
}

// follow returns the type that a JSON pointer leads to, or nil if that is unknown.
func (f *fitter) follow(pointer *node) (reflect.Type, string) {
	t, path := f.patched, ""
	for _, step := range strings.Split(pointer.value(), "/")[1:] {
		switch t = indirect(t); {
		case decodesItself(t):
			return nil, ""
		case t.Kind() == reflect.Slice:
			t, path = t.Elem(), path+"["+clip(step)+"]"
		case t.Kind() == reflect.Map:
			t, path = t.Elem(), join(path, step)
		case t.Kind() != reflect.Struct:
			return nil, ""
		case slices.Contains(membersOf(t).names(), step):
			t, path = membersOf(t)[fold(step)].of, join(path, step)
		default:
			f.unknown(&node{key: step, line: pointer.line}, membersOf(t), join(path, step))
			return nil, ""
		}
	}
	return t, path
}
