package cache

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestEnsureKeepsOnlyFinishedArtifacts(t *testing.T) {
	c := Cache{dir: t.TempDir(), log: io.Discard}
	if err := os.Mkdir(c.scratch(), 0o755); err != nil {
		t.Fatal(err)
	}
	target := filepath.Join(c.dir, "nested", "artifact")
	errInterrupted := errors.New("interrupted")
	finish := func(dir string) error { return os.WriteFile(filepath.Join(dir, "part"), nil, 0o644) }
	interrupt := func(dir string) error { return errors.Join(finish(dir), errInterrupted) }

	if err := c.ensure("it", target, interrupt); !errors.Is(err, errInterrupted) || exists(target) {
		t.Fatalf("an interrupted build: error %v, artifact exists: %t", err, exists(target))
	}
	if err := c.ensure("it", target, finish); err != nil || !exists(filepath.Join(target, "part")) {
		t.Fatalf("the next build left no artifact (error: %v)", err)
	}
	if err := c.ensure("it", target, interrupt); err != nil {
		t.Fatalf("a finished artifact was built again: %v", err)
	}
}
