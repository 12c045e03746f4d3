package preflight

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	nodes "slipway/app/node"
	"slipway/app/render"
)

// newHost is a root with these files, on which only the programs among them, in /bin, can be run.
func newHost(t *testing.T, files map[string]string) *host.Host {
	t.Helper()
	h := host.New(t.TempDir(), report.Discard())
	for path, content := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(h.Path(path)), 0o755), os.WriteFile(h.Path(path), []byte(content), 0o755)); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", h.Path("/bin"))
	return h
}

func printing(text string) string { return "#!/bin/sh\necho '" + text + "'\n" }

func newNode(t *testing.T, version string) *api.Node {
	t.Helper()
	r, err := release.Parse(version)
	if err != nil {
		t.Fatal(err)
	}
	node := &api.Node{Release: r, ControlPlane: true, Local: api.APIEndpoint{AdvertiseAddress: "192.0.2.1", BindPort: 6443}}
	node.Cluster.Default()
	return node
}

// unit is what systemctl shows of the kubelet's service.
const unit = "ExecStart={ argv[]=kubelet --config=/var/lib/kubelet/config.yaml $EXTRA ; }\nEnvironmentFiles=/etc/default/kubelet"

func plannedSettings(t *testing.T, h *host.Host, node *api.Node) kubelet.Settings {
	t.Helper()
	files, err := render.Files(h.Log, nodes.Description{Node: node, KubeletFlags: nodes.FlagsKept}, nodes.Observe(t.Context(), h, node, nil), release.Kubelet)
	after := h.Trial()
	if err := errors.Join(err, after.WriteFiles(t.Context(), files)); err != nil {
		t.Fatal(err)
	}
	return kubelet.ReadSettings(t.Context(), after)
}

// verdict is "", or the findings, each after "error: " or "warning: ".
func verdict(result Result) string {
	var text string
	for _, message := range result.Errors {
		text += "error: " + message + "\n"
	}
	for _, message := range result.Warnings {
		text += "warning: " + message + "\n"
	}
	return text
}

func expect(t *testing.T, name string, result Result, start string) {
	t.Helper()
	if got := verdict(result); !strings.HasPrefix(got, start) || (start == "") != (got == "") {
		t.Errorf("%s: got %q, want it to start with %q", name, got, start)
	}
}

