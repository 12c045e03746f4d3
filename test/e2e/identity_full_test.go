//go:build e2e && full

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/test/cloud"
	"slipway/test/lab"
	"slipway/test/labtest"
)

const identityCloudTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// The cloud knows node2 before the upgrade, and the two others only after it.
func TestExternalCloudProvider(t *testing.T) {
	const waiting = "waiting for a cloud controller manager"
	l := labtest.New(t)
	old := lab.WithVersion("1.33.4", "1.34.3")
	first, approved, issued := l.Node(1, old), l.Node(2, old), l.Node(3, old)
	// A kubelet learns of new addresses when it next reports its status, by default up to five minutes later.
	first.WriteFile("/root/cluster.yaml", identityConfig+"nodeStatusUpdateFrequency: 2s\nnodeStatusReportFrequency: 2s\n")
	cluster := first.Init("slipway", "--config", "/root/cluster.yaml", "--cloud-provider", "external")
	wantOutput(t, cluster.Printed, waiting)
	checkAlwaysTainted(t, first, "node1")
	first.Must("kubectl", "taint", "node", "node1", identityRoleTaint+"-")
	first.WriteFile(identityInventory, `nodes:
- {name: node1, providerID: "lab://vm-1", addresses: [10.77.0.1]}
- {name: node2, providerID: "lab://vm-2", addresses: [10.77.0.2, 192.0.2.2]}
- {name: worker-b, providerID: "lab://vm-3", addresses: [10.77.0.3, 192.0.2.3]}
`)
	wantOutput(t, cluster.JoinWorker("slipway", approved, "--cloud-provider", "external", "--node-ip", "10.77.0.2"), waiting)
	if ip := identityNode(t, first, "node2").Annotations["alpha.kubernetes.io/provided-node-ip"]; ip != "10.77.0.2" {
		t.Errorf("the provided-node-ip annotation is %q", ip)
	}
	first.Must(issueCommand("worker-b")...)
	first.CopyTo(issued, identityFile)
	wantOutput(t, issued.Must("slipway", "join", "--identity", identityFile, "--cloud-provider", "external"), waiting)
	wantOutput(t, first.Run("slipway", "doctor"), "waiting for an external cloud provider")

	provider, err := cloud.Start(t.Context(), first.Client())
	if err != nil {
		t.Fatal(err)
	}
	watcher := first.Start("slipway", "node", "approve", "--inventory", identityInventory, "--watch")
	provider.Set("node2", "lab://vm-2", "10.77.0.2")
	awaitInitialized(t, first, "node2")
	awaitApprover(t, watcher, `Approved csr-\w+ of node2`)
	startProbePods(t, first, "node2")

	first.AwaitReady("node1", "node2", "worker-b")
	first.Must("slipway", "upgrade", "apply", "v1.34.3", "--yes")
	for _, worker := range []*labtest.Host{approved, issued} {
		worker.Must("slipway", "upgrade", "node")
		// Only the workers get the new kubelet: on the control plane it would replace the static pods at a time of its own.
		installKubelet(worker, "1.34.3")
	}
	for _, name := range []string{"node2", "worker-b"} {
		labtest.Eventually(t, identityPatience, "the new kubelet of "+name, func() error {
			return matchText(identityNode(t, first, name).Status.NodeInfo.KubeletVersion, `v1\.34\.3`)
		})
	}
	for _, name := range []string{"node1", "worker-b"} {
		if node := identityNode(t, first, name); !identityTainted(node, identityCloudTaint) || identityHasIP(node) || identityTainted(node, identityRoleTaint) {
			t.Errorf("want %s uninitialized, with no IP and without the taint that was removed: %v, %v", name, node.Spec.Taints, node.Status.Addresses)
		}
	}
	wantOutput(t, first.Must("kubectl", "version"), `Server Version: v1\.34\.3`)

	provider.Set("node1", "lab://vm-1", "10.77.0.1")
	provider.Set("worker-b", "lab://vm-3", "10.77.0.3")
	awaitInitialized(t, first, "node1", "worker-b")
	startProbePods(t, first, "worker-b")
	checkKubeletCalls(t, first, "node2")
	checkKubeletCalls(t, first, "worker-b")
	wantOutput(t, issued.Must("slipway", "certs", "check-expiration"), `(?s)kubelet.*(client|\.conf).*kubelet.*(serving|issued)`)

	provider.Set("node2", "lab://vm-2", "10.77.0.2", "192.0.2.2")
	awaitApprover(t, watcher, `Approved csr-\w+ of node1`, `Approved csr-\w+ of node2, for .*192\.0\.2\.2`)
	provider.Set("node2", "lab://vm-2", "10.77.0.2", "192.0.2.3")
	awaitApprover(t, watcher, `pending: node2 asks for \["192\.0\.2\.3"\]`)
	t.Log(watcher.Interrupt())
}

