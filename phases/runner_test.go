package phases

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

func TestRunner(t *testing.T) {
	sleeping := func(name string, seconds time.Duration) Step {
		return func(ctx context.Context, h *host.Host) error {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(seconds * time.Second):
				h.Log.Infof("%s", name)
				return nil
			}
		}
	}
	for name, test := range map[string]struct {
		selection Selection
		failing   bool
		want      string
		took      time.Duration
	}{
		"overlap reads as a serial run":   {want: "[a] a [b] slow [b] quick [c] c [d] d", took: 12},
		"a skipped phase keeps its place": {selection: Selection{Skip: []string{"c", "b/old"}}, want: "[a] a [b] slow [d] d", took: 12},
		"by name":                         {selection: Selection{Only: "b"}, want: "[b] slow [b] quick", took: 10},
		"a failure stops the rest":        {failing: true, want: "[a] a phase c: broken", took: 1},
		"a misspelt name":                 {selection: Selection{Skip: []string{"b/quik"}}, want: `--skip-phases or skipPhases: there is no phase "b/quik"`},
	} {
		synctest.Test(t, func(t *testing.T) {
			list := []Phase{
				{Name: "a", Run: sleeping("a", 1)},
				{Name: "b", Sub: []Phase{{Name: "slow", Run: sleeping("slow", 10)}, {Name: "quick", Aliases: []string{"old"}, After: AtOnce, Run: sleeping("quick", 2)}}},
				{Name: "c", After: []string{"a"}, Run: sleeping("c", 1)},
				{Name: "d", Run: sleeping("d", 1)},
			}
			if test.failing {
				list[2].Run = func(context.Context, *host.Host) error { return errors.New("broken") }
			}
			var out strings.Builder
			h, w, start := host.New(t.TempDir(), report.NewPrinter(&out, io.Discard).Log("")), Workflow{Selection: test.selection}, time.Now()
			err := w.ResolveNames(h, list)
			if err == nil {
				err = w.RunPhases(t.Context(), h, list)
			}
			if err != nil {
				out.WriteString(err.Error())
			}
			if got := strings.Join(strings.Fields(out.String()), " "); got != test.want || time.Since(start) != test.took*time.Second {
				t.Errorf("%s: got %q after %s", name, got, time.Since(start))
			}
		})
	}
}
