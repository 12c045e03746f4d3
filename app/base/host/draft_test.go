package host

import (
	"bytes"
	"io/fs"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"slipway/app/base/report"
)

func TestNoFileIsReplacedUnlessAllCanBeWritten(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	must(t, h.WriteFile(t.Context(), text("/pki/a.key", "old")))
	must(t, h.MakeDir(t.Context(), "/pki/a.crt", 0o700))
	err := h.WriteFiles(t.Context(), []File{text("/pki/a.key", "new"), text("/pki/a.crt", "new")})
	wantContent(t, h, "/pki/a.key", "old")
	if names, _ := h.List("/pki"); err == nil || !slices.Equal(names, []string{"a.crt", "a.key"}) {
		t.Errorf("got %v, and the directory holds %q", err, names)
	}
}

func TestTheLastContentOfAFileWins(t *testing.T) {
	h := New(t.TempDir(), report.Discard())
	must(t, h.WriteFiles(t.Context(), []File{text("/a", "old"), text("/b", "same"), text("/.b.new", "left by a kill")}))
	must(t, os.Symlink("a", h.Path("/link")))
	must(t, h.WriteFiles(t.Context(), []File{text("/a", "first"), text("/link", "old"), text("/b", "same")}))
	wantContent(t, h, "/a", "old")
	if names, _ := h.List("/"); !slices.Equal(names, []string{"a", "b", "link"}) {
		t.Errorf("the directory holds %q", names)
	}
}

func TestAWriteKeepsANarrowerModeOnly(t *testing.T) {
	for _, modes := range []struct{ old, given, want fs.FileMode }{{0o600, Public, 0o600}, {0o440, Public, 0o440}, {0o666, Private, Private}} {
		h := New(t.TempDir(), report.Discard())
		must(t, h.WriteFile(t.Context(), File{Path: "/a", Mode: modes.old}))
		must(t, h.WriteFile(t.Context(), File{Path: "/a", Data: []byte("new"), Mode: modes.given}))
		if got := h.Mode("/a"); got != modes.want {
			t.Errorf("%v: got %s", modes, got)
		}
	}
}

func TestAWriteKeepsTheACL(t *testing.T) {
	// In the kernel's format: user::rw-, user:1234:r--, group::---, mask::r--, other::---.
	acl := []byte("\x02\x00\x00\x00" + "\x01\x00\x06\x00\xff\xff\xff\xff" + "\x02\x00\x04\x00\xd2\x04\x00\x00" +
		"\x04\x00\x00\x00\xff\xff\xff\xff" + "\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x00\x00\xff\xff\xff\xff")
	h := New(t.TempDir(), report.Discard())
	must(t, h.WriteFile(t.Context(), text("/a", "old")))
	must(t, unix.Setxattr(h.Path("/a"), "system.posix_acl_access", acl, 0))
	must(t, h.WriteFile(t.Context(), text("/a", "new")))
	got := make([]byte, len(acl))
	if _, err := unix.Getxattr(h.Path("/a"), "system.posix_acl_access", got); err != nil || !bytes.Equal(got, acl) {
		t.Errorf("got %x, %v", got, err)
	}
}
