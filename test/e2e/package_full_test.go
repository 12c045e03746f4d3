//go:build e2e && full

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"slipway/test/labtest"
)

// Both hosts get only what was built from a clone of the last commit.
func TestPackages(t *testing.T) {
	l := labtest.New(t)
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
	runInClone(t, clone+"/dist", "sha256sum", "--check", "SHA256SUMS")
	runInClone(t, clone+"/staged/opt/slipway", "grep", "^ExecStart=/opt/slipway/bin/slipway ", "lib/systemd/system/slipway-renew.service")

	packaged, cloned := l.Boot(1), l.Boot(2)
	for host, name := range map[*labtest.Host]string{packaged: "slipway_99.1.2_amd64.deb", cloned: "slipway_99.1.2_linux_amd64.tar.gz"} {
		data, err := os.ReadFile(filepath.Join(clone, "dist", name))
		if err != nil {
			t.Fatal(err)
		}
		host.WriteFile("/root/"+name, string(data))
		host.InstallPodNetwork()
	}
	// The first host has only our drop-in, and the second has kubeadm's beside it.
	packaged.Shell("rm /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf; dpkg --install /root/slipway_*.deb")
	cloned.Shell("tar -C /usr/local -xzf /root/slipway_*.tar.gz; slipway version; rm /usr/local/bin/slipway; systemctl daemon-reload")
	if err := cloned.Install("slipway", clone+"/staged/opt/slipway/bin/slipway"); err != nil {
		t.Fatal(err)
	}
	for host, dropIns := range map[*labtest.Host]string{packaged: `=\S+/05-slipway.conf\n`, cloned: `/05-slipway.conf \S+/10-kubeadm.conf\n`} {
		wantOutput(t, host.Must("slipway", "version", "-o", "json"), `(?s)"gitVersion": "v99.1.2",\s+"gitCommit": "[0-9a-f]{40}".*"buildDate": "2`)
		wantOutput(t, host.Must("systemctl", "show", "kubelet", "--property", "DropInPaths"), dropIns)
		wantOutput(t, host.Run("systemctl", "is-enabled", "slipway-renew.timer"), "^disabled")
		host.Init("slipway")
		host.AwaitReady(host.Name())
	}

	const certificate = "/etc/kubernetes/pki/apiserver.crt"
	before := packaged.ReadFile(certificate)
	packaged.Must("systemctl", "enable", "--now", "slipway-renew.timer")
	packaged.Must("systemctl", "start", "slipway-renew.service")
	wantOutput(t, packaged.Must("systemctl", "show", "slipway-renew.service"), `(?m)^ConditionResult=yes`)
	if packaged.ReadFile(certificate) != before {
		t.Error("the timer's service renewed a certificate with a year to go")
	}
	listed := packaged.Must("dpkg", "--listfiles", "slipway").Stdout
	for _, file := range []string{"man/man1/slipway-init.1.gz", "bash-completion/completions/slipway", "doc/slipway/LICENSE"} {
		if !strings.Contains(listed, "/usr/share/"+file) {
			t.Errorf("the package lacks %s", file)
		}
	}
	wantOutput(t, packaged.Must("dpkg", "--remove", "slipway"), "will next start without its kubeconfig")
	if links := packaged.Must("find", "/etc/systemd/system", "-name", "slipway*").Stdout; links != "" {
		t.Errorf("the timer is still enabled: %s", links)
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
