// Package preflight examines a machine before anything is changed, under kubeadm's check names.
package preflight

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// Check is one named examination.
type Check struct {
	Name string
	Run  func(context.Context, *host.Host) Result
}

// Result is what a check found. Each message names the cause and the fix.
type Result struct {
	Warnings, Errors []string
}

// Failf is a result with one error.
func Failf(format string, args ...any) Result {
	return Result{Errors: []string{fmt.Sprintf(format, args...)}}
}

// Warnf is a result with one warning.
func Warnf(format string, args ...any) Result {
	return Result{Warnings: []string{fmt.Sprintf(format, args...)}}
}

// FailIf is Failf if the condition holds, and otherwise a result that found nothing.
func FailIf(condition bool, format string, args ...any) Result {
	return lo.Ternary(condition, Failf(format, args...), Result{})
}

// WarnIf is FailIf for a warning.
func WarnIf(condition bool, format string, args ...any) Result {
	return FailIf(condition, format, args...).asWarnings()
}

func (r *Result) add(other Result) {
	r.Warnings = append(r.Warnings, other.Warnings...)
	r.Errors = append(r.Errors, other.Errors...)
}

func (r Result) asWarnings() Result { return Result{Warnings: slices.Concat(r.Warnings, r.Errors)} }

// Run runs the checks at once and reports them in order. The errors of a check that is named in
// ignore, in any letter case, or covered by "all", become warnings.
func Run(ctx context.Context, h *host.Host, checks []Check, ignore []string) error {
	results := parallel.Map(checks, func(check Check, _ int) Result { return check.Run(ctx, h) })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	var failures string
	var failed []string
	for i, check := range checks {
		result := results[i]
		if Ignores(ignore, check.Name) {
			result = result.asWarnings()
		}
		for _, warning := range result.Warnings {
			h.Log.PrintWarning(fmt.Sprintf("\t[WARNING %s]: %s", check.Name, warning))
		}
		for _, failure := range result.Errors {
			failures += fmt.Sprintf("\n\t[ERROR %s]: %s", check.Name, failure)
			failed = append(failed, check.Name)
		}
	}
	if failed == nil {
		return nil
	}
	return report.PreflightFailed.WithFix(errors.New("preflight checks failed:"+failures),
		"fix the above, or accept the risk with --ignore-preflight-errors=%s", strings.Join(slices.Compact(failed), ","))
}

// Ignores reports whether the list holds the named check.
func Ignores(ignore []string, name string) bool {
	return slices.ContainsFunc(ignore, func(entry string) bool {
		return strings.EqualFold(entry, "all") || strings.EqualFold(entry, name)
	})
}
