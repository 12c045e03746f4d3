package report

import (
	"errors"
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// Failure is an error that brings its proof and the next step.
type Failure struct {
	Err error
	// Evidence is quoted under the message: log lines, or a diff.
	Evidence []string
	Fix      string
	// Component names the program that has failed, if that is known.
	Component string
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

// Error prints an error with the evidence and the fix of every Failure in its chain.
func (p *Printer) Error(err error) {
	var evidence, fixes strings.Builder
	for rest := err; ; {
		failure, found := errors.AsType[*Failure](rest)
		if !found {
			break
		}
		for _, quoted := range failure.Evidence {
			evidence.WriteString("  | " + quoted + "\n")
		}
		if failure.Fix != "" {
			fixes.WriteString(p.paint("1", "fix:") + " " + failure.Fix + "\n")
		}
		rest = failure.Err
	}
	p.Log("").PrintWarning(p.paint("31", "error:") + " " + err.Error() + "\n" + evidence.String() + fixes.String())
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
