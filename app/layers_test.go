package app_test

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// layers are the directories of app, lowest first, as docs/design.md lists them.
var layers = []string{"base", "machine", "client", "objects", "saved", "check", "node", "render", "converge", "doctor", "fleet"}

func TestImportsRunDownTheLayers(t *testing.T) {
	layerOf := func(dir string) int { return slices.Index(layers, strings.Split(dir, "/")[0]) }
	err := filepath.WalkDir(".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." {
			return err
		}
		if entry.Name() == "testdata" {
			return fs.SkipDir
		}
		if layerOf(dir) < 0 {
			t.Errorf("%s is in no layer", dir)
		}
		// A directory that only holds others has no imports.
		found, _ := build.ImportDir(dir, 0)
		for _, path := range found.Imports {
			if imported, ours := strings.CutPrefix(path, "slipway/app/"); ours && layerOf(imported) > layerOf(dir) {
				t.Errorf("%s imports %s, which is above it", dir, imported)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
