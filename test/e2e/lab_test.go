//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestLabRunsKubeadmAndLeavesTheMachineAlone(t *testing.T) {
	l := labtest.New(t)
	before := machineSettings(t)
	controlPlane, worker := l.Boot(1), l.Boot(2)
	controlPlane.InstallPodNetwork()
	worker.InstallPodNetwork()

	controlPlane.Init("kubeadm").JoinWorker("kubeadm", worker)
	controlPlane.AwaitReady("node1", "node2")

	if answer := worker.AwaitDNS("10.96.0.10"); answer.String() != "10.96.0.1" {
		t.Errorf("the API's Service resolves to %s", answer)
	}
	if journal := worker.Must("journalctl", "--unit", "kubelet").Stdout; !strings.Contains(journal, "Started kubelet\"") {
		t.Errorf("the journal lacks the kubelet's output:\n%s", journal)
	}
	after := machineSettings(t)
	for path, value := range before {
		if after[path] != value {
			t.Errorf("the machine's %s changed from %q to %q", path, value, after[path])
		}
	}
}

// machineSettings reads what systemd, the kubelet and kube-proxy set on a real host.
// The conntrack settings exist only once their module is loaded.
func machineSettings(t *testing.T) map[string]string {
	t.Helper()
	settings := map[string]string{}
	for _, path := range []string{
		"/proc/sys/vm/overcommit_memory", "/proc/sys/vm/panic_on_oom",
		"/proc/sys/kernel/panic", "/proc/sys/kernel/panic_on_oops",
		"/proc/sys/kernel/keys/root_maxkeys", "/proc/sys/kernel/keys/root_maxbytes",
		"/proc/sys/kernel/core_pattern", "/proc/sys/kernel/hostname",
		"/proc/sys/fs/file-max", "/proc/sys/fs/nr_open",
		"/proc/sys/net/ipv4/ip_forward", "/proc/sys/net/ipv6/conf/all/forwarding",
		"/proc/sys/net/ipv4/conf/all/route_localnet", "/proc/sys/net/netfilter/nf_conntrack_max",
		"/sys/module/nf_conntrack/parameters/hashsize",
	} {
		value, err := os.ReadFile(path)
		if err == nil {
			settings[path] = string(value)
		} else if !errors.Is(err, fs.ErrNotExist) {
			t.Fatal(err)
		}
	}
	return settings
}

func TestLabCommands(t *testing.T) {
	host := labtest.New(t).Boot(3, lab.WithVersion("1.33.4", "1.31.4"))

	result := host.RunInput("in", "sh", "-c", "cat; hostname >&2; exit 7")
	if result.Stdout != "in" || result.Stderr != "node3\n" || result.Code != 7 || result.Duration <= 0 {
		t.Errorf("streams or exit code were lost: %s", result)
	}
	if result := host.Start("sleep", "60").Kill(); result.Code != 128+int(syscall.SIGKILL) {
		t.Errorf("after SIGKILL: %s", result)
	}
	if result := host.Start("sleep", "60").Interrupt(); result.Code != 128+int(syscall.SIGINT) {
		t.Errorf("after SIGINT: %s", result)
	}
	host.SetVersion("1.31.4", "kubeadm")
	if got := host.Shell("kubeadm version -o short; kubelet --version").Stdout; got != "v1.31.4\nKubernetes v1.33.4\n" {
		t.Errorf("after switching kubeadm alone, the versions are %q", got)
	}
	host.Shell("etcd --version; ctr version; openssl version; curl --version; nft list ruleset; iptables -S; groupadd g; useradd -g g u")
	host.Must("systemctl", "is-enabled", "kubelet")
}

func TestLabPowerAndLinks(t *testing.T) {
	l := labtest.New(t)
	server, client := l.Boot(1), l.Boot(2, lab.IPv6Only())
	ping := []string{"busybox", "ping", "-c1", "-W1", server.IPv6().String()}
	expectReachable := func(want bool, when string) {
		t.Helper()
		if result := client.Run(ping...); (result.Code == 0) != want {
			t.Errorf("%s: %s", when, result)
		}
	}
	if addresses := client.Must("ip", "-4", "address", "show", "eth0").Stdout; addresses != "" {
		t.Errorf("an IPv6-only host has %s", addresses)
	}
	expectReachable(true, "after boot")
	server.CutLink()
	expectReachable(false, "with the link cut")
	server.RestoreLink()
	expectReachable(true, "with the link restored")

	server.WriteFile("/etc/kept", "disk")
	server.WriteFile("/run/lost", "memory")
	sleeper := server.Start("sleep", "60")
	// In cgroup v1, a process that runc has frozen outlives SIGKILL.
	server.Shell(`cd /sys/fs/cgroup; [ -d freezer ] || exit 0
		mkdir freezer/paused; sleep 60 &>/dev/null & echo $! >freezer/paused/cgroup.procs; echo FROZEN >freezer/paused/freezer.state`)
	server.PowerOff()
	if result := sleeper.Wait(); result.Code != 128+int(syscall.SIGKILL) {
		t.Errorf("a command outlived the power: %s", result)
	}
	expectReachable(false, "with the power off")
	server.PowerOn()
	expectReachable(true, "with the power on")
	if server.ReadFile("/etc/kept") != "disk" || server.Exists("/run/lost") {
		t.Error("a reboot must keep /etc and empty /run")
	}

	server.Destroy()
	if l.Boot(1).Exists("/etc/kept") {
		t.Error("a new host has the destroyed one's disk")
	}
}

