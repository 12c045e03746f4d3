package api

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Severity says what a Problem means for the command that met it.
type Severity int

const (
	// Error stops every command.
	Error Severity = iota
	// Strict stops `config validate`, and is a warning elsewhere: an unknown field, for instance.
	Strict
	// Warning stops nothing.
	Warning
)

// Field names a value of a document, by a path such as "apiServer.extraArgs[2].value".
type Field struct {
	Kind Kind
	Path string
}

// Origin is where a value came from: a line of a file, or a flag.
type Origin struct {
	File string
	Line int
	// Flag is written with its dashes.
	Flag string
}

// Origins records where each value came from. The empty path stands for the whole document.
type Origins map[Field]Origin

// Of returns the origin of a field, or of its nearest parent that has one.
func (o Origins) Of(field Field) Origin {
	for {
		if origin, found := o[field]; found || field.Path == "" {
			return origin
		}
		field.Path = field.Path[:max(strings.LastIndexAny(field.Path, ".["), 0)]
	}
}

// Has reports whether a file held a document of that kind.
func (o Origins) Has(kind Kind) bool { return o.Names(kind, "") }

// Names reports whether a file or a flag set that very field.
func (o Origins) Names(kind Kind, path string) bool {
	return o[Field{Kind: kind, Path: path}] != Origin{}
}

// Replace gives a field, and everything inside it, another origin.
func (o Origins) Replace(field Field, origin Origin) {
	maps.DeleteFunc(o, func(other Field, _ Origin) bool {
		return other.Kind == field.Kind && (strings.HasPrefix(other.Path, field.Path+".") || strings.HasPrefix(other.Path, field.Path+"["))
	})
	o[field] = origin
}

// Problem is one thing that is wrong with the input.
type Problem struct {
	Severity Severity
	Field    Field
	Origin   Origin
	// Message says what is wrong and Fix what to do instead. Neither holds a secret.
	Message string
	Fix     string
}

func (p Problem) String() string {
	file := lo.Ternary(p.Origin.Line > 0, fmt.Sprintf("%s:%d", p.Origin.File, p.Origin.Line), p.Origin.File)
	text := strings.Join(append(lo.Compact([]string{cmp.Or(p.Origin.Flag, file), p.Field.Path}), p.Message), ": ")
	return strings.TrimSuffix(text+"; "+p.Fix, "; ")
}

// Problems is everything that is wrong with the input. As an error it lists them all.
type Problems []Problem

func (p Problems) Error() string {
	if len(p) == 1 {
		return p[0].String()
	}
	return fmt.Sprintf("the configuration has %d problems:\n  %s", len(p), strings.Join(p.Lines(), "\n  "))
}

// Locate fills in the origin of each problem that has none.
func (p Problems) Locate(origins Origins) Problems {
	located := slices.Clone(p)
	for i, problem := range located {
		located[i].Origin = cmp.Or(problem.Origin, origins.Of(problem.Field))
	}
	return located
}

// Split parts the problems that are at least as grave as limit from the rest.
func (p Problems) Split(limit Severity) (fatal, warnings Problems) {
	groups := lo.GroupBy(p, func(problem Problem) bool { return problem.Severity <= limit })
	return groups[true], groups[false]
}

// Lines returns each problem as a sentence.
func (p Problems) Lines() []string {
	return lo.Map(p, func(problem Problem, _ int) string { return problem.String() })
}
