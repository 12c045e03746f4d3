package validate

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
)

// flags are the extra arguments of one program, and where they stand.
type flags struct {
	api.Args
	at      field
	program release.Component
}

// value is the place of a flag's last value, which is the one in force.
func (f flags) value(name string) field {
	if _, i, found := lo.FindLastIndexOf(f.Args, func(arg api.Arg) bool { return arg.Name == name }); found {
		return f.at.index(i).child("value")
	}
	return f.at
}

var (
	flagName = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*$`)
	// nameWithValue works by accident where the value holds an = itself, as a label does.
	nameWithValue = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*=[\w./,=-]+$`)
)

// checkFlags holds what all programs have in common. No value is quoted here, since it may be a secret.
func (c *checker) checkFlags(f flags) {
	// With no version, only what every version refuses is certain.
	target := lo.FromPtrOr(c.target, release.Known()[0])
	for i, arg := range f.Args {
		name, value := f.at.index(i).child("name"), f.at.index(i).child("value")
		switch {
		case arg.Name == "":
			name.errorf("the flag has no name").fix("add `name:` to this entry")
		case nameWithValue.MatchString(arg.Name) && arg.Value != "":
			name.warnf("the name holds the start of the value").fix("put what follows the first = in `value:`")
		case !flagName.MatchString(arg.Name):
			name.errorf("a flag's name holds only letters, digits, dashes, dots and underscores").fix("put what follows the name in `value:`")
		case target.Refuses(f.program, arg.Name):
			name.errorf("%s no longer has --%s, and exits when it is given", f.program, arg.Name).fix("remove the flag")
		case strings.ContainsRune(arg.Value, 0):
			value.errorf("the value of %s holds a NUL character", arg.Name).fix("remove it")
		case arg.Name == "feature-gates":
			value.gateList(arg.Value)
		case f.program != release.Kubelet && strings.TrimFunc(arg.Value, unicode.IsSpace) != arg.Value:
			value.warnf("the value of %s starts or ends with a space or line break, which is passed on", arg.Name).fix("remove it")
		default:
			name.spelling(f.program, arg.Name)
		}
	}
}

func (f field) gateList(list string) {
	for pair := range strings.SplitSeq(list, ",") {
		_, value, _ := strings.Cut(pair, "=")
		if _, err := strconv.ParseBool(strings.TrimSpace(value)); err != nil && pair != "" {
			f.errorf("feature-gates has an entry that is not Name=true or Name=false").fix("write it like A=true,B=false")
			return
		}
	}
}

// spelling warns about a name that is nearly one of the program's flags. Any other unknown name
// may belong to a newer version.
func (f field) spelling(program release.Component, name string) {
	known := release.Flags(program)
	if name = strings.ReplaceAll(name, "_", "-"); slices.Contains(known, name) {
		return
	}
	if nearest := api.Nearest(name, known); nearest != "" {
		f.warnf("--%s is not a flag of %s that slipway knows, and an unknown flag makes it exit", name, program).fix("did you mean %s?", nearest)
	}
}

func (f flags) address(name string) {
	if value, isSet := f.Lookup(name); isSet && value != "" && !isIP(strings.TrimSpace(value)) {
		f.value(name).errorf("%s must be an IP address, not %q", name, value).fix("write it with no port or brackets")
	}
}

func (f flags) exclusive(name, other string) {
	if f.Get(name) != "" && f.Get(other) != "" {
		f.value(other).errorf("%s refuses %s together with %s", f.program, other, name).fix("move the setting into the file that %s names", name)
	}
}

// mirrors warns about a flag that contradicts the field from which other things are made too.
func (f flags) mirrors(name, fieldName, fieldValue string) {
	if value, isSet := f.Lookup(name); isSet && fieldValue != "" && value != fieldValue {
		f.value(name).warnf("%s differs from %s (%s), which the rest of the cluster follows", name, fieldName, fieldValue).fix("remove the flag and set %s", fieldName)
	}
}