func TestLabSitesAreApart(t *testing.T) {
	l := labtest.New(t)
	near, far := l.Boot(1), labtest.Alone(t).Boot(1)
	neighbour := l.Boot(2)
	near.WriteFile("/etc/mark", "")
	if far.Exists("/etc/mark") || far.IP() != near.IP() {
		t.Error("each site's node1 must have its own disk, and the same address")
	}
	ping := []string{"busybox", "ping", "-c1", "-W1", neighbour.IP().String()}
	near.Must(ping...)
	if result := far.Run(ping...); result.Code == 0 {
		t.Errorf("a host reached another site: %s", result)
	}
}

func TestLabLoadBalancerOutlivesABackend(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Boot(1), l.Boot(2)
	endpoint := l.LoadBalancer(first, second)
	for _, host := range []*labtest.Host{first, second} {
		host.Start("socat", "TCP-LISTEN:6443,fork,reuseaddr", "SYSTEM:hostname; cat")
	}
	connect := func() (backend string, rest io.Reader) {
		conn, err := l.Dial(t.Context(), "tcp", endpoint)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		if err := conn.SetDeadline(time.Now().Add(20 * time.Second)); err != nil {
			t.Fatal(err)
		}
		greeting, _ := bufio.NewReader(conn).ReadString('\n')
		return strings.TrimSpace(greeting), conn
	}
	var toFirst io.Reader
	labtest.Eventually(t, 20*time.Second, "a connection to node1", func() error {
		var backend string
		if backend, toFirst = connect(); backend != "node1" {
			return errors.New("reached " + backend)
		}
		return nil
	})

	first.PowerOff()
	for range 4 {
		if backend, _ := connect(); backend != "node2" {
			t.Errorf("with node1 off, a connection reached %q", backend)
		}
	}
	if _, err := io.ReadAll(toFirst); err != nil {
		t.Errorf("the connection to node1 was left hanging: %v", err)
	}
}

func TestLabCleansUpAfterAKill(t *testing.T) {
	const netns = "/run/netns/slipway-node177"
	labCommand := filepath.Join(t.TempDir(), "lab")
	if output, err := exec.Command("go", "build", "-o", labCommand, "../cmd/lab").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	victim := exec.CommandContext(t.Context(), labCommand, "session",
		"lab up 177 && lab on 177 readlink /proc/1/ns/pid && exec sleep 600")
	victim.Stderr = os.Stderr
	stdout, err := victim.StdoutPipe()
	if err := errors.Join(err, victim.Start()); err != nil {
		t.Fatal(err)
	}
	pidNamespace, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("the host did not boot: %v", err)
	}
	traces := func() (found []string) {
		for _, path := range []string{netns, "/run/slipway-lab/hosts/177.json"} {
			if _, err := os.Stat(path); err == nil {
				found = append(found, path)
			}
		}
		return append(found, labHostTraces("slipway-node177", strings.TrimSpace(pidNamespace))...)
	}
	if found := traces(); len(found) < 4 {
		t.Fatalf("a running host shows only as %v", found)
	}

	if err := victim.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = victim.Wait()
	labtest.Eventually(t, time.Minute, "the killed run's host to go", func() error {
		if found := traces(); len(found) > 0 {
			return errors.New(strings.Join(found, ", "))
		}
		return nil
	})
}

// labHostTraces lists the cgroups of a name and the processes of a PID namespace.
func labHostTraces(cgroup, pidNamespace string) (found []string) {
	// Groups and processes come and go during the search, so errors mean nothing here.
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Base(path) == cgroup {
			found = append(found, path)
		}
		return nil
	})
	links, _ := filepath.Glob("/proc/[0-9]*/ns/pid")
	for _, link := range links {
		if target, _ := os.Readlink(link); target == pidNamespace {
			found = append(found, link)
		}
	}
	return found
}
