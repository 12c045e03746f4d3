//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"slipway/test/labtest"
)

const (
	identityPatience  = 2 * time.Minute
	identityInventory = "/root/nodes.yaml"
	identityFile      = "/root/worker.identity"
	identityRoleTaint = "node-role.kubernetes.io/control-plane"
)

// identityConfig is a cluster whose API server verifies its kubelets.
const identityConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
networking: {podSubnet: 10.244.0.0/16}
apiServer:
  extraArgs:
  - {name: kubelet-certificate-authority, value: /etc/kubernetes/pki/ca.crt}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
serverTLSBootstrap: true
`

func TestIdentity(t *testing.T) {
	l := labtest.New(t)
	first, issued, approved := l.Node(1), l.Node(2), l.Node(3)
	first.WriteFile("/root/cluster.yaml", identityConfig)
	cluster := first.Init("slipway", "--config", "/root/cluster.yaml")
	checkAlwaysTainted(t, first, "node1")

	const inventory = `nodes:
- {name: node1, addresses: [10.77.0.1]}
- {name: worker-a, providerID: "lab://vm-2", addresses: [10.77.0.2, worker-a.example.com]}
- {name: node3, providerID: "lab://%s", addresses: [10.77.0.3]}
- {name: service, addresses: [10.96.0.1]}
`
	first.WriteFile(identityInventory, fmt.Sprintf(inventory, "another"))
	for name, reason := range map[string]string{"node1": "could pass for the API server", "service": "the API Service's IP"} {
		if got := first.Run(issueCommand(name)...); got.Code == 0 || !strings.Contains(got.Stderr, reason) || first.Exists(identityFile) {
			t.Errorf("want a refusal that says %q: %s", reason, got)
		}
	}
	first.Must(issueCommand("worker-a")...)
	first.CopyTo(issued, identityFile)
	joining := approved.Start(cluster.WorkerCommand("slipway", "--provider-id", "lab://vm-3")...)
	if got := issued.Must("slipway", "join", "--identity", identityFile); strings.Contains(got.Stderr, "serving certificate") || strings.Contains(got.Stderr, "other users") {
		t.Errorf("want no warning about the identity: %s", got)
	}
	if err := joining.Wait().Err(); err != nil {
		t.Fatal(err)
	}
	startProbePods(t, first, "worker-a", "node3")
	if id := identityNode(t, first, "worker-a").Spec.ProviderID; id != "lab://vm-2" {
		t.Errorf("the issued Node's providerID is %q", id)
	}
	wantOutput(t, issued.Must("slipway", "join", "--identity", identityFile), "nothing was changed")
	// The kubelet has traded the file's client certificate for one that it rotates.
	wantOutput(t, first.Must("kubectl", "get", "csr", "--field-selector", "spec.signerName=kubernetes.io/kube-apiserver-client-kubelet"), `system:node:worker-a .*Approved,Issued`)
	checkKubeletCalls(t, first, "worker-a")

	requestServingCert(approved, "theft", "IP:10.77.0.3,IP:10.77.0.2")
	labtest.Eventually(t, identityPatience, "both kubelets' requests", func() error {
		return matchText(first.Must("slipway", "node", "approve", "--inventory", identityInventory, "--dry-run").Stdout, "1 would be approved, 2 left pending")
	})
	if got := first.Must("kubectl", "get", "csr", "--field-selector", "spec.signerName=kubernetes.io/kubelet-serving"); strings.Contains(got.Stdout, "Approved") {
		t.Errorf("a dry run approved a request: %s", got)
	}
	watcher := first.Start("slipway", "node", "approve", "--inventory", identityInventory, "--watch")
	awaitApprover(t, watcher, `Approved csr-\w+ of node1`, `pending: the Node node3 has the providerID "lab://vm-3"`, `theft pending: node3 asks for \["10.77.0.2"\]`, "Watching")
	if got := first.Run("kubectl", "logs", "probe-node3"); got.Code == 0 || !strings.Contains(got.Stderr, "tls:") {
		t.Errorf("want a TLS error from a kubelet that is not approved: %s", got)
	}
	first.WriteFile(identityInventory, fmt.Sprintf(inventory, "vm-3"))
	awaitApprover(t, watcher, `Approved csr-\w+ of node3`)
	checkKubeletCalls(t, first, "node3")
	requestServingCert(approved, "later", "IP:10.77.0.3")
	awaitApprover(t, watcher, "Approved later of node3")
	wantOutput(t, first.Must("kubectl", "get", "csr", "theft"), "Pending")
	if got := watcher.Interrupt(); got.Code != 0 || strings.Count(got.Stdout, "theft") != 1 {
		t.Errorf("want a clean end, and each reason once: %s", got)
	}
}

func issueCommand(name string) []string {
	return []string{"slipway", "node", "issue", name, "--inventory", identityInventory, "--out", identityFile}
}

func awaitApprover(t *testing.T, approver *labtest.Process, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		labtest.Eventually(t, identityPatience, "the approver", func() error { return matchText(approver.Stdout()+approver.Stderr(), pattern) })
	}
}

func identityNode(t *testing.T, first *labtest.Host, name string) *corev1.Node {
	t.Helper()
	node, err := first.Client().CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return node
}

func identityTainted(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// checkAlwaysTainted replays every version of a Node, from its creation until now.
func checkAlwaysTainted(t *testing.T, first *labtest.Host, name string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), identityPatience)
	defer cancel()
	nodes, last := first.Client().CoreV1().Nodes(), identityNode(t, first, name).ResourceVersion
	oldest := regexp.MustCompile(`too old resource version: \d+ \((\d+)\)`)
	for from, seen := "1", 0; ; {
		history, err := nodes.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: from})
		if err != nil {
			t.Fatalf("after %d versions of %s: %v", seen, name, err)
		}
		for event := range history.ResultChan() {
			node, isNode := event.Object.(*corev1.Node)
			if !isNode {
				match := oldest.FindStringSubmatch(fmt.Sprint(event.Object))
				if match == nil {
					t.Fatalf("the watch failed: %v", event.Object)
				}
				from = match[1]
				break
			}
			if seen++; seen == 1 && event.Type != watch.Added {
				t.Errorf("the history of %s does not reach back to its creation", name)
			}
			if !identityTainted(node, identityRoleTaint) {
				t.Errorf("version %d of %s has only the taints %v", seen, name, node.Spec.Taints)
			}
			if from = node.ResourceVersion; from == last {
				return
			}
		}
		history.Stop()
	}
}

// requestServingCert asks, with the host's own kubelet credentials, for a certificate with those SANs.
func requestServingCert(host *labtest.Host, name, sans string) {
	host.Shell(fmt.Sprintf(`request=$(openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /root/request.key \
  -subj /O=system:nodes/CN=system:node:%s -addext subjectAltName=%s | base64 -w0)
