//go:build e2e && full

package e2e

import (
	"errors"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// cgroupV1Refusal names the cause and both fixes.
var cgroupV1Refusal = []string{`ERROR SystemVerification.*uses cgroup v1`, `unified_cgroup_hierarchy=1`, `failCgroupV1: false`}

func TestCurrentVersions(t *testing.T) {
	t.Parallel()
	for _, line := range []lab.Containerd{lab.Containerd17, lab.Containerd2} {
		t.Run("containerd "+string(line), func(t *testing.T) { runCurrentVersions(t, line) })
	}
}

func runCurrentVersions(t *testing.T, line lab.Containerd) {
	l, options := labtest.New(t), []lab.Option{lab.WithVersion("1.36.3", "1.37.2"), lab.WithContainerd(line)}
	first, worker := l.StockNode(1, options...), l.StockNode(2, options...)
	if first.CgroupV1() {
		wantUntouched(t, first, func() { wantRefusal(t, first.Run(first.InitCommand("slipway")...), cgroupV1Refusal...) })
	}
	first.WriteFile("/root/cluster.yaml", kubeadmDocument("ClusterConfiguration", "networking: {podSubnet: "+lab.PodSubnet+"}")+allowCgroupV1)
	first.Init("slipway", "--config", "/root/cluster.yaml").JoinWorker("kubeadm", worker)
	first.AwaitReady("node1", "node2")
	wantSuccess(t, first.Run("kubectl", "get", "nodes", "--output=wide"), `node2 .*containerd://v?`+string(line))
	awaitDoctor(t, first)
	awaitDoctor(t, worker)
	writer := first.StartWriter()

	upgrade, rollback := []string{"slipway", "upgrade", "apply", "1.37.2", "-y"}, []string{"slipway", "upgrade", "rollback", "-y"}
	first.Must(upgrade...)
	wantUpgraded(t, first, "v1.37.2")
	// The bundle that the control plane makes must not stand in the way of a rollback, but a user's must.
	labtest.Eventually(t, 2*time.Minute, "the control plane's ClusterTrustBundle", func() error {
		return matchText(first.Run("kubectl", "get", "clustertrustbundles", "--output=name").Stdout, "kube-apiserver-serving")
	})
	first.Shell(`jq -n --rawfile ca /etc/kubernetes/pki/ca.crt '{apiVersion: "certificates.k8s.io/v1", kind: "ClusterTrustBundle",
		metadata: {name: "shop"}, spec: {trustBundle: $ca}}' | kubectl create -f -`)
	wantRefusal(t, first.Run(rollback...), `such as clustertrustbundles.certificates.k8s.io/shop\n`)
	first.Must("kubectl", "delete", "clustertrustbundle", "shop")
	first.Must(rollback...)
	wantUpgraded(t, first, "v1.36.3")
	awaitDoctor(t, first)

	first.Must(upgrade...)
	worker.Must("slipway", "upgrade", "node")
	for _, host := range []*labtest.Host{worker, first} {
		replaceKubelet(t, first, host, "1.37.2")
		awaitDoctor(t, host)
	}
	worker.AwaitDNS("10.96.0.10")
	writer.Verify(first)
}

func TestUpgradeStopsWhereTheNextKubeletWouldNotStart(t *testing.T) {
	l, old := labtest.New(t), lab.WithVersion("1.34.3", "1.35.4")
	first, worker := l.StockNode(1, old), l.StockNode(2, old)
	if !first.CgroupV1() {
		t.Skip("every kubelet starts on this machine's cgroup v2")
	}
	first.Init("slipway").JoinWorker("slipway", worker)
	first.AwaitReady("node1", "node2")
	upgrade := []string{"slipway", "upgrade", "apply", "1.35.4", "-y"}
	wantUntouched(t, first, func() { wantRefusal(t, first.Run(upgrade...), cgroupV1Refusal...) })
	first.WriteFile("/root/patches/kubeletconfiguration.yaml", "failCgroupV1: false")
	first.Must(append(upgrade, "--patches", "/root/patches")...)

	wantUntouched(t, worker, func() { wantRefusal(t, worker.Run("slipway", "upgrade", "node"), cgroupV1Refusal...) })
	first.Shell(`kubectl -n kube-system get configmap kubelet-config -o json | jq '.data.kubelet += "failCgroupV1: false\n"' | kubectl replace -f -`)
	worker.Must("slipway", "upgrade", "node")
	replaceKubelet(t, first, worker, "1.35.4")

	// Past an ignored check, the kubelet's own refusal is named.
	joiner := l.StockNode(3, lab.WithVersion("1.35.4"))
	expectDiagnosis(t, joiner, joiner.InitCommand("slipway", ignoring("SystemVerification")...), `\| .*cgroup v1`, "fix: .*failCgroupV1: false")
}

func TestAMovedHealthPortAndADeadWebhook(t *testing.T) {
	l := labtest.New(t)
	host := l.Node(1)
	host.AddKubeletDropIn("port", "healthzPort: 11248")
	wantSuccess(t, host.Init("slipway").Printed, "The kubelet is healthy")
	host.Must("curl", "-fsS", "http://127.0.0.1:11248/healthz")

	// The listener takes connections and never answers, so the API server gives up on it only after ten seconds.
	silent, err := l.Listen(8443)
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	host.MustInput(`{"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "dead"},
		"webhooks": [{"name": "dead.lab.test", "failurePolicy": "Ignore", "sideEffects": "None", "admissionReviewVersions": ["v1"],
			"clientConfig": {"url": "https://10.77.0.254:8443"},
			"rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}]}]}`, "kubectl", "create", "-f", "-")
	labtest.Eventually(t, time.Minute, "the webhook to hold writes up", func() error {
		if host.Run("kubectl", "--request-timeout=3s", "create", "secret", "generic", "probe", "--dry-run=server").Code == 0 {
			return errors.New("a write went through at once")
		}
		return nil
	})
	host.Must("slipway", "token", "create", "behind.0123456789abcdef")
	wantSuccess(t, host.Run("slipway", "token", "list"), "behind")
}