func TestMachine(t *testing.T) {
	type files = map[string]string
	const swaps = "Filename Type\n/swap file\n"
	worker := func(n *api.Node) { n.ControlPlane = false }
	dualStack := func(n *api.Node) { n.Cluster.Networking.ServiceSubnet = "10.96.0.0/16,fd00::/112" }
	modules := files{"/proc/sys/kernel/osrelease": "6.1\n", "/lib/modules/6.1/modules.dep": "a/nf_nat.ko.xz:\na/ip_vs.ko:\n", "/lib/modules/6.1/modules.builtin": "a/nf_conntrack.ko\na/ip_set.ko\n"}
	for i, test := range []struct {
		check string
		files files
		edit  func(*api.Node)
		want  string
	}{
		{"Swap", files{"/proc/swaps": "Filename Type\n"}, nil, ""},
		{"Swap", files{"/proc/swaps": swaps, "/bin/systemctl": printing(unit)}, nil, "error: swap is on (/swap)"},
		{"Swap", files{"/proc/swaps": swaps, "/bin/systemctl": printing(unit), "/etc/default/kubelet": "EXTRA=--fail-swap-on=false"}, nil, ""},
		{"Swap", files{"/proc/swaps": swaps, "/bin/systemctl": printing(unit), "/etc/default/kubelet": "EXTRA=--config=/etc/other.yaml"}, nil, "warning: swap"},
		{"Swap", files{"/proc/swaps": swaps}, func(n *api.Node) { n.Kubelet = api.Document(`{"failSwapOn":false}`) }, ""},
		{"Mem", files{"/proc/meminfo": "MemTotal:  1000000 kB\n"}, nil, "error: the system RAM (976 MB)"},
		{"Mem", files{"/proc/meminfo": "MemTotal:  2000000 kB\n"}, nil, ""},
		{"KubeletVersion", nil, nil, "error: cannot learn"},
		{"KubeletVersion", files{"/bin/kubelet": printing("Kubernetes v1.31.0")}, nil, ""},
		{"KubeletVersion", files{"/bin/kubelet": printing("Kubernetes v1.30.9")}, nil, "error: the kubelet (v1.30.9) is more than 3"},
		{"KubeletVersion", files{"/bin/kubelet": printing("Kubernetes v1.35.0")}, nil, "error: the kubelet (v1.35.0) is newer"},
		{"KubeletVersion", files{"/bin/kubelet": printing("Kubernetes v1.35.0")}, worker, "warning: "},
		{"KubernetesVersion", nil, func(n *api.Node) { n.Release = newNode(t, "1.99.0").Release }, "warning: Kubernetes v1.99.0"},
		{"Service-Kubelet", files{"/bin/systemctl": printing("UnitFileState=disabled")}, nil, "warning: the kubelet service is not enabled"},
		{"Firewalld", files{"/bin/systemctl": printing("SubState=running")}, nil, "warning: firewalld is active"},
		{"FileExisting-mount", nil, nil, "error: mount not found"},
		{"FileContent--proc-sys-net-ipv4-ip_forward", files{"/proc/sys/net/ipv4/ip_forward": "1\n"}, nil, ""},
		{"FileContent--proc-sys-net-ipv4-ip_forward", files{"/proc/sys/net/ipv4/ip_forward": "0\n"}, worker, "error: "},
		{"FileContent--proc-sys-net-ipv6-conf-default-forwarding", nil, dualStack, "error: "},
		{"FileContent--proc-sys-net-ipv6-conf-default-forwarding", nil, func(n *api.Node) { dualStack(n); worker(n) }, "warning: "},
		{"KernelModules", modules, nil, ""},
		{"KernelModules", modules, func(n *api.Node) { n.Proxy = api.Document(`{"mode":"ipvs"}`) }, "warning: kube-proxy's ipvs mode needs kernel modules that this machine lacks: ip_vs_rr;"},
		{"KernelModules", nil, func(n *api.Node) { n.Proxy = api.Document(`{"mode":"ipvs"}`) }, ""},
		{"AdvertiseAddress", nil, func(n *api.Node) { n.Local.AdvertiseAddress = "203.0.113.77" }, "warning: no interface"},
	} {
		node := newNode(t, "1.34.3")
		if test.edit != nil {
			test.edit(node)
		}
		h := newHost(t, test.files)
		checks := Machine(node, plannedSettings(t, h, node))
		found := slices.IndexFunc(checks, func(check Check) bool { return check.Name == test.check })
		if found < 0 {
			t.Fatalf("no check is named %s", test.check)
		}
		expect(t, fmt.Sprint(i, " ", test.check), checks[found].Run(t.Context(), h), test.want)
	}
}

func TestCgroupV1(t *testing.T) {
	const v1, refusal = "/sys/fs/cgroup/memory/memory.limit_in_bytes", "error: this machine uses cgroup v1, on which the kubelet will not start"
	for name, test := range map[string]struct{ version, marker, config, flags, want string }{
		"older kubelet":  {"1.34.3", v1, "{}", "", "warning: "},
		"newer kubelet":  {"1.35.0", v1, "{}", "", refusal},
		"cgroup v2":      {"1.35.0", "/sys/fs/cgroup/cgroup.controllers", "{}", "", ""},
		"by config":      {"1.35.0", v1, `{"failCgroupV1":false}`, "", "warning: "},
		"by flag":        {"1.35.0", v1, "{}", "--fail-cgroupv1=false", "warning: "},
		"by drop-in":     {"1.35.0", v1, "{}", "--config-dir=/etc/k.d", "warning: "},
		"flag over file": {"1.34.3", v1, `{"failCgroupV1":false}`, "--fail-cgroupv1=true", refusal},
	} {
		h := newHost(t, map[string]string{
			test.marker: "", "/bin/systemctl": printing(unit), "/etc/default/kubelet": "EXTRA=" + test.flags, "/etc/k.d/v1.conf": "failCgroupV1: false",
		})
		node := newNode(t, test.version)
		node.Kubelet = api.Document(test.config)
		m := &machine{Node: node, settings: plannedSettings(t, h, node)}
		expect(t, name, m.judgeCgroupVersion(h, node.Release), test.want)
	}
}