kubectl --kubeconfig /etc/kubernetes/kubelet.conf create --validate=false -f - <<END
apiVersion: certificates.k8s.io/v1
kind: CertificateSigningRequest
metadata: {name: %s}
spec: {signerName: kubernetes.io/kubelet-serving, usages: [digital signature, server auth], request: $request}
END`, host.Name(), sans, name))
}

// startProbePods puts a pod on each node that logs the node's name and serves it on port 8080.
func startProbePods(t *testing.T, first *labtest.Host, nodes ...string) {
	t.Helper()
	pods := first.Client().CoreV1().Pods(metav1.NamespaceDefault)
	for _, node := range nodes {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe-" + node}, Spec: corev1.PodSpec{
			NodeName: node, HostNetwork: true, AutomountServiceAccountToken: new(false),
			Containers: []corev1.Container{{Name: "probe", Image: "lab.test/busybox:1", Command: []string{
				"busybox", "sh", "-c", "busybox mkdir -p /www; echo " + node + " | busybox tee /www/name; exec busybox httpd -f -p 8080 -h /www",
			}}},
		}}
		labtest.Eventually(t, identityPatience, "the default ServiceAccount", func() error {
			_, err := pods.Create(t.Context(), pod, metav1.CreateOptions{})
			return err
		})
	}
}

// checkKubeletCalls uses each of the three calls that the API server makes to a kubelet.
func checkKubeletCalls(t *testing.T, first *labtest.Host, node string) {
	t.Helper()
	pod := "probe-" + node
	await := func(command ...string) {
		t.Helper()
		labtest.Eventually(t, identityPatience, strings.Join(command, " "), func() error {
			if got := first.Run(command...); got.Code != 0 || !strings.HasPrefix(got.Stdout, node+"\n") {
				return fmt.Errorf("%s", got)
			}
			return nil
		})
	}
	await("kubectl", "logs", pod)
	await("kubectl", "exec", pod, "--", "busybox", "cat", "/www/name")
	forward := first.Start("kubectl", "port-forward", pod, "18080:8080")
	defer forward.Kill()
	await("curl", "-sS", "--max-time", "10", "http://127.0.0.1:18080/name")
}
