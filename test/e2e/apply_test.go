//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const clusterFile = "/root/cluster.yaml"

// operator is a machine outside the cluster, with a cluster file.
type operator struct {
	*labtest.Host
	t *testing.T
	// fields are those of the Cluster besides its hosts, and documents follow it.
	fields, documents string
	hosts             []string
}

func newOperator(t *testing.T, l *labtest.Lab, fields string, hosts ...string) *operator {
	return &operator{Host: l.BareNode(9), t: t, fields: fields, hosts: hosts}
}

// entry is that of a lab host, with more of its fields.
func entry(number int, role string, more ...string) string {
	return "{" + strings.Join(append([]string{fmt.Sprint("ssh: root@10.77.0.", number), "role: " + role}, more...), ", ") + "}"
}

// command writes the file as it is now, and returns a command line for it.
func (o *operator) command(name string, flags ...string) []string {
	o.WriteFile(clusterFile, "apiVersion: cluster.slipway/v1\nkind: Cluster\n"+o.fields+"\nhosts:\n- "+strings.Join(o.hosts, "\n- ")+"\n"+o.documents)
	return append([]string{"slipway", name, "-f", clusterFile}, flags...)
}

func (o *operator) try(flags ...string) labtest.Result { return o.Run(o.command("apply", flags...)...) }

// apply requires that the file differs, that one run succeeds with every pattern in its output, and that nothing is left to do.
func (o *operator) apply(patterns ...string) {
	o.t.Helper()
	result := o.Must(o.command("apply", "-y")...)
	o.t.Log(result)
	wantOutput(o.t, result, append(patterns, "Would ")...)
	o.wantSettled()
}

func (o *operator) wantSettled() {
	o.t.Helper()
	wantSuccess(o.t, o.try("--dry-run", "--exit-code"), "as the file says; nothing was changed")
}

type nodeStatus struct {
	Name, Role, State, ControlPlaneVersion, KubeletVersion string
	Ready, Cordoned, DriftKnown                            bool
	Etcd                                                   *struct{ Healthy bool }
	FirstExpiry                                            *struct{ ResidualTime int64 }
	Drift                                                  []string
	Problems                                               []struct{ Check, Message string }
}

func (o *operator) status() (nodes map[string]nodeStatus, result labtest.Result) {
	o.t.Helper()
	var printed struct{ Nodes []nodeStatus }
	result, nodes = o.Run(o.command("status", "-o", "json")...), map[string]nodeStatus{}
	if err := json.Unmarshal([]byte(result.Stdout), &printed); err != nil {
		o.t.Fatalf("%v: %s", err, result)
	}
	for _, node := range printed.Nodes {
		nodes[node.Name] = node
	}
	return nodes, result
}

// blankHost has neither slipway nor any of Kubernetes.
func blankHost(l *labtest.Lab, number int) *labtest.Host {
	host := l.BareNode(number)
	host.Must("rm", "/usr/local/bin/slipway")
	return host
}

// wantNodes requires exactly these Nodes, each as NAME STATUS VERSION.
func wantNodes(t *testing.T, controlPlane *labtest.Host, want ...string) {
	t.Helper()
	listed := controlPlane.Shell(`kubectl get nodes --no-headers | awk '{print $1, $2, $5}'`).Stdout
	if got := strings.Split(strings.TrimSpace(listed), "\n"); !slices.Equal(got, want) {
		t.Errorf("the Nodes are %q, want %q", got, want)
	}
}

