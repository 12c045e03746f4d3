package host

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// draft is the next content of a file, in a hidden sibling that the kubelet ignores.
// The sibling's name is fixed, so the next run clears away what a kill left.
type draft struct{ path, target string }

func draftOf(path string) draft {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return draft{path: filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new"), target: path}
}

// DiscardDraft removes the next content of a file that a killed run had prepared, and that no run is going to write.
func (h *Host) DiscardDraft(path string) {
	if !h.dryRun {
		draftOf(h.Path(path)).discard()
	}
}

func replace(path string, mode fs.FileMode, fill func(io.Writer) error) error {
	next := draftOf(path)
	defer next.discard()
	if err := next.write(mode, fill); err != nil {
		return err
	}
	return next.commit()
}

func (d draft) write(mode fs.FileMode, fill func(io.Writer) error) error {
	old, statErr := os.Stat(d.target)
	if statErr == nil && !old.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	if err := makeDir(filepath.Dir(d.path), 0o755); err != nil {
		return err
	}
	if err := os.Remove(d.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, Private)
	if err != nil {
		return err
	}
	if statErr != nil {
		return errors.Join(fill(file), file.Chmod(mode), file.Sync(), file.Close())
	}
	return errors.Join(fill(file), d.keepAccess(file, old, mode), file.Sync(), file.Close())
}

// keepAccess carries over what an operator has set: the owner, the ACL, the SELinux label, and a narrower mode.
// A wider mode is not kept, except that the group of a file which was given away can still read it.
func (d draft) keepAccess(file *os.File, old fs.FileInfo, mode fs.FileMode) (err error) {
	if owner, ok := old.Sys().(*syscall.Stat_t); ok && os.Geteuid() == 0 && (owner.Uid != 0 || owner.Gid != 0) {
		err, mode = file.Chown(int(owner.Uid), int(owner.Gid)), mode|0o040
	}
	// The policy may forbid this label to slipway, and the file then has that of its directory.
	_ = d.copyAttribute(file, "security.selinux")
	return errors.Join(err, file.Chmod(mode&old.Mode().Perm()), d.copyAttribute(file, "system.posix_acl_access"))
}

func (d draft) copyAttribute(file *os.File, name string) error {
	// No attribute is larger than this.
	value := make([]byte, 1<<16)
	size, err := unix.Getxattr(d.target, name, value)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil
	}
	if err == nil {
		err = unix.Fsetxattr(int(file.Fd()), name, value[:size], 0)
	}
	return os.NewSyscallError("copy "+name, err)
}

func (d draft) commit() error {
	// Restarts are decided by a file's age, which must count from when a process could first read it.
	if err := os.Chtimes(d.path, time.Time{}, time.Now()); err != nil {
		return err
	}
	if err := os.Rename(d.path, d.target); err != nil {
		return err
	}
	return syncDir(filepath.Dir(d.target))
}

func (d draft) discard() { _ = os.Remove(d.path) }
