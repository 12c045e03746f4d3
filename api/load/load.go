// Package load turns config files, as people save them and in every version that kubeadm ever
// read, into an api.Config.
//
// The bytes become text, the text a tree for each document, and old trees are rearranged into
// v1beta4. Each tree is then fitted to its Go type. Every node keeps its line throughout.
package load

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/samber/lo"

	"slipway/api"
)

// MaxSize bounds a config or patch file, both as it is stored and with its aliases expanded.
const MaxSize = 4 << 20

const (
	sizeLimit = "the limit of 4 MiB"
	// maxProblems is how many problems of one severity are listed for a file.
	maxProblems = 100
)

// File loads the config at path, which may be a pipe. "-" is stdin.
func File(path string, stdin io.Reader) (*api.Config, api.Problems) {
	data, problems := readFrom(path, stdin)
	if problems != nil {
		return &api.Config{Origins: api.Origins{}}, problems
	}
	return Bytes(path, data)
}

// Read returns the content of path, or just enough of it to show that it exceeds MaxSize.
func Read(path string) ([]byte, api.Problems) { return readFrom(path, os.Stdin) }

func readFrom(path string, stdin io.Reader) ([]byte, api.Problems) {
	data, err := readBounded(path, stdin)
	if err == nil {
		return data, nil
	}

	return nil, api.Problems{{
		Origin:  api.Origin{File: path},
		Message: "cannot read the file: " + cmp.Or(errors.Unwrap(err), err).Error(),
		Fix:     "check the path and its permissions",
	}}
}

func readBounded(path string, source io.Reader) ([]byte, error) {
	if path != "-" && path != "/dev/stdin" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	return io.ReadAll(io.LimitReader(source, MaxSize+1))
}

// Bytes loads a config that problems will call name. The Config is never nil and has no defaults.
func Bytes(name string, data []byte) (*api.Config, api.Problems) {
	s := &source{name: shown(name)}
	cfg := s.config(data)
	return cfg, s.sorted()
}

func shown(path string) string { return lo.Ternary(path == "-", "stdin", path) }

// source is one file being read, and what is wrong with it so far.
type source struct {
	name string
	// migrating leaves out the advice to migrate.
	migrating bool
	// size is what the trees built so far would take to write out.
	size     int
	problems api.Problems
	counts   [api.Warning + 1]int
}

func (s *source) config(data []byte) *api.Config {
	cfg := s.decodeAll(s.trees(data))
	if len(cfg.Origins) == 0 && s.counts[api.Error] == 0 {
		s.report(api.Error, 0, api.Field{}, "the file holds no kubeadm, kubelet or kube-proxy document",
			"`slipway config print init-defaults` prints one to start from")
	}
	return cfg
}

func (s *source) decodeAll(roots []*node) *api.Config {
	cfg := &api.Config{Origins: api.Origins{}}
	var documents []*document
	for _, root := range roots {
		if doc := s.identify(root); doc != nil {
			documents = append(documents, s.convert(doc)...)
		}
	}
	for _, doc := range shareTimeout(s.distinct(documents)) {
		s.decode(doc, cfg)
	}
	return cfg
}

func (s *source) distinct(documents []*document) []*document {
	first := map[api.Kind]int{}
	return slices.DeleteFunc(documents, func(doc *document) bool {
		line, repeated := first[doc.kind]
		if repeated {
			s.report(api.Error, doc.root.line, api.Field{Kind: doc.kind},
				fmt.Sprintf("a second %s; the first is at line %d", doc.kind, line), "merge the two into one document")
		} else {
			first[doc.kind] = doc.root.line
		}
		return repeated
	})
}

func (s *source) decode(doc *document, cfg *api.Config) {
	doc.root.set("apiVersion", text(groupVersionOf(doc.kind), doc.root.lineOf("apiVersion")))
	doc.root.set("kind", text(string(doc.kind), doc.root.lineOf("kind")))
	f := fitter{source: s, kind: doc.kind, version: doc.version, origins: cfg.Origins, keepUnknown: isComponent(doc.kind)}
	data := f.fit(doc.root, schemas[doc.kind], "").json()
	if field := cfg.Field(doc.kind); isComponent(doc.kind) {
		field.SetBytes(data)
	} else if err := json.Unmarshal(data, field.Addr().Interface()); err != nil {
		s.report(api.Error, doc.root.line, api.Field{Kind: doc.kind}, err.Error(), "")
	}
}

func (s *source) report(severity api.Severity, line int, field api.Field, message, fix string) {
	s.add(api.Problem{Severity: severity, Field: field, Origin: api.Origin{File: s.name, Line: line}, Message: message, Fix: fix})
}

func (s *source) add(problem api.Problem) {
	if s.full(problem.Severity) {
		return
	}
	if s.counts[problem.Severity]++; s.full(problem.Severity) {
		problem.Field, problem.Message, problem.Fix = api.Field{}, "further problems are not listed", "fix the ones above first"
	}
	s.problems = append(s.problems, problem.Conceal())
}

func (s *source) full(severity api.Severity) bool { return s.counts[severity] > maxProblems }

func (s *source) sorted() api.Problems {
	slices.SortStableFunc(s.problems, func(a, b api.Problem) int { return cmp.Compare(a.Origin.Line, b.Origin.Line) })
	return s.problems
}
