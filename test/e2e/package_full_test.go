//go:build e2e && full

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// The hosts get only what was built from a clone of the last commit.
func TestPackages(t *testing.T) {
	l := labtest.New(t)
	clone := buildInClone(t)
	hostWith := func(t *testing.T, number int, file string) *labtest.Host {
		// This kubelet runs on cgroup v1 with no drop-in of the lab's, which would stand in for part of the package's.
		host := l.Boot(number, lab.WithVersion("1.34.3")).For(t)
		sendFile(t, host, filepath.Join(clone, "dist", file))
		host.InstallPodNetwork()
		return host
	}

	for i, format := range []struct{ name, file, install, again, list, remove string }{
		{"deb", "slipway_99.1.2_amd64.deb", "dpkg --install /root/*.deb", "dpkg --install /root/*.deb", "dpkg --listfiles slipway", "dpkg --remove slipway"},
		// Debian's rpm knows no package that provides the shell for the scripts.
		{"rpm", "slipway-99.1.2-1.x86_64.rpm", "rpm --upgrade --nodeps /root/*.rpm", "rpm --reinstall --nodeps /root/*.rpm", "rpm --query --list slipway", "rpm --erase slipway"},
	} {
		t.Run(format.name+" without kubeadm's drop-in", func(t *testing.T) {
			host := hostWith(t, i+1, format.file)
			host.Shell("rm /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf; " + format.install)
			wantInstalled(t, host, `=\S+/05-slipway.conf\n`)
			wantOutput(t, host.Shell(format.list), `/usr/share/man/man1/slipway-init\.1\.gz`, "/usr/share/bash-completion/completions/slipway", "/usr/share/doc/slipway/LICENSE")
			wantIdleRenewal(t, host)

			host.Shell(format.again)
			wantSuccess(t, host.Run("systemctl", "is-enabled", "slipway-renew.timer"), "^enabled")
			wantOutput(t, host.Shell(format.remove), "will next start without its kubeconfig")
			if links := host.Must("find", "/etc/systemd/system", "-name", "slipway*").Stdout; links != "" {
				t.Errorf("the timer is still enabled: %s", links)
			}
			host.Destroy()
		})
	}

	t.Run("tarball and make install beside kubeadm's drop-in", func(t *testing.T) {
		host := hostWith(t, 3, "slipway_99.1.2_linux_amd64.tar.gz")
		host.Shell("tar -C /usr/local -xzf /root/slipway_*.tar.gz; slipway version; rm /usr/local/bin/slipway; systemctl daemon-reload")
		if err := host.Install("slipway", clone+"/staged/opt/slipway/bin/slipway"); err != nil {
			t.Fatal(err)
		}
		wantInstalled(t, host, `/05-slipway.conf \S+/10-kubeadm.conf\n`)
	})

	for i, way := range []struct{ name, file, install string }{
		{"deb", "dist/slipway_99.1.2_amd64.deb", "dpkg --install /root/*.deb"},
		{"rpm", "dist/slipway-99.1.2-1.x86_64.rpm", "rpm --upgrade --nodeps /root/*.rpm"},
		{"tarball", "dist/slipway_99.1.2_linux_amd64.tar.gz", "tar -C /usr/local -xzf /root/*.tar.gz; systemctl daemon-reload"},
		{"build", "installed.tar", "tar -C /usr/local -xf /root/installed.tar; systemctl daemon-reload"},
	} {
		t.Run("the "+way.name+" takes a bare host to Ready", func(t *testing.T) {
			host := l.BareNode(i + 4).For(t)
			sendFile(t, host, filepath.Join(clone, way.file))
			host.Shell("rm /usr/local/bin/slipway; " + way.install)
			wantOutput(t, host.Must("slipway", "version", "-o", "json"), `"gitVersion": "v99.1.2"`)
			host.Must("slipway", "prepare", "--bundle", l.Bundle())
			host.Must("slipway", "init", "--pod-network", "flannel")
			host.AwaitReady(host.Name())
			host.Destroy()
		})
	}
}

// sendFile puts a file of this machine into the host's /root.
func sendFile(t *testing.T, host *labtest.Host, path string) {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	host.WriteFile("/root/"+filepath.Base(path), string(data))
}

// buildInClone returns a clone with the packages in dist, an installation in staged, and the default one as installed.tar.
func buildInClone(t *testing.T) string {
	t.Helper()
	repository, err := filepath.Abs("../..")
	if err != nil {
		t.Fatal(err)
	}
	clone := t.TempDir()
	runInClone(t, clone, "git", "clone", "--quiet", "file://"+repository, ".")
	runInClone(t, clone, "git", "tag", "v99.1.2")
	// Without -trimpath, and for this architecture only, the libraries come from the build cache.
	runInClone(t, clone, "nice", "make", "dist", "ARCHES=amd64", "DISTFLAGS=")
	runInClone(t, clone, "nice", "make", "install", "DESTDIR="+clone+"/staged", "PREFIX=/opt/slipway")
	runInClone(t, clone, "make", "install-files", "DESTDIR="+clone+"/default")
	runInClone(t, clone, "tar", "-C", "default/usr/local", "-cf", "installed.tar", ".")
	runInClone(t, clone+"/dist", "sha256sum", "--check", "SHA256SUMS")
	runInClone(t, clone+"/staged/opt/slipway", "grep", "^ExecStart=/opt/slipway/bin/slipway ", "lib/systemd/system/slipway-renew.service")
	return clone
}

// wantInstalled requires the stamped version, the kubelet's drop-ins and a timer that is off, and then makes a cluster.
func wantInstalled(t *testing.T, host *labtest.Host, dropIns string) {
	t.Helper()
	wantOutput(t, host.Must("slipway", "version", "-o", "json"), `(?s)"gitVersion": "v99.1.2",\s+"gitCommit": "[0-9a-f]{40}".*"buildDate": "2`)
	wantOutput(t, host.Must("systemctl", "show", "kubelet", "--property", "DropInPaths"), dropIns)
	wantOutput(t, host.Run("systemctl", "is-enabled", "slipway-renew.timer"), "^disabled")
	host.Init("slipway")
	host.AwaitReady(host.Name())
}

// wantIdleRenewal enables the timer, and requires that its service runs and finds nothing to renew.
func wantIdleRenewal(t *testing.T, host *labtest.Host) {
	t.Helper()
	const certificate = "/etc/kubernetes/pki/apiserver.crt"
	before := host.ReadFile(certificate)
	host.Must("systemctl", "enable", "--now", "slipway-renew.timer")
	host.Must("systemctl", "start", "slipway-renew.service")
	wantOutput(t, host.Must("systemctl", "show", "slipway-renew.service"), `(?m)^ConditionResult=yes`)
	if host.ReadFile(certificate) != before {
		t.Error("the timer's service renewed a certificate with a year to go")
	}
}

func runInClone(t *testing.T, dir string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), args[0], args[1:]...)
	command.Dir = dir
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", strings.Join(args, " "), err, output)
	}
}