func TestProxyWarningNamesTheValueAndHidesThePassword(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://me:hunter2@proxy.example:3128")
	t.Setenv("NO_PROXY", "192.0.2.1")
	m := &machine{Node: newNode(t, "1.34.3")}
	expect(t, "API", m.checkProxiedAPI(t.Context(), nil), "")
	expect(t, "ranges", m.checkProxiedRanges(t.Context(), nil),
		"warning: connections to 10.96.0.0/12 would go through the proxy proxy.example:3128; unless that is meant, set NO_PROXY=192.0.2.1,10.96.0.0/12\n")
}

func TestWhatMinikubeGrepsFor(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	port := int32(listener.Addr().(*net.TCPAddr).Port)
	var warnings bytes.Buffer
	h := host.New("/", report.NewPrinter(io.Discard, &warnings).Log(""))
	checks := []Check{PortFree("127.0.0.1", port), {"NumCPU", func(context.Context, *host.Host) Result { return enoughCPUs(1) }}}

	text := fmt.Sprint(Run(t.Context(), h, checks, nil))
	for _, want := range []string{
		fmt.Sprintf("[ERROR Port-%d]: Port %[1]d is in use", port), fmt.Sprintf("(pid %d)", os.Getpid()),
		"[ERROR NumCPU]: the number of available CPUs 1 is less than the required 2",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q lacks %q", text, want)
		}
	}
	listener.Close()
	if err := Run(t.Context(), h, checks, []string{"numcpu"}); err != nil || !strings.Contains(warnings.String(), "[WARNING NumCPU]") {
		t.Errorf("got %v and the warnings %q", err, &warnings)
	}
}

func TestAvailable(t *testing.T) {
	h := newHost(t, map[string]string{"/fresh/.keep": "", "/fresh/lost+found/x": "", "/used/member": ""})
	expect(t, "fresh", DirAvailable("/fresh").Run(t.Context(), h), "")
	expect(t, "absent", DirAvailable("/absent").Run(t.Context(), h), "")
	expect(t, "used", DirAvailable("/used").Run(t.Context(), h), "error: /used is not empty")
	expect(t, "file", FileAvailable("/used/member").Run(t.Context(), h), "error: /used/member already exists")
	if name := DirAvailable("/var/lib/etcd").Name; name != "DirAvailable--var-lib-etcd" {
		t.Errorf("the check is named %s", name)
	}
}

func TestExternalEtcdVersion(t *testing.T) {
	serving := func(body string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
		t.Cleanup(server.Close)
		return server.URL
	}
	good, old, other := serving(`{"etcdserver":"3.6.5"}`), serving(`{"etcdserver":"3.4.0"}`), serving("<html>")
	expect(t, "good", checkEtcdVersions(t.Context(), nil, []string{good}), "")
	expect(t, "old", checkEtcdVersions(t.Context(), nil, []string{good, old}), "error: etcd at "+old+" is version 3.4.0")
	expect(t, "one silent", checkEtcdVersions(t.Context(), nil, []string{good, other}), "warning: cannot learn")
	expect(t, "all silent", checkEtcdVersions(t.Context(), nil, []string{other}), "error: cannot learn")
}