func TestAFileMakesAndChangesACluster(t *testing.T) {
	l := labtest.New(t)
	first, worker := blankHost(l, 1), blankHost(l, 2)
	const hostile = "/etc/ours/$(touch pwned); 'a' `b`"
	o := newOperator(t, l, fmt.Sprintf("bundle: %s\npodNetwork: flannel\nfiles: [{source: note, path: %q, mode: \"0640\", role: worker}]", l.Bundle(lab.WithVersion(bareFrom)), hostile),
		entry(1, "control-plane", "taints: []"),
		`{ssh: admin@10.77.0.2, role: worker, name: gpu-1, address: 10.77.0.2, labels: {node-role.kubernetes.io/gpu: "", zone: a}, kubeletExtraArgs: [{name: max-pods, value: "50"}]}`)
	o.WriteFile("/root/note", "ours")
	worker.Shell(`useradd --create-home --shell /bin/bash --password '*' admin; install -D -o admin /root/.ssh/authorized_keys /home/admin/.ssh/authorized_keys
		sed -i '1i printf "Welcome"' /home/admin/.bashrc`)

	wantRefusal(t, o.try("-y"), "admin@10.77.0.2.*sudo", "no cluster is created", "NOPASSWD")
	worker.WriteFile("/etc/sudoers.d/admin", "admin ALL=(ALL) NOPASSWD: ALL\n")
	o.Must("mv", "/etc/ssh/ssh_known_hosts", "/root")
	wantRefusal(t, o.try("-y"), "does not trust the host's key")
	wantPresence(t, o.Host, false, "/root/.ssh/known_hosts")
	o.Must("mv", "/root/ssh_known_hosts", "/etc/ssh")
	wantNoInstall(t, first, func() {
		wantExit(t, o.try("--dry-run", "--exit-code"), 2, `\[node1\] Would create the cluster`, `\[gpu-1\] Would join the cluster as a worker`)
		wantRefusal(t, o.RunInput("n\n", o.command("apply")...), "not confirmed; nothing was changed")
	})

	o.apply(`\[node1\] Created the cluster`, `\[gpu-1\] Joined`, "kubectl --kubeconfig /root/cluster.kubeconfig")
	wantNodes(t, first, "gpu-1 Ready v"+bareFrom, "node1 Ready v"+bareFrom)
	first.WriteFile("/root/theirs", o.ReadFile("/root/cluster.kubeconfig"))
	describe := func() string {
		return first.Must("kubectl", "--kubeconfig=/root/theirs", "get", "nodes", "--output=jsonpath={range .items[*]}{.metadata.name} {.status.capacity.pods} {.spec.taints[*].key} {.metadata.labels.zone}/{.metadata.labels.own};{end}").Stdout
	}
	wantSame(t, "the Nodes", "gpu-1 50  a/;node1 110  /;", describe())
	wantSame(t, "the copied file", "640 ours", worker.Must("sh", "-c", `stat --printf '%a ' "$0"; cat "$0"`, hostile).Stdout)
	wantPresence(t, first, false, hostile)
	wantSuccess(t, worker.Run("slipway", "doctor"))

	first.Must("kubectl", "label", "node", "gpu-1", "own=kept")
	o.hosts[1] = `{ssh: admin@10.77.0.2, role: worker, name: gpu-1, taints: [{key: gpu, effect: NoSchedule}]}`
	if nodes, result := o.status(); result.Code != 0 || len(nodes["gpu-1"].Drift) != 2 || nodes["node1"].Drift != nil || !nodes["node1"].Etcd.Healthy || nodes["node1"].FirstExpiry == nil {
		t.Error(result)
	} else {
		wantOutput(t, result, `"etcdHasQuorum": ?true`)
	}
	wantUntouched(t, first, func() { o.apply(`\[gpu-1\] Reconfigured`, `\[gpu-1\] Set the labels and taints`) })
	labtest.Eventually(t, time.Minute, "the Node to follow", func() error { return matchText(describe(), `^gpu-1 110 gpu /kept;`) })

	left, fields := o.hosts[1], o.fields
	o.hosts[1], o.fields = strings.Replace(left, "gpu-1", "gpu-2", 1), fields+"\nencryptSecrets: true"
	wantRefusal(t, o.try("-y"), "the file calls it gpu-2", "nothing was changed")
	wantPresence(t, first, false, "/etc/kubernetes/pki/slipway-encryption.yaml")
	o.fields = fields
	o.hosts = o.hosts[:1]
	wantExit(t, o.try("-y"), 0, "does not list gpu-1", "nothing was changed")
	o.hosts = append(o.hosts, strings.Replace(left, "role:", "state: absent, role:", 1))
	o.apply(`\[gpu-1\] Drained`, `\[gpu-1\] Reset`, `\[gpu-1\] Deleted its Node`)
	wantNodes(t, first, "node1 Ready v"+bareFrom)
	wantPresence(t, worker, false, "/etc/kubernetes/kubelet.conf")
}
