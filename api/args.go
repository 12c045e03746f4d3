package api

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"
)

// Arg is one command-line flag, named without its dashes.
type Arg struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Args is a list of flags in which a name may repeat.
type Args []Arg

// ParseArgs reads the --name=value and --name value flags of a command line.
func ParseArgs(words []string) Args {
	var args Args
	for i, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		if !isFlag {
			continue
		}
		name, value, hasValue := strings.Cut(flag, "=")
		if !hasValue {
			value = "true"
			if i+1 < len(words) && !strings.HasPrefix(words[i+1], "-") {
				value = words[i+1]
			}
		}
		args = append(args, Arg{Name: name, Value: value})
	}
	return args
}

// Lookup returns the last value of a flag, which is the one that a program obeys.
func (a Args) Lookup(name string) (string, bool) {
	arg, _, found := lo.FindLastIndexOf(a, func(arg Arg) bool { return arg.Name == name })
	return arg.Value, found
}

// Get is Lookup for callers to whom an absent flag and an empty one are the same.
func (a Args) Get(name string) string {
	value, _ := a.Lookup(name)
	return value
}

// Has reports whether the flag is present.
func (a Args) Has(name string) bool {
	_, found := a.Lookup(name)
	return found
}

// Without returns a copy that lacks the named flags.
func (a Args) Without(names ...string) Args {
	return slices.DeleteFunc(slices.Clone(a), func(arg Arg) bool { return slices.Contains(names, arg.Name) })
}

// Override returns the flags that overrides does not name, sorted, and then overrides in its own order.
func (a Args) Override(overrides Args) Args {
	kept := slices.DeleteFunc(a.Sorted(), func(arg Arg) bool { return overrides.Has(arg.Name) })
	return append(kept, overrides...)
}

// Sorted returns a copy in name order. Repeats keep their order, since it can carry meaning.
func (a Args) Sorted() Args {
	return slices.SortedStableFunc(slices.Values(a), func(x, y Arg) int { return cmp.Compare(x.Name, y.Name) })
}

// Strings renders each flag as --name=value.
func (a Args) Strings() []string {
	return lo.Map(a, func(arg Arg, _ int) string { return "--" + arg.Name + "=" + arg.Value })
}

// BreaksFlag reports whether a character would split or change a flag on its way through the kubelet's environment file.
func BreaksFlag(r rune) bool {
	return unicode.IsSpace(r) || unicode.IsControl(r) || strings.ContainsRune("\"\\`", r)
}