func identityHasIP(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool { return address.Type != corev1.NodeHostName })
}

func awaitInitialized(t *testing.T, first *labtest.Host, names ...string) {
	t.Helper()
	for _, name := range names {
		labtest.Eventually(t, identityPatience, "the cloud to initialize "+name, func() error {
			if node := identityNode(t, first, name); identityTainted(node, identityCloudTaint) || !identityHasIP(node) {
				return fmt.Errorf("it has the taints %v and the addresses %v", node.Spec.Taints, node.Status.Addresses)
			}
			return nil
		})
	}
}

func TestTaintAtRegistration(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1), l.Node(2)
	cluster := l.InitHA("slipway", []*labtest.Host{first, second})
	// The second API server will know only the history since its own start.
	checkAlwaysTainted(t, first, "node1")
	cluster.JoinControlPlane("slipway", second)
	checkAlwaysTainted(t, first, "node2")
	for _, name := range []string{"node1", "node2"} {
		labtest.Eventually(t, identityPatience, "the pod CIDR of "+name, func() error { return matchText(identityNode(t, first, name).Spec.PodCIDR, `^10\.244\.`) })
	}
	first.Must("kubectl", "taint", "node", "node2", identityRoleTaint+"-")
	second.Must("systemctl", "restart", "kubelet")
	cluster.JoinControlPlane("slipway", second)
	labtest.Eventually(t, identityPatience, "the kubelet to find its Node", func() error {
		return matchText(second.Must("journalctl", "-u", "kubelet").Stdout, "Node was previously registered")
	})
	if identityTainted(identityNode(t, first, "node2"), identityRoleTaint) {
		t.Error("a restart or a second join put back the taint that was removed")
	}
	second.Must("slipway", "init", "phase", "mark-control-plane")
	if !identityTainted(identityNode(t, first, "node2"), identityRoleTaint) {
		t.Error("mark-control-plane, called by name, did not put the taint back")
	}
}

// The file is issued from the CA alone, before there is a cluster.
func TestIdentitySurvivesKillsAndIsRenewed(t *testing.T) {
	l := labtest.New(t)
	first, worker := l.Node(1), l.Node(2)
	if err := worker.Install("slipway-killpoints", "../../bin/slipway-killpoints"); err != nil {
		t.Fatal(err)
	}
	first.WriteFile("/root/cluster.yaml", strings.Replace(identityConfig, "serverTLSBootstrap: true", "", 1))
	first.WriteFile(identityInventory, "nodes:\n- {name: worker-c, addresses: [10.77.0.2]}\n")
	first.Must("slipway", "init", "phase", "certs", "ca")
	first.Must(append(issueCommand("worker-c"), "--control-plane-endpoint", "10.77.0.1")...)
	first.CopyTo(worker, identityFile)
	first.Init("slipway", "--config", "/root/cluster.yaml")

	// The second point follows the first change, so each run gets one change further. The last is
	// the removal of the bootstrap kubeconfig.
	kills := 0
	for ; !worker.Exists("/etc/kubernetes/kubelet.conf") || worker.Exists("/etc/kubernetes/bootstrap-kubelet.conf"); kills++ {
		if got := worker.Run("env", "SLIPWAY_KILL_AT=2", "slipway-killpoints", "join", "--identity", identityFile); got.Code != 137 || kills > 30 {
			t.Fatalf("after %d kills: %s", kills, got)
		}
	}
	worker.Must("slipway", "join", "--identity", identityFile)
	if t.Logf("joined after %d kills", kills); kills < 6 {
		t.Error("want a kill after each file that join writes")
	}
	startProbePods(t, first, "worker-c")
	checkKubeletCalls(t, first, "worker-c")

	worker.Must("cp", "-p", identityFile, "/root/earlier.identity")
	first.WriteFile(identityInventory, "nodes:\n- {name: worker-c, addresses: [10.77.0.2, renewed.example.com]}\n")
	first.Must(issueCommand("worker-c")...)
	first.CopyTo(worker, identityFile)
	wantOutput(t, worker.Must("slipway", "join", "--identity", identityFile), "only its serving certificate")
	wantOutput(t, worker.Must("slipway", "join", "--identity", "/root/earlier.identity"), "keeping the serving certificate")
	labtest.Eventually(t, identityPatience, "the renewed certificate", func() error {
		return first.Run("curl", "-sS", "--cacert", "/etc/kubernetes/pki/ca.crt", "--resolve", "renewed.example.com:10250:10.77.0.2", "https://renewed.example.com:10250/healthz").Err()
	})
	worker.Must("slipway", "reset", "--force")
	if worker.Exists("/var/lib/kubelet/pki/kubelet-issued.pem") {
		t.Error("reset left the serving key")
	}
}
