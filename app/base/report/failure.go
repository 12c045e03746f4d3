package report

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/samber/lo"
)

// Failure is an error that brings its proof and the next step.
type Failure struct {
	Err error
	// Evidence is quoted under the message: log lines, or a diff.
	Evidence []string
	Fix      string
	// Component names the program that has failed, if that is known.
	Component string
	// Code is the kind of failure, for scripts. It may be empty.
	Code Code
}

// Code is a kind of failure. A code that has been released keeps its name and its meaning.
type Code string

// The codes. docs/output.md says what each means.
const (
	Usage           Code = "Usage"
	InvalidConfig   Code = "InvalidConfig"
	NotConfirmed    Code = "NotConfirmed"
	PreflightFailed Code = "PreflightFailed"
	Unfinished      Code = "Unfinished"
	Refused         Code = "Refused"
	RolledBack      Code = "RolledBack"
	ComponentFailed Code = "ComponentFailed"
	EtcdUnhealthy   Code = "EtcdUnhealthy"
	ProxyFailed     Code = "ProxyFailed"
	DiskFull        Code = "DiskFull"
	InvalidBundle   Code = "InvalidBundle"
	DownloadFailed  Code = "DownloadFailed"
	Unreachable     Code = "Unreachable"
	Timeout         Code = "Timeout"
	Interrupted     Code = "Interrupted"
	Failed          Code = "Failed"
)

// WithFix is the function of that name for an error of this kind.
func (c Code) WithFix(err error, format string, args ...any) error {
	return &Failure{Err: err, Fix: fmt.Sprintf(format, args...), Code: c}
}

func (f *Failure) Error() string { return f.Err.Error() }

func (f *Failure) Unwrap() error { return f.Err }

// Culprit returns the Component of the first Failure in the chain, or "".
func Culprit(err error) string {
	if failure, found := errors.AsType[*Failure](err); found {
		return failure.Component
	}
	return ""
}

// Wrap puts what an error is about in front of it. Wrap(nil) is nil.
func Wrap(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err)
}

// Except returns err, or nil if that is the harmless one.
func Except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

// WithFix adds the next step to an error.
func WithFix(err error, format string, args ...any) error {
	return &Failure{Err: err, Fix: fmt.Sprintf(format, args...)}
}

// Explanation is what all the Failures in an error's tree add to its message.
type Explanation struct {
	// Code is the outermost one.
	Code            Code
	Evidence, Fixes []string
}

// Explain gathers the Failures of err.
func Explain(err error) (e Explanation) {
	e.add(err)
	e.Fixes = lo.Uniq(lo.Compact(e.Fixes))
	return e
}

func (e *Explanation) add(err error) {
	switch err := err.(type) { //nolint:errorlint // Each error of the tree is looked at in its turn.
	case *Failure:
		e.Code, e.Evidence, e.Fixes = cmp.Or(e.Code, err.Code), append(e.Evidence, err.Evidence...), append(e.Fixes, err.Fix)
		e.add(err.Err)
	case interface{ Unwrap() error }:
		e.add(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			e.add(part)
		}
	}
}

// Error prints an error with its evidence and its fixes.
func (p *Printer) Error(err error) {
	explanation, text := Explain(err), p.paint("31", "error:")+" "+err.Error()+"\n"
	for _, quoted := range explanation.Evidence {
		text += "  | " + quoted + "\n"
	}
	for _, fix := range Lines(strings.Join(explanation.Fixes, "\n")) {
		// An indented line is a part of the fix above it, such as a command.
		text += lo.Ternary(strings.TrimLeft(fix, " \t") == fix && fix != "", p.paint("1", "fix:")+" ", "") + fix + "\n"
	}
	p.Log("").PrintWarning(text)
}

// DiffContext is the usual number of unchanged lines around a change.
const DiffContext = 3

// Diff returns a unified diff with secrets hidden, or "" if the texts show no difference.
func Diff(name, before, after string, context int) string {
	before, after = Redact(before), Redact(after)
	diff, err := udiff.ToUnified(name, name+" (new)", before, udiff.Lines(before, after), context)
	if err != nil {
		return name + " differs\n"
	}
	return diff
}

// Lines splits text for Failure.Evidence.
func Lines(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(strings.TrimSuffix(text, "\n"), "\n")
}

// MostListed is how many names List gives.
const MostListed = 10

// List joins names for a message. Of a long list it gives the first ones, and the number of the rest.
func List(names []string) string {
	if len(names) > MostListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:MostListed], ", "), len(names)-MostListed)
	}
	return strings.Join(names, ", ")
}
