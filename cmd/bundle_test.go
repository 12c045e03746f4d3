package cmd_test

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/samber/lo"

	"slipway/api/output"
	"slipway/app/saved/bundle"
	"slipway/cmd"
	"slipway/internal/fixture"
)

// bundler is a machine, and the flags that send it to publishers on loopback.
type bundler struct {
	t       *testing.T
	root    string
	server  string
	mirrors []string
}

// newBundler lets intercept answer a request instead of the publishers, if it is not nil and returns true.
func newBundler(t *testing.T, intercept func(w http.ResponseWriter, r *http.Request, publishers http.Handler) bool) *bundler {
	publishers := fixture.NewPublishers(t)
	var one sync.Mutex
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		one.Lock()
		defer one.Unlock()
		if intercept == nil || !intercept(w, r, publishers) {
			publishers.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	return &bundler{t: t, root: t.TempDir(), server: server.URL, mirrors: lo.Map([]string{"dl.k8s.io", "github.com", "registry.k8s.io", "ghcr.io"},
		func(host string, _ int) string { return fmt.Sprintf("--mirror=%s=%s/%[1]s", host, server.URL) })}
}

func (b *bundler) run(args ...string) (stdout string, err error) {
	var out, problems strings.Builder
	if cmd.Run(b.t.Context(), append([]string{"slipway"}, args...), cmd.Env{Stdout: &out, Stderr: &problems, Root: b.root}) != 0 {
		err = errors.New(problems.String())
	}
	return out.String(), err
}

func (b *bundler) create(flags ...string) error {
	_, err := b.run(slices.Concat([]string{"bundle", "create", "/bundle.tar", "--kubernetes-version=1.37.2"}, b.mirrors, flags)...)
	return err
}

func (b *bundler) inspect() (described output.Bundle) {
	b.t.Helper()
	text, err := b.run("bundle", "inspect", "/bundle.tar", "-o", "json")
	fixture.Must(b.t, errors.Join(err, json.Unmarshal([]byte(text), &described)))
	return described
}

func (b *bundler) read() []byte { return lo.Must(os.ReadFile(filepath.Join(b.root, "bundle.tar"))) }

func (b *bundler) write(name string, data []byte) {
	fixture.Must(b.t, os.WriteFile(filepath.Join(b.root, name), data, 0o600))
}

func (b *bundler) wantFiles(want ...string) {
	b.t.Helper()
	if names := lo.Map(lo.Must(os.ReadDir(b.root)), func(e os.DirEntry, _ int) string { return e.Name() }); !slices.Equal(lo.Without(names, "run"), want) {
		b.t.Errorf("the machine has %q, want %q", names, want)
	}
}

func TestABundleHasOneArchitectureAndIsReproducible(t *testing.T) {
	b := newBundler(t, nil)
	fixture.Must(t, b.create("--dry-run"))
	b.wantFiles()
	fixture.Must(t, b.create("--arch=aarch64", "--image=nginx", "--mirror=docker.io="+b.server))
	b.wantFiles("bundle.tar")
	first, described := b.read(), b.inspect()
	images := lo.Map(described.Images, func(image output.BundleImage, _ int) string { return image.Name })
	if !lo.Every(images, []string{"registry.k8s.io/kube-apiserver:v1.37.2", "registry.k8s.io/etcd:3.7.0-0", "ghcr.io/flannel-io/flannel:v0.28.11", "docker.io/library/nginx:latest"}) ||
		described.Architecture != "arm64" || described.Files[0].Source != "https://dl.k8s.io/release/v1.37.2/bin/linux/arm64/kubelet" {
		t.Errorf("got %+v", described)
	}
	for text, want := range map[string]bool{"layer for arm64": true, "layer for amd64": false, "LICENSE": false, "containerd-stress": false, b.server: false} {
		if bytes.Contains(first, []byte(text)) != want {
			t.Errorf("whether it holds %q is not %v", text, want)
		}
	}
	fixture.Must(t, b.create("--arch=arm64", "--image=nginx", "--mirror=docker.io="+b.server))
	if !bytes.Equal(first, b.read()) {
		t.Error("a second run made other bytes")
	}
}

// cutShort sends the start of an answer, and breaks the connection.
func cutShort(w http.ResponseWriter, r *http.Request, publishers http.Handler) {
	whole := httptest.NewRecorder()
	publishers.ServeHTTP(whole, r)
	w.Header().Set("Content-Length", fmt.Sprint(whole.Body.Len()))
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Next(100))
}

