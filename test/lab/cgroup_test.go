package lab

import (
	"errors"
	"path/filepath"
	"testing"
)

func TestDelegatingGroup(t *testing.T) {
	type group struct {
		controllers, procs string
		trueRoot           bool
	}
	const all = "cpuset cpu io memory pids"
	for name, test := range map[string]struct {
		groups    map[string]group
		own, want string // an empty want expects an error
	}{
		"the true root may hold processes": {
			groups: map[string]group{"/": {all, "1", true}},
			own:    "/", want: "/",
		},
		"the nearest empty ancestor": {
			groups: map[string]group{"/": {all, "1", true}, "/slice": {all, "", false}, "/slice/scope": {all, "7", false}},
			own:    "/slice/scope", want: "/slice",
		},
		"past an ancestor without cpuset": {
			groups: map[string]group{"/": {all, "1", true}, "/slice": {"cpu memory pids", "", false}, "/slice/scope": {"pids", "7", false}},
			own:    "/slice/scope", want: "/",
		},
		"a container's root with processes": {
			groups: map[string]group{"/": {all, "1", false}},
			own:    "/",
		},
	} {
		t.Run(name, func(t *testing.T) {
			root := t.TempDir()
			var err error
			for path, group := range test.groups {
				write := func(file, content string) {
					err = errors.Join(err, replaceFile(filepath.Join(root, path, file), []byte(content), 0o644))
				}
				write("cgroup.controllers", group.controllers)
				write("cgroup.procs", group.procs)
				if !group.trueRoot {
					write("cgroup.type", "domain")
				}
			}
			if err != nil {
				t.Fatal(err)
			}

			got, err := delegatingGroup(root, test.own)

			if (err != nil) != (test.want == "") || (err == nil && got != filepath.Join(root, test.want)) {
				t.Errorf("got %q (error: %v), want %q under %s", got, err, test.want, root)
			}
		})
	}
}
