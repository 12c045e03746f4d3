// Package wait is the one way to wait for a condition and to retry a call.
package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"slipway/app/base/report"
)

// The pause between attempts is a fraction of the time spent so far, within these bounds:
// a short wait ends promptly, and a long one costs little.
const (
	shortestPause = 20 * time.Millisecond
	longestPause  = time.Second
	pauseFraction = 50
)

// ErrTimeout is in the chain of the error that For returns when its time is up.
var ErrTimeout = errors.New("timed out")

type fatalError struct{ error }

func (f fatalError) Unwrap() error { return f.error }

// Fatal marks an error that no further attempt can fix. Fatal(nil) is nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatalError{err}
}

// For calls attempt until it returns nil or a Fatal error. A timeout carries the last error seen.
// what completes the phrase "waiting for".
func For(ctx context.Context, log *report.Log, what string, timeout time.Duration, attempt func(context.Context) error) error {
	waiting := log.Waiting("waiting for " + what)
	defer waiting.End()
	start := time.Now()
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	var last error
	for {
		err := attempt(bounded)
		if err == nil {
			return nil
		}
		if fatal, isFatal := errors.AsType[fatalError](err); isFatal && bounded.Err() == nil {
			return fatal.error
		}
		// An attempt that the deadline cut short says less than the one before it.
		if last == nil || bounded.Err() == nil {
			if last == nil || last.Error() != err.Error() {
				log.Debugf("Waiting for %s: %v", what, err)
			}
			last = err
			waiting.Saw(err)
		}
		select {
		case <-bounded.Done():
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("%w after %s waiting for %s: %w", ErrTimeout, timeout, what, last)
		case <-time.After(min(max(time.Since(start)/pauseFraction, shortestPause), longestPause)):
		}
	}
}

// IsFatal reports whether err was marked by Fatal.
func IsFatal(err error) bool {
	_, isFatal := errors.AsType[fatalError](err)
	return isFatal
}

// GracePeriod is for a failure that may pass by itself, but only soon: it gives up long before For's timeout.
type GracePeriod struct {
	Limit time.Duration
	// Since is when the clock began. If it is zero, the next failure starts it.
	Since time.Time
}

// Check returns err, which is Fatal once the limit has passed. Check(nil) is nil.
func (p *GracePeriod) Check(err error) error {
	if err == nil {
		return nil
	}
	if p.Since = cmp.Or(p.Since, time.Now()); time.Since(p.Since) > p.Limit {
		return Fatal(err)
	}
	return err
}