func TestADownloadGoesOnWhereItStopped(t *testing.T) {
	var ranges []string
	broken := true
	b := newBundler(t, func(w http.ResponseWriter, r *http.Request, publishers http.Handler) bool {
		switch path.Base(r.URL.Path) {
		case "kubelet":
			ranges = append(ranges, r.Header.Get("Range"))
			cutShort(w, r, publishers)
		case "kubectl":
			if ranges = append(ranges, "kubectl "+r.Header.Get("Range")); r.Header.Get("Range") == "" {
				cutShort(w, r, publishers)
			} else if broken {
				broken = false
				http.NotFound(w, r)
			} else {
				return false
			}
		default:
			return false
		}
		return true
	})
	fixture.ExpectError(t, b.create(), "kubectl answers 404")
	b.wantFiles("bundle.tar.slipway-parts")
	fixture.Must(t, b.create())
	want := []string{"", "bytes=100-", "bytes=200-", "bytes=300-", "bytes=400-", "bytes=500-", "bytes=600-", "bytes=700-", "kubectl ", "kubectl bytes=100-", "kubectl bytes=100-"}
	if b.inspect(); !slices.Equal(ranges, want) {
		t.Errorf("asked for %q, want %q", ranges, want)
	}
}

func TestWhatDoesNotMatchItsPublishedChecksumIsRefused(t *testing.T) {
	for _, altered := range []string{"/kubelet", "/kubectl", ".tar.gz", "/runc." + runtime.GOARCH, ".tgz", digest.FromString(strings.Repeat("layer for "+runtime.GOARCH, 100)).String()} {
		b := newBundler(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
			return strings.HasSuffix(r.URL.Path, altered) && lo.Must(io.WriteString(w, "something else")) > 0
		})
		fixture.ExpectError(t, b.create(), altered+" does not match its published checksum")
		b.wantFiles("bundle.tar.slipway-parts")
	}
}

