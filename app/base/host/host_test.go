package host

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/app/base/report"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantContent(t *testing.T, h *Host, path, want string) {
	t.Helper()
	if got, err := h.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

func text(path, content string) File { return File{Path: path, Data: []byte(content), Mode: Private} }

func TestOnlyADifferenceIsAChange(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	for _, content := range []string{"one", "one", "two"} {
		must(t, h.WriteFile(t.Context(), text("/a/b", content)))
	}
	must(t, h.RemoveFile(t.Context(), "/a/absent"))
	must(t, h.MakeDir(t.Context(), "/a", 0o700))
	wantContent(t, h, "/a/b", "two")
	if len(h.Changes()) != 2 || h.Mode("/a/b") != Private {
		t.Errorf("changes %v, mode %s", h.Changes(), h.Mode("/a/b"))
	}
}

func TestAFailedWriteKeepsTheOldFile(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	must(t, h.WriteFile(t.Context(), text("/a/b", "old")))
	err := h.WriteStream(t.Context(), "/a/b", Private, func(w io.Writer) error {
		_, _ = io.WriteString(w, "half")
		return errors.New("no space")
	})
	wantContent(t, h, "/a/b", "old")
	if names, _ := h.List("/a"); err == nil || !slices.Equal(names, []string{"b"}) {
		t.Errorf("got %v, and the directory holds %q", err, names)
	}
}

func TestAWriteFollowsALink(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	must(t, h.WriteFile(t.Context(), text("/real", "old")))
	must(t, os.Symlink("real", h.Path("/link")))
	must(t, h.WriteFile(t.Context(), text("/link", "new")))
	wantContent(t, h, "/real", "new")
}

func TestADryRunReadsItsOwnWritesAndChangesNothing(t *testing.T) {
	var printed strings.Builder
	h := New(t.TempDir(), report.NewPrinter(&printed, io.Discard).Log("test"))
	must(t, h.WriteFile(t.Context(), text("/a/old", "kept")))
	dryRun := h.AsDryRun()
	must(t, dryRun.WriteFile(t.Context(), text("/a/new", "shown\n")))
	must(t, dryRun.WriteFile(t.Context(), File{Path: "/a/key", Data: []byte("unseen"), Opaque: true}))
	must(t, dryRun.RemoveFile(t.Context(), "/a/old"))

	wantContent(t, dryRun, "/a/new", "shown\n")
	imagined, _ := dryRun.List("/a")
	actual, _ := h.List("/a")
	if !slices.Equal(imagined, []string{"key", "new"}) || !slices.Equal(actual, []string{"old"}) {
		t.Errorf("the dry run sees %q and the machine has %q", imagined, actual)
	}
	if out := printed.String(); !strings.Contains(out, "+shown") || !strings.Contains(out, "Would remove /a/old") || strings.Contains(out, "unseen") {
		t.Errorf("printed:\n%s", out)
	}
}

func TestNothingChangesAfterAnInterrupt(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := h.WriteFile(ctx, text("/a", "x")); !errors.Is(err, context.Canceled) || h.Exists("/a") {
		t.Errorf("got %v", err)
	}
}

func TestTheLockHoldsTwoRunsApart(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	unlock, err := h.Lock(t.Context())
	must(t, err)
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := h.Lock(impatient); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the second run got %v", err)
	}
	unlock()
	unlock, err = h.Lock(t.Context())
	must(t, err)
	unlock()
}

func TestEmptyDoesNotFollowLinks(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	must(t, h.WriteFile(t.Context(), text("/other/precious", "x")))
	must(t, h.WriteFile(t.Context(), text("/dir/sub/file", "x")))
	must(t, os.Symlink(h.Path("/other"), h.Path("/dir/link")))
	must(t, h.Empty(t.Context(), "/dir"))
	wantContent(t, h, "/other/precious", "x")
	if names, err := h.List("/dir"); len(names) > 0 || err != nil || !h.Exists("/dir") {
		t.Errorf("left %q, %v", names, err)
	}
}
