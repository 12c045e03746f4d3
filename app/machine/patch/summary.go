package patch

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/samber/lo"
)

// Summary describes a set to other nodes. It leaves out the patches' content, which may be secret.
type Summary struct {
	// Directory is where the files were.
	Directory string `json:"directory"`
	// Sums holds the SHA-256 of each file, by its name.
	Sums map[string]string `json:"sha256"`
}

// Summarize describes the Files of a set.
func Summarize(files map[string][]byte) Summary {
	summary := Summary{Sums: map[string]string{}}
	for path, data := range files {
		// Without a working directory, the path could not have been read.
		summary.Directory, _ = filepath.Abs(filepath.Dir(path))
		summary.Sums[filepath.Base(path)] = fmt.Sprintf("%x", sha256.Sum256(data))
	}
	return summary
}

// Names lists the files.
func (s Summary) Names() []string { return slices.Sorted(maps.Keys(s.Sums)) }

// OfKubelet leaves out the files that do nothing on a worker.
func (s Summary) OfKubelet() Summary {
	s.Sums = lo.PickBy(s.Sums, func(name, _ string) bool {
		patched, _, _ := parseName(name)
		return patched == kubeletTarget
	})
	return s
}

// Against names the files of s that other lacks, and those that it has with other content.
func (s Summary) Against(other Summary) (missing, different []string) {
	return lo.FilterReject(slices.DeleteFunc(s.Names(), func(name string) bool { return other.Sums[name] == s.Sums[name] }),
		func(name string, _ int) bool { return other.Sums[name] == "" })
}
