package lab

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
)

const (
	// fetchScript prints nothing for a path that does not exist.
	fetchScript = `[ ! -e "$1" ] || tar --create --absolute-names --dereference --no-recursion "$1"`
	// sendScript syncs, so that a power cut takes only what the product wrote.
	sendScript = `dir=$(dirname "$1"); mkdir -p "$dir"; cat >"$dir/.draft"; chmod "$2" "$dir/.draft"; mv "$dir/.draft" "$1"; sync`
)

// authorizeKey makes a key for this host alone, which the root below root accepts besides that of all hosts.
func (h *Host) authorizeKey(root string) error {
	if err := runTool("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", h.onDisk("key")); err != nil {
		return err
	}
	public, err := os.ReadFile(h.onDisk("key.pub"))
	if err != nil {
		return err
	}
	shared, err := os.ReadFile(root + "/root/.ssh/id_ed25519.pub")
	if err != nil {
		return err
	}
	return replaceFile(root+"/root/.ssh/authorized_keys", append(shared, public...), 0o600)
}

// ssh returns the client that runs args on a virtual machine. It must be started besideSwitch.
func (h *Host) ssh(ctx context.Context, args []string) *exec.Cmd {
	line := "exec"
	for _, arg := range args {
		line += " '" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return exec.CommandContext(ctx, "ssh", "-F", "none", "-i", h.onDisk("key"), "-o", "IdentitiesOnly=yes", "-o", "BatchMode=yes",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "LogLevel=error",
		// The default exchange takes an emulated processor seconds.
		"-o", "KexAlgorithms=curve25519-sha256", "root@"+h.IP().String(), line)
}

func (h *Host) besideSwitch(work func() error) error {
	return inNetns(h.record.Site.switchNetns(), work)
}

func (h *Host) fetch(path string) (fs.FileInfo, []byte, error) {
	packed, err := h.Output(context.Background(), "sh", "-ec", fetchScript, "fetch", path)
	if err != nil {
		return nil, nil, err
	}
	if packed == "" {
		return nil, nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	archive := tar.NewReader(strings.NewReader(packed))
	header, err := archive.Next()
	if err != nil {
		return nil, nil, err
	}
	content, err := io.ReadAll(archive)
	return header.FileInfo(), content, err
}

func (h *Host) send(path string, content []byte, mode fs.FileMode) error {
	_, err := h.output(context.Background(), bytes.NewReader(content), "sh", "-ec", sendScript, "send", path, fmt.Sprintf("%o", mode.Perm()))
	return err
}
