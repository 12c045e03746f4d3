package cmd_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"slipway/app/base/host"
	"slipway/cmd"
)

var offlinePhases = strings.Split("certs ca,certs apiserver,certs apiserver-kubelet-client,certs front-proxy-ca,certs front-proxy-client,"+
	"certs etcd-ca,certs etcd-server,certs etcd-peer,certs etcd-healthcheck-client,certs apiserver-etcd-client,certs sa,"+
	"kubeconfig admin,kubeconfig super-admin,kubeconfig kubelet,kubeconfig controller-manager,kubeconfig scheduler,"+
	"etcd local,control-plane apiserver,control-plane controller-manager,control-plane scheduler,kubelet-start", ",")

func TestADryRunListsWhatARunChanges(t *testing.T) {
	check(t, func(t *rapid.T, newMachine func() machine) {
		m, config := newMachine(), drawConfig(t)
		// The machine may hold the beginning of this config's files, and manifests of another's.
		for _, phase := range offlinePhases[:rapid.IntRange(0, len(offlinePhases)).Draw(t, "phases done")] {
			m.init(t, config, "phase "+phase)
		}
		if rapid.Bool().Draw(t, "other manifests") {
			m.init(t, config, "phase control-plane all --service-dns-domain other.example --image-repository other.example")
		}
		before := m.files(t)
		listed := m.init(t, config, "--dry-run --skip-phases "+onlinePhases)
		if !maps.Equal(before, m.files(t)) {
			t.Fatal("the dry run changed files")
		}
		if made := m.init(t, config, "--skip-phases "+onlinePhases); !slices.Equal(listed, made) {
			t.Fatalf("the dry run listed\n%v\nand the run\n%v", listed, made)
		}
		for path, file := range m.files(t) {
			isListed := slices.ContainsFunc(listed, func(c host.Change) bool { return c.Target == path })
			if changed := file != before[path]; changed != isListed {
				t.Errorf("%s: changed is %t, and listed is %t", path, changed, isListed)
			}
		}
	})
}

func TestPhasesOneByOneEqualTheWhole(t *testing.T) {
	check(t, func(t *rapid.T, newMachine func() machine) {
		whole, stepwise, config := newMachine(), newMachine(), drawConfig(t)
		whole.init(t, config, "--skip-phases "+onlinePhases)
		for _, phase := range offlinePhases {
			stepwise.init(t, config, "phase "+phase)
		}
		want, got := whole.meanings(t), stepwise.meanings(t)
		for path := range want {
			if got[path] != want[path] {
				t.Errorf("%s is\n%s\nand after the whole\n%s", path, got[path], want[path])
			}
		}
		if len(got) != len(want) || len(want) < 20 {
			t.Errorf("there are %d files, and %d after the whole", len(got), len(want))
		}
	})
}

func TestASecondRunChangesNothing(t *testing.T) {
	check(t, func(t *rapid.T, newMachine func() machine) {
		m, config := newMachine(), drawConfig(t)
		m.init(t, config, "--skip-phases "+onlinePhases)
		before := m.files(t)
		for _, args := range []string{"--skip-phases " + onlinePhases, "phase " + rapid.SampledFrom(offlinePhases).Draw(t, "phase")} {
			if changes := m.init(t, config, args); len(changes) > 0 || !maps.Equal(before, m.files(t)) {
				t.Fatalf("init %s changed files, and listed %v", args, changes)
			}
		}
	})
}

// check tries a property on the same few configs each time. -rapid.seed and -rapid.checks choose others.
func check(t *testing.T, property func(*rapid.T, func() machine)) {
	t.Setenv("PATH", "")
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "12", "rapid.nofailfile": "true", "rapid.shrinktime": "5s"}
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(r *rapid.T) { property(r, func() machine { return machine(t.TempDir()) }) })
}

// machine is a directory with a config and a root.
type machine string

// init returns the changes that the command reports, in a fixed order.
func (m machine) init(t *rapid.T, config, args string) []host.Change {
	path := filepath.Join(string(m), "config.yaml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	var stdout, stderr strings.Builder
	line := append(strings.Fields("slipway init -o json "+args), "--config", path)
	code := cmd.Run(t.Context(), line, cmd.Env{Stdout: &stdout, Stderr: &stderr, Root: filepath.Join(string(m), "root")})
	var result struct{ Changes []host.Change }
	if err := json.Unmarshal([]byte(stdout.String()), &result); code != 0 || err != nil {
		t.Fatalf("init %s: exit status %d, %v\n%s\n%s", args, code, err, &stderr, config)
	}
	slices.SortFunc(result.Changes, func(a, b host.Change) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
	return result.Changes
}

func (m machine) files(t *rapid.T) map[string]storedFile {
	root := filepath.Join(string(m), "root")
	if err := os.MkdirAll(root, 0o755); err != nil {
		t.Fatal(err)
	}
	files, err := filesBelow(root)
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// meanings returns each file's mode and content, less what is random.
func (m machine) meanings(t *rapid.T) map[string]string {
	meanings := map[string]string{}
	for path, file := range m.files(t) {
		if description, err := describe(file.data); err == nil {
			file.data = description
		}
		meanings[path] = fmt.Sprintf("%o %s", file.mode, file.data)
	}
	return meanings
}

// drawConfig returns a valid config, whose API server is never dialled beyond loopback.
func drawConfig(t *rapid.T) string {
	one := func(label string, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, label) }
	name := rapid.StringMatching(`[a-z][a-z0-9-]{0,8}[a-z]`)
	network := rapid.SampledFrom([][3]string{
		{"192.0.2.10", "10.96.0.0/12", ""},
		{"198.51.100.7", "10.50.0.0/16", "10.244.0.0/16"},
		{"2001:db8::10", "fd00:96::/112", "fd00:244::/56"},
		{"192.0.2.10", "10.96.0.0/16,fd00:96::/112", "10.244.0.0/16,fd00:244::/56"},
	}).Draw(t, "network")
	return fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q, bindPort: %d}
nodeRegistration: {name: %q, %s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.%d.1
encryptionAlgorithm: %s
networking: {serviceSubnet: %q, podSubnet: %q, dnsDomain: %s.local}
controlPlaneEndpoint: %q
certificatesDir: %s
apiServer: {certSANs: [%s.example.com], %s}
etcd: %s
%s`,
		network[0], rapid.IntRange(6443, 9443).Draw(t, "port"), name.Draw(t, "node"),
		one("registration", "", "taints: []", "criSocket: /run/other.sock", "kubeletExtraArgs: [{name: node-labels, value: a=b}]"),
		rapid.IntRange(31, 37).Draw(t, "minor"), one("algorithm", "ECDSA-P256", "ECDSA-P384"),
		network[1], network[2], name.Draw(t, "domain"),
		one("endpoint", "", "127.0.0.1:1", "API.example.com"), one("certificates", "/etc/kubernetes/pki", "/srv/pki"), name.Draw(t, "SAN"),
		one("API server", "", `extraArgs: [{name: v, value: "2"}, {name: audit-log-maxage, value: "7"}]`, "extraEnvs: [{name: A, value: b}]",
			"extraVolumes: [{name: logs, hostPath: /var/log/api, mountPath: /logs, pathType: DirectoryOrCreate}]"),
		one("etcd", "{}", "{local: {dataDir: /data/etcd, peerCertSANs: [peer.example.com]}}", `{external: {endpoints: ["http://127.0.0.1:1"]}}`),
		one("kubelet", "", "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 50\n"))
}
