package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// ConformanceDir is where a host finds ginkgo, and Kubernetes' own suites e2e.test and e2e_kubeadm.test.
func ConformanceDir(version string) string { return "/opt/conformance/" + version }

func (c Cache) prepareConformance(ctx context.Context, version string) error {
	return c.ensure("the tests of Kubernetes "+version, filepath.Join(c.Programs(), ConformanceDir(version)), func(dir string) error {
		build, err := kubernetesBuild(ctx, version)
		if err != nil {
			return err
		}
		build.packages = []string{kubernetesModule + "/test/e2e", kubernetesModule + "/test/e2e_kubeadm"}
		if err := build.run(ctx, dir, "test", "-c", "-vet=off"); err != nil {
			return err
		}
		build.packages = []string{
			kubernetesModule + "/test/images/agnhost", kubernetesModule + "/test/images/nonewprivs",
			"k8s.io/sample-apiserver", "github.com/onsi/ginkgo/v2/ginkgo",
		}
		return build.into(ctx, dir)
	})
}

// testImage matches the name and tag of an image in the source of Kubernetes' tests.
var testImage = regexp.MustCompile(`list\.PromoterE2eRegistry, "([^"]+)", "([^"]+)"`)

// PackConformance returns stand-ins for the images of the conformance tests, by their full names.
func (c Cache) PackConformance(ctx context.Context, version string) (map[string]v1.Image, error) {
	module, err := download(ctx, kubernetesModule+"@v"+version)
	if err != nil {
		return nil, err
	}
	listing, err := os.ReadFile(filepath.Join(module.Dir, "test/utils/image/manifest.go"))
	if err != nil {
		return nil, err
	}
	recipes, err := c.conformanceRecipes(ctx, filepath.Join(c.Programs(), ConformanceDir(version)), filepath.Join(module.Dir, "test/images"))
	if err != nil {
		return nil, err
	}
	images, packer := map[string]v1.Image{}, packer{}
	for _, match := range testImage.FindAllStringSubmatch(string(listing), -1) {
		if made, known := recipes[match[1]]; known {
			name := fmt.Sprintf("registry.k8s.io/e2e-test-images/%s:%s", match[1], match[2])
			if images[name], err = packer.image(name, made); err != nil {
				return nil, err
			}
		}
	}
	return images, nil
}

// conformanceRecipes take programs from built, data from the images' sources, and common tools from Debian.
func (c Cache) conformanceRecipes(ctx context.Context, built, sources string) (map[string]recipe, error) {
	var failures error
	fill := func(add func(*layer) error) *layer {
		files := newLayer(c.RootFS())
		failures = errors.Join(failures, add(files))
		return files
	}
	data := func(dir string) *layer {
		return fill(func(l *layer) error { return l.addFilesOf(os.DirFS(filepath.Join(sources, dir))) })
	}
	shell := fill(func(l *layer) error { return addWholeBusybox(ctx, l) })
	tools := fill(func(l *layer) error {
		l.links["/bin/nc"] = "/usr/bin/nc.openbsd"
		return l.addDebian("/usr/bin/curl", "/usr/bin/dig", "/usr/bin/getent", "/usr/bin/nc.openbsd", "/usr/bin/socat", "/usr/bin/ss")
	})
	agnhost := fill(func(l *layer) error {
		l.links["/agnhost-2"], l.files["/uploads/.keep"] = "agnhost", nil
		return l.addProgram("/agnhost", filepath.Join(built, "agnhost"))
	})
	setuid := fill(func(l *layer) error {
		l.modes["/usr/local/bin/nnp"] = 0o4755
		return l.addProgram("/usr/local/bin/nnp", filepath.Join(built, "nonewprivs"))
	})
	server := fill(func(l *layer) error { return l.addProgram("/server", filepath.Join(built, "sample-apiserver")) })
	return map[string]recipe{
		"agnhost":           {[]*layer{shell, tools, agnhost, data("agnhost/porter")}, []string{"/agnhost"}, []string{"pause"}},
		"kitten":            {[]*layer{shell, agnhost, data("kitten/html")}, []string{"/agnhost"}, []string{"test-webserver"}},
		"nautilus":          {[]*layer{shell, agnhost, data("nautilus/html")}, []string{"/agnhost"}, []string{"test-webserver"}},
		"busybox":           {[]*layer{shell}, nil, []string{"sh"}},
		"glibc-dns-testing": {[]*layer{shell, tools}, nil, []string{"bash"}},
		"nginx":             {[]*layer{shell, agnhost}, nil, []string{"/agnhost", "test-webserver"}},
		"nonewprivs":        {[]*layer{setuid}, nil, []string{"nnp"}},
		"sample-apiserver":  {[]*layer{server}, []string{"/server"}, nil},
	}, failures
}

func addWholeBusybox(ctx context.Context, l *layer) error {
	applets, err := command(ctx, filepath.Join(l.rootFS, "usr/bin/busybox"), "--list").Output()
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			l.links["/bin/"+applet] = "busybox"
		}
	}
	// Debian's busybox shell drops variables with a dash in their name, and runs its own nc in place of the one on the PATH.
	l.links["/bin/sh"], l.links["/usr/bin/env"] = "bash", "/bin/busybox"
	l.files["/tmp/.keep"] = nil
	l.files["/etc/passwd"] = []byte("root:x:0:0::/:/bin/sh\nuser-defined-in-image:x:1000:1000::/:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
	l.files["/etc/group"] = []byte("root:x:0:\nuser-defined-in-image:x:1000:\ngroup-defined-in-image:x:50000:user-defined-in-image\n")
	return errors.Join(err, l.addDebian("/bin/busybox", "/bin/bash"))
}

// addFilesOf puts the files of a flat directory at the top of the layer.
func (l *layer) addFilesOf(dir fs.FS) error {
	names, err := fs.Glob(dir, "*")
	for _, name := range names {
		content, readErr := fs.ReadFile(dir, name)
		l.files[path.Join("/", name)], err = content, errors.Join(err, readErr)
	}
	return err
}