func TestARegistryMayAskForALogin(t *testing.T) {
	b := newBundler(t, func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		_, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && password == "hunter2":
			fmt.Fprint(w, `{"token": "granted"}`)
		case r.URL.Path == "/token" || strings.HasPrefix(r.URL.Path, "/v2/ghcr.io") && r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="registry"`)
			w.WriteHeader(http.StatusUnauthorized)
		default:
			return false
		}
		return true
	})
	as := func(password string) string {
		return "--mirror=ghcr.io=" + strings.Replace(b.server, "//", "//me:"+password+"@", 1) + "/ghcr.io"
	}
	err := b.create(as("mistyped"))
	if fixture.ExpectError(t, err, "docker login"); strings.Contains(fmt.Sprint(err), "mistyped") {
		t.Errorf("the password is shown: %v", err)
	}
	fixture.Must(t, b.create(as("hunter2")))
}

func TestABundleTakesLocalFiles(t *testing.T) {
	const image = "registry.k8s.io/pause:3.10.2"
	var asked []string
	b := newBundler(t, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		asked = append(asked, r.URL.Path)
		return false
	})
	fixture.Must(t, b.create())
	h, _ := fixture.Host(t)
	fixture.Write(t, h, "/bundle.tar", string(b.read()))
	opened, err := bundle.Open(t.Context(), h, "/bundle.tar")
	fixture.Must(t, err)
	defer opened.Close()
	var archive bytes.Buffer
	fixture.Must(t, opened.WriteImages(&archive, []string{image}))
	b.write("pause.tar", archive.Bytes())
	b.write("runc", fixture.Program("ours", runtime.GOARCH))
	for _, name := range []string{"kubelet", "kubectl"} {
		program := fixture.Program("mirrored "+name, runtime.GOARCH)
		file := "/mirror/v1.37.2/bin/linux/" + runtime.GOARCH + "/" + name
		fixture.Write(t, h, file, string(program))
		fixture.Write(t, h, file+".sha256", digest.FromBytes(program).Encoded()+"\n")
	}

	asked = nil
	fixture.Must(t, b.create("--mirror=dl.k8s.io/release="+h.Path("/mirror"), "--file=runc=/runc", "--file="+image+"=/pause.tar"))
	if i := slices.IndexFunc(asked, func(path string) bool {
		return strings.Contains(path, "pause") || strings.Contains(path, "runc") || strings.Contains(path, "dl.k8s.io")
	}); i >= 0 {
		t.Errorf("asked for %s", asked[i])
	}
	if described := b.inspect(); len(described.Images) != len(opened.Images) || !bytes.Contains(b.read(), []byte("oursours")) || !bytes.Contains(b.read(), []byte("mirrored kubelet")) {
		t.Errorf("got %+v", described)
	}
}

func TestABadRequestForABundleNamesTheFix(t *testing.T) {
	b := newBundler(t, nil)
	b.write("runc", fixture.Program("runc", "arm64"))
	for flags, want := range map[string]string{
		"--arch=riscv64":                 "amd64 or arm64",
		"--containerd-version=1.6.36":    "cannot pin images",
		"--runc-version=../1":            "not a full version of runc",
		"--kubernetes-version=1.20.0":    "slipway serves Kubernetes",
		"--image=Not/A:name":             "REGISTRY/PATH:TAG",
		"--mirror=registry.k8s.oi=x":     "name one of dl.k8s.io, github.com, registry.k8s.io, ghcr.io",
		"--mirror=ghcr.io=/srv":          "a directory cannot stand in",
		"--mirror=https://example.com":   "--mirror HOST=URL",
		"--file=kubelt=/runc":            "name one of kubelet",
		"--file=runc=/absent":            "name a file that exists",
		"--file=containerd=/runc":        "add --containerd-version",
		"--file=cni-plugins=/runc":       "not a .tar.gz archive",
		"--file=example.com/app:1=/runc": "give an OCI archive",
		"--file=runc=/runc --arch=amd64": "runc is not a Linux program for amd64",
	} {
		fixture.ExpectError(t, b.create(strings.Fields(flags)...), want)
	}
	b.write("bundle.tar", []byte("somebody's data"))
	if fixture.ExpectError(t, b.create(), "is not a bundle"); string(b.read()) != "somebody's data" {
		t.Error("the file was replaced")
	}
}

// repack returns the archive with one more entry, or with bundle.json edited and its checksum made to match.
func repack(t *testing.T, whole []byte, more *tar.Header, old, replacement string) []byte {
	var packed bytes.Buffer
	from, to := tar.NewReader(bytes.NewReader(whole)), tar.NewWriter(&packed)
	var sum string
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		content := string(lo.Must(io.ReadAll(from)))
		switch header.Name {
		case "bundle.json":
			content = strings.Replace(content, old, replacement, 1)
			sum = digest.FromString(content).Encoded()
		case "bundle.json.sha256":
			content = sum + "  bundle.json\n"
		}
		header.Size = int64(len(content))
		fixture.Must(t, to.WriteHeader(header))
		lo.Must(io.WriteString(to, content))
	}
	if more != nil {
		fixture.Must(t, to.WriteHeader(more))
	}
	fixture.Must(t, to.Close())
	return packed.Bytes()
}

func TestPrepareInstallsNothingFromABadBundle(t *testing.T) {
	t.Setenv("PATH", "")
	b := newBundler(t, nil)
	fixture.Must(t, b.create())
	whole := b.read()
	refuse := func(bad []byte, want string) {
		t.Helper()
		b.write("bundle.tar", bad)
		printed, err := b.run("prepare", "--bundle=/bundle.tar", "--ignore-preflight-errors=IsPrivilegedUser", "-o", "json")
		if fixture.ExpectError(t, err, want); !strings.Contains(printed, `"code": "InvalidBundle"`) {
			t.Errorf("got %s", printed)
		}
		b.wantFiles("bundle.tar")
	}
	other := lo.Ternary(runtime.GOARCH == "amd64", "arm64", "amd64")
	refuse(nil, "has no bundle.json")
	refuse([]byte("\x1f\x8b compressed"), "not a tar archive")
	refuse(repack(t, whole, &tar.Header{Name: "../../etc/passwd"}, "", ""), "leaves the archive")
	refuse(repack(t, whole, &tar.Header{Name: "/etc/passwd"}, "", ""), "leaves the archive")
	refuse(repack(t, whole, &tar.Header{Name: "cni/link", Typeflag: tar.TypeSymlink, Linkname: "/etc"}, "", ""), "is a link")
	refuse(repack(t, whole, &tar.Header{Name: "./bin/kubelet"}, "", ""), "twice")
	refuse(repack(t, whole, &tar.Header{Name: "bin/sudo"}, "", ""), "does not list")
	refuse(repack(t, whole, nil, `"cni/bridge"`, `"cni/../../../usr/bin/sudo"`), "has no place on a node")
	refuse(repack(t, whole, nil, `"bin/ctr"`, `"bin/sudo"`), "has no place on a node")
	refuse(repack(t, whole, nil, `"registry.k8s.io/pause:3.10.2"`, `"x\"\nroot = \"/"`), "lacks its sandbox image")
	refuse(repack(t, whole, nil, `"ghcr.io/flannel-io/flannel:v0.28.11"`, `"--all"`), "not the full name of an image")
	refuse(repack(t, whole, nil, `"formatVersion": 1`, `"formatVersion": 2`), "use the slipway that made it")
	refuse(repack(t, whole, nil, `"architecture": "`+runtime.GOARCH, `"architecture": "`+other), "bundle create --arch "+runtime.GOARCH)

	// Zero bytes are tar's padding, or lie in a header, which has a checksum of its own.
	random, end := rand.New(rand.NewPCG(1, 0)), len(bytes.TrimRight(whole, "\x00"))
	for range 100 {
		at := random.IntN(end)
		if refuse(whole[:at], "cannot be used"); whole[at] != 0 && whole[at] != ' ' {
			refuse(slices.Concat(whole[:at], []byte{whole[at] ^ 0x41}, whole[at+1:]), "cannot be used")
		}
	}
}
