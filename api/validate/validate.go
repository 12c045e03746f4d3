// Package validate finds what is valid YAML but cannot work. Whatever may work, however
// unlikely, is a warning.
package validate

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
)

// Machine gives access to the node that the config is for. A nil function skips the checks that need it.
type Machine struct {
	ReadFile func(string) ([]byte, error)
	Exists   func(string) bool
	Getenv   func(string) string
}

// Config checks the documents that are present, alone and against each other. Defaults must have
// been applied. Checks that need an absent version, node name or address are skipped.
func Config(cfg *api.Config, machine Machine) api.Problems {
	c := &checker{cfg: cfg, machine: machine}
	c.documents()
	return c.problems()
}

func (c *checker) documents() {
	cfg := c.cfg
	c.findNodes()
	if cfg.Cluster != nil {
		c.cluster()
	}
	for _, n := range c.nodes {
		c.node(n)
	}
	checks := map[api.Kind]func(){
		api.InitKind: c.firstNode, api.JoinKind: c.join, api.ResetKind: c.reset, api.UpgradeKind: c.upgrade, api.KubeletKind: c.kubelet, api.ProxyKind: c.proxy,
	}
	for _, kind := range lo.Without(cfg.Kinds(), api.ClusterKind) {
		checks[kind]()
	}
}

func (c *checker) problems() (problems api.Problems) {
	for _, found := range c.findings {
		problems = append(problems, api.Problem(*found).Conceal())
	}
	slices.SortStableFunc(problems, func(a, b api.Problem) int { return cmp.Compare(a.Origin.Line, b.Origin.Line) })
	return problems
}

type checker struct {
	cfg     *api.Config
	machine Machine
	nodes   []node
	// target is nil until the version is known.
	target   *release.Release
	findings []*finding
}

// joining reports whether the cluster-wide documents describe a cluster that already runs.
func (c *checker) joining() bool { return c.cfg.Join != nil && c.cfg.Init == nil }

// worker reports whether the machine runs no control plane.
func (c *checker) worker() bool { return c.joining() && c.cfg.Join.ControlPlane == nil }

// field is the place that a finding is about.
type field struct {
	checker *checker
	api.Field
}

func (c *checker) at(kind api.Kind, path string) field {
	return field{c, api.Field{Kind: kind, Path: path}}
}

func (f field) child(name string) field {
	f.Path = strings.TrimPrefix(f.Path+"."+name, ".")
	return f
}

func (f field) index(i int) field {
	f.Path += fmt.Sprintf("[%d]", i)
	return f
}

type finding api.Problem

func (f field) report(severity api.Severity, format string, args ...any) *finding {
	found := &finding{Severity: severity, Field: f.Field, Origin: f.checker.cfg.Origins.Of(f.Field), Message: fmt.Sprintf(format, args...)}
	f.checker.findings = append(f.checker.findings, found)
	return found
}

func (f field) errorf(format string, args ...any) *finding {
	return f.report(api.Error, format, args...)
}

func (f field) warnf(format string, args ...any) *finding {
	return f.report(api.Warning, format, args...)
}

// breaksf reports what cannot work as it is generated. That is only a warning where patches may
// fix it, and for a cluster that is being joined, which evidently runs.
func (f field) breaksf(format string, args ...any) *finding {
	if f.checker.joining() || slices.ContainsFunc(f.checker.nodes, func(n node) bool { return n.patches.Directory != "" }) {
		return f.warnf(format, args...)
	}
	return f.errorf(format, args...)
}

func (f *finding) fix(format string, args ...any) *finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}

// oneOf checks a value that may also be empty.
func oneOf[T ~string](report func(string, ...any) *finding, value T, choices ...T) {
	if value == "" || slices.Contains(choices, value) {
		return
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		if names[i] = string(choice); strings.EqualFold(names[i], strings.TrimSpace(string(value))) {
			report("%q is not a valid value, since letter case and spaces count", value).fix("write %s", choice)
			return
		}
	}
	report("%q is not a valid value", value).fix("write one of %s", strings.Join(names, ", "))
}

func (f field) absolutePath(value string) bool {
	switch {
	case hasControl(value):
		f.errorf("the path holds a line break or another control character").fix("write it on one line")
	case !path.IsAbs(value):
		f.errorf("%q is not an absolute path", value).fix("write the whole path, starting with /")
	default:
		return true
	}
	return false
}

// wantsFile warns about an absent file, which may well be put there before the config is used.
func (f field) wantsFile(path string) {
	if exists := f.checker.machine.Exists; exists != nil && !exists(path) {
		f.warnf("%s does not exist on this machine", path).fix("create it on the node first")
	}
}

func hasControl(text string) bool { return strings.ContainsFunc(text, unicode.IsControl) }
