package cache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// goBuild makes static binaries from one module, inside a small module of its own.
type goBuild struct {
	module string // path@version
	// directives are further lines of the go.mod.
	directives []string
	// mains holds the source of a main package for each binary that the module has none for.
	mains map[string]string
	// packages are the module's own main packages.
	packages []string
	tags     []string
	// stamp holds settings of variables, as path.name=value.
	stamp []string
}

// into leaves the binaries in dir.
func (b goBuild) into(ctx context.Context, dir string) error {
	return b.run(ctx, dir, "build")
}

// run gives the packages to a go command that takes the flags of `go build`.
func (b goBuild) run(ctx context.Context, dir string, verb ...string) error {
	source := dir + "-source"
	goMod := append([]string{"module program", "go 1.26.0", "require " + strings.Replace(b.module, "@", " ", 1)}, b.directives...)
	err := writeText(filepath.Join(source, "go.mod"), strings.Join(goMod, "\n"))
	packages := slices.Clone(b.packages)
	for name, text := range b.mains {
		err = errors.Join(err, writeText(filepath.Join(source, name, "main.go"), text))
		packages = append(packages, "./"+name)
	}
	if err != nil {
		return err
	}
	linker := "-ldflags=-s -w"
	for _, setting := range b.stamp {
		linker += " -X " + setting
	}
	flags := []string{"-mod=mod", "-buildvcs=false", "-gcflags=all=-dwarf=false", linker, "-tags=" + strings.Join(b.tags, ","), "-o", dir + "/"}
	cmd := command(ctx, "go", slices.Concat(verb, flags, packages)...)
	cmd.Dir = source
	// A lazier collector trades the compiler's memory for time.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off", "GOGC=400")
	return run(cmd)
}

func writeText(path, text string) error {
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text+"\n"), 0o644))
}
