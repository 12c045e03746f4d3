// Command packaging makes a .deb and an .rpm of what `make install` has put below a directory.
// It is a module of its own, so that its dependencies stay out of the product.
package main

import (
	"errors"
	"flag"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

var (
	root       = flag.String("root", "", "the DESTDIR of make install")
	out        = flag.String("out", "", "the directory for the packages")
	arch       = flag.String("arch", "", "the architecture, as Go names it")
	version    = flag.String("version", "", "a semantic version")
	maintainer = flag.String("maintainer", "", "who is named as the packages' maintainer")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if *root == "" || *out == "" || *arch == "" || *version == "" || *maintainer == "" {
		log.Fatal("every flag is required; `make dist` passes them")
	}
	for _, packager := range []nfpm.Packager{deb.Default, rpm.DefaultRPM} {
		if err := pack(packager); err != nil {
			log.Fatal(err)
		}
	}
}

func pack(packager nfpm.Packager) error {
	contents, err := installed()
	if err != nil {
		return err
	}
	info := nfpm.WithDefaults(&nfpm.Info{
		Name: "slipway", Version: *version, Arch: *arch, Maintainer: *maintainer, Section: "admin", Priority: "optional", License: "Apache-2.0",
		Description: "Turn Linux machines into a Kubernetes cluster\nIt takes kubeadm's commands, flags and config, and is safe to run again.",
		Overridables: nfpm.Overridables{
			Contents: contents,
			// A kubelet's version is the operator's choice, and it may come from no package.
			Suggests: []string{"kubelet", "kubectl"},
			Scripts:  nfpm.Scripts{PostInstall: "scripts/postinstall", PreRemove: "scripts/preremove", PostRemove: "scripts/postremove"},
		},
	})
	file, err := os.Create(filepath.Join(*out, packager.ConventionalFileName(info)))
	if err != nil {
		return err
	}
	return errors.Join(packager.Package(info, file), file.Close())
}

// installed lists only files, so that an .rpm does not claim directories that other packages own.
func installed() (contents files.Contents, err error) {
	err = filepath.WalkDir(*root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			contents = append(contents, &files.Content{Source: path, Destination: strings.TrimPrefix(path, filepath.Clean(*root))})
		}
		return err
	})
	return contents, err
}
