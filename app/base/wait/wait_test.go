package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"slipway/app/base/report"
)

func TestFor(t *testing.T) {
	refused := errors.New("refused")
	for name, test := range map[string]struct {
		attempt func(ctx context.Context, count int) error
		want    string
	}{
		"it heals": {attempt: func(_ context.Context, count int) error { return map[bool]error{true: refused}[count < 5] }},
		"it is fatal": {want: "refused", attempt: func(_ context.Context, count int) error {
			return map[bool]error{true: Fatal(refused), false: nil}[count == 1]
		}},
		"a timeout carries the last real error": {want: "timed out after 1m0s waiting for etcd: refused", attempt: func(ctx context.Context, count int) error {
			if count == 1 {
				return refused
			}
			<-ctx.Done()
			return ctx.Err()
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			count, got := 0, ""
			if err := For(t.Context(), report.Discard(), "etcd", time.Minute, func(ctx context.Context) error {
				count++
				return test.attempt(ctx, count)
			}); err != nil {
				got = err.Error()
			}
			if got != test.want {
				t.Errorf("%s: got %q, want %q", name, got, test.want)
			}
		})
	}
}
