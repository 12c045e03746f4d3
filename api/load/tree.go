package load

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"

	"slipway/api"
)

type shape int

const (
	null shape = iota
	scalar
	list
	mapping
)

func (s shape) String() string {
	return [...]string{"nothing", "a single value", "a list", "a mapping"}[s]
}

// node is a YAML value with its aliases expanded.
type node struct {
	shape shape
	// line is that of the node's key, if it has one.
	line int
	// text is a scalar as it was typed, and literal its JSON if YAML reads it as a number or boolean.
	text, literal string
	// key is set on the children of a mapping, in which it may repeat.
	key      string
	children []*node
}

const maxDepth = 100

// yamlBooleans are those of YAML 1.1, which Kubernetes reads.
var yamlBooleans = map[string]string{
	"true": "true", "yes": "true", "y": "true", "on": "true",
	"false": "false", "no": "false", "n": "false", "off": "false",
}

// build copies a parsed node. It gives up, with s.size over MaxSize, on one that is too large.
func (s *source) build(from *yaml.Node, offset, depth int) *node {
	n := &node{line: offset + from.Line}
	if s.size += len(from.Value) + max(depth, 1); depth > maxDepth {
		s.size = MaxSize + 1
	}
	if s.size > MaxSize {
		return n
	}
	switch from.Kind {
	case yaml.AliasNode:
		return s.build(from.Alias, offset, depth+1)
	case yaml.SequenceNode:
		n.shape = list
		for _, item := range from.Content {
			n.children = append(n.children, s.build(item, offset, depth+1))
		}
	case yaml.MappingNode:
		n.shape = mapping
		s.buildFields(n, from, offset, depth)
	default:
		if from.ShortTag() != "!!null" {
			n.shape, n.text, n.literal = scalar, from.Value, literalOf(from)
		}
	}
	return n
}

func (s *source) buildFields(n *node, from *yaml.Node, offset, depth int) {
	var inherited []*node
	for pair := range slices.Chunk(from.Content, 2) {
		key, value := s.build(pair[0], offset, 0), s.build(pair[1], offset, depth+1)
		switch {
		case s.size > MaxSize:
			return
		case key.shape > scalar:
			s.report(api.Error, key.line, api.Field{}, "the line holds a template placeholder, or a key that is not text", "render the template first")
			n.shape, n.children = null, nil
			return
		case pair[0].ShortTag() == "!!merge" && value.shape == mapping:
			inherited = append(inherited, value.children...)
		case pair[0].ShortTag() == "!!merge" && value.shape == list:
			for _, parent := range value.children {
				inherited = append(inherited, parent.children...)
			}
		default:
			value.key, value.line = key.text, offset+pair[0].Line
			n.children = append(n.children, value)
		}
	}
	taken := map[string]bool{"": true}
	for _, child := range n.children {
		taken[child.key] = true
	}
	for _, child := range inherited {
		if !taken[child.key] {
			taken[child.key] = true
			n.children = append(n.children, child)
		}
	}
}

func literalOf(from *yaml.Node) string {
	switch from.ShortTag() {
	case "!!int", "!!float":
		var whole int64
		var fraction float64
		if from.ShortTag() == "!!int" && from.Decode(&whole) == nil {
			return string(encode(whole))
		}
		if from.Decode(&fraction) == nil {
			// JSON has no infinity, which therefore stays text.
			return string(encode(fraction))
		}
	case "!!bool":
		return yamlBooleans[strings.ToLower(from.Value)]
	case "!!str":
		if from.Style == 0 {
			return yamlBooleans[strings.ToLower(from.Value)]
		}
	}
	return ""
}

func encode[T string | int64 | float64](value T) []byte {
	data, _ := json.Marshal(value)
	return data
}

func text(value string, line int) *node { return &node{shape: scalar, text: value, line: line} }

func boolean(value string, line int) *node {
	return &node{shape: scalar, text: value, literal: value, line: line}
}

func (n *node) json() []byte { return n.appendJSON(nil) }

func (n *node) appendJSON(out []byte) []byte {
	switch {
	case n.shape == null:
		return append(out, "null"...)
	case n.literal != "":
		return append(out, n.literal...)
	case n.shape == scalar:
		return append(out, encode(n.text)...)
	}
	brackets := lo.Ternary(n.shape == mapping, "{}", "[]")
	out = append(out, brackets[0])
	for i, child := range n.children {
		if i > 0 {
			out = append(out, ',')
		}
		if n.shape == mapping {
			out = append(append(out, encode(child.key)...), ':')
		}
		out = child.appendJSON(out)
	}
	return append(out, brackets[1])
}

var foldSeparators = strings.NewReplacer("-", "", "_", "", " ", "")

// fold maps the spellings of a name that differ in letter case and word separators to one.
func fold(name string) string { return foldSeparators.Replace(strings.ToLower(name)) }

// get returns the value at a dotted path however its names are spelt, or nil. n may be nil.
func (n *node) get(path string) *node {
	for key := range strings.SplitSeq(path, ".") {
		if n == nil || n.shape != mapping {
			return nil
		}
		wanted := fold(key)
		n, _, _ = lo.FindLastIndexOf(n.children, func(child *node) bool { return fold(child.key) == wanted })
	}
	return n
}

// take removes and returns the value at a path. A null counts as absent.
func (n *node) take(path string) *node {
	found := n.get(path)
	if found == nil {
		return nil
	}
	if dot := strings.LastIndex(path, "."); dot >= 0 {
		n = n.get(path[:dot])
	}
	key := fold(found.key)
	n.children = slices.DeleteFunc(n.children, func(child *node) bool { return fold(child.key) == key })
	if found.shape == null {
		return nil
	}
	return found
}

// set puts a value, unless it is nil, at a path, and makes the mappings on the way. A parent
// that is no mapping is left for the fitter to report.
func (n *node) set(path string, value *node) {
	if value == nil || n.shape != mapping {
		return
	}
	key, rest, nested := strings.Cut(path, ".")
	if !nested {
		n.take(key)
		value.key = key
		n.children = append(n.children, value)
		return
	}
	if parent := n.get(key); parent == nil || parent.shape == null {
		n.set(key, &node{shape: mapping, line: value.line})
	}
	n.get(key).set(rest, value)
}

func (n *node) lineOf(path string) int { return cmp.Or(n.get(path), n).line }

// value is the text of a scalar without stray spaces, and "" for anything else, nil included.
func (n *node) value() string {
	if n == nil {
		return ""
	}
	return strings.TrimSpace(n.text)
}

func (n *node) isTrue() bool { return yamlBooleans[strings.ToLower(n.value())] == "true" }

func (n *node) isEmpty() bool { return n == nil || n.value() == "" && len(n.children) == 0 }

// items are the entries of a list, and none for anything else, nil included.
func (n *node) items() []*node {
	if n == nil || n.shape != list {
		return nil
	}
	return n.children
}

func (n *node) copy() *node {
	if n == nil {
		return nil
	}
	twin := *n
	twin.children = lo.Map(n.children, func(child *node, _ int) *node { return child.copy() })
	return &twin
}
