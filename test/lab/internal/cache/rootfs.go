package cache

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
)

const (
	debianSuite   = "bookworm"
	defaultMirror = "http://deb.debian.org/debian"
)

var rootFSPackages = []string{
	"systemd", "dbus", "containerd", "runc", "iptables", "nftables", "conntrack", "iproute2",
	"containernetworking-plugins", "procps", "kmod", "ethtool", "socat", "curl", "openssl",
	"busybox-static", "bind9-dnsutils", "passwd", "ca-certificates", "jq", "rpm",
}

func (c Cache) prepareRootFS(ctx context.Context) error {
	if err := c.installMachineTools(ctx); err != nil {
		return err
	}
	return c.ensure("the root filesystem", c.RootFS(), func(dir string) error {
		cmd := command(ctx, "debootstrap", "--variant=minbase", "--include="+strings.Join(rootFSPackages, ","),
			debianSuite, dir, debianMirror(ctx))
		// In these namespaces, debootstrap's mounts and children end when it does.
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID
		cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
		return run(cmd)
	})
}

// installMachineTools installs the programs that the lab runs outside its hosts.
func (c Cache) installMachineTools(ctx context.Context) error {
	var missing []string
	if !installed("ip") {
		missing = append(missing, "iproute2")
	}
	if !installed("debootstrap") && !exists(c.RootFS()) {
		missing = append(missing, "debootstrap")
	}
	if len(missing) == 0 {
		return nil
	}
	_, _ = fmt.Fprintf(c.log, "lab: installing %s\n", strings.Join(missing, " and "))
	// An unreachable third-party source fails the update but need not fail the install.
	updateErr := run(command(ctx, "apt-get", "update", "--quiet"))
	options := []string{"install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}
	install := command(ctx, "apt-get", append(options, missing...)...)
	install.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	err := run(install)
	if err != nil && updateErr != nil {
		return fmt.Errorf("%w\nafter %w", err, updateErr)
	}
	return err
}

// debianMirror prefers the mirror that the machine itself uses.
func debianMirror(ctx context.Context) string {
	listing, err := command(ctx, "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").Output()
	if err != nil {
		return defaultMirror
	}
	for uri := range strings.FieldsSeq(string(listing)) {
		if strings.HasPrefix(uri, "http") {
			return uri
		}
	}
	return defaultMirror
}

func installed(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}
