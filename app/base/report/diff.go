package report

import (
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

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
