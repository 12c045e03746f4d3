//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// reconfigured is a cluster that kubeadm has made, with a worker.
type reconfigured struct{ node, worker *labtest.Host }

func TestReconfigureAndRenew(t *testing.T) {
	l := labtest.New(t)
	node, worker := l.Node(1), l.Node(2)
	node.Init("kubeadm").JoinWorker("slipway", worker)
	for _, step := range []struct {
		name string
		run  func(reconfigured, *testing.T)
	}{
		{"drift and refusals", reconfigured.driftAndRefusals},
		{"a SAN, a flag and a kubelet setting", reconfigured.change},
		{"a bad flag rolls back", reconfigured.badFlag},
		{"kube-proxy", reconfigured.proxy},
		{"renewal", reconfigured.renew},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(reconfigured{node.For(t), worker.For(t)}, t) })
	}
}

const (
	reconfiguredAPIServer = "apiServer: {certSANs: [API.example.com]}\n"
	reconfiguredKubelet   = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 42\n"
	reconfiguredProxy     = "---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
)

func (r reconfigured) run(cluster, more string, flags ...string) labtest.Result {
	config := kubeadmDocument("ClusterConfiguration", "networking: {podSubnet: "+lab.PodSubnet+"}\n"+cluster) + more
	return r.node.RunInput(config, append([]string{"slipway", "reconfigure", "--config", "-"}, flags...)...)
}

func (r reconfigured) driftAndRefusals(t *testing.T) {
	wantUntouched(t, r.node, func() {
		wantExit(t, r.node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 0, "as the config says")
		wantExit(t, r.run("", "", "--dry-run", "--exit-code"), 0, "as the config says")
		wantExit(t, r.run("scheduler: {extraArgs: [{name: v, value: '2'}]}", "", "--dry-run", "--exit-code"), 2, `\+ +- --v=2`)
		wantRefusal(t, r.run("controlPlaneEndpoint: lb.example.com\nkubernetesVersion: 1.33.4\netcd: {local: {dataDir: /srv/etcd}}", "", "-y"),
			"kubernetesVersion cannot change", "controlPlaneEndpoint cannot change", "etcd.local.dataDir cannot change")
		wantRefusal(t, r.run(reconfiguredAPIServer, ""), "not confirmed")
	})
	r.worker.Shell(`echo 'maxPods: 7' >> /var/lib/kubelet/config.yaml`)
	wantExit(t, r.worker.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 2, "-maxPods: 7")
}

func (r reconfigured) change(t *testing.T) {
	result := r.run(reconfiguredAPIServer, reconfiguredKubelet, "-y")
	wantSuccess(t, result, `\+api.example.com`, "Stopped kube-apiserver", "Updated ConfigMap kube-system/kubeadm-config")
	if strings.Contains(result.Stdout, "Stopped etcd") || strings.Contains(result.Stdout, "Stopped kube-scheduler") {
		t.Errorf("restarted what was not affected: %s", result)
	}
	r.node.Must("kubectl", "--tls-server-name=api.example.com", "get", "--raw", "/readyz")
	wantSuccess(t, r.worker.Run("slipway", "reconfigure", "-y"), "Restarted the kubelet", "now as the config says")
	r.node.Must("kubectl", "wait", "--timeout=60s", "nodes", "--all", "--for=jsonpath={.status.capacity.pods}=42")
	wantUntouched(t, r.node, func() { wantSuccess(t, r.run(reconfiguredAPIServer, reconfiguredKubelet, "-y"), "nothing was changed") })
}

func (r reconfigured) badFlag(t *testing.T) {
	wantRefusal(t, r.run(reconfiguredAPIServer+"scheduler: {"+bogusFlag+"}", "", "-y"), "back as it was", `\| .*unknown flag: --bogus`)
	wantExit(t, r.node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 0, "as the config says")
}

func (r reconfigured) proxy(t *testing.T) {
	r.node.Must("kubectl", "-n", "kube-system", "rollout", "status", "--timeout=90s", "daemonset/kube-proxy")
	stored := func() string {
		return r.node.Must("kubectl", "-n", "kube-system", "get", "configmap", "kube-proxy", "-o", "jsonpath={.data}").Stdout
	}
	wantSuccess(t, r.run(reconfiguredAPIServer, reconfiguredProxy+"metricsBindAddress: 127.0.0.1:10299", "-y"), "Updated DaemonSet kube-system/kube-proxy")
	r.node.Must("kubectl", "-n", "kube-system", "rollout", "status", "--timeout=90s", "daemonset/kube-proxy")
	r.worker.Must("curl", "-fsS", "--retry", "20", "--retry-delay", "1", "--retry-connrefused", "http://127.0.0.1:10299/proxyMode")
	good := stored()
	wantRefusal(t, r.run(reconfiguredAPIServer, reconfiguredProxy+"featureGates: {Bogus: true}", "-y"), "does not stay up", `\| .*Bogus`)
	if now := stored(); now != good {
		t.Errorf("kube-proxy's config was not put back:\n%s", now)
	}
}

func (r reconfigured) renew(t *testing.T) {
	wantUntouched(t, r.node, func() {
		wantSuccess(t, r.node.Run("slipway", "certs", "renew", "all", "--if-expiring-within", "30d", "--restart"), "Keeping")
		wantExit(t, r.node.Run("slipway", "certs", "check-expiration", "--fail-within", "30d"), 0)
		wantExit(t, r.node.Run("slipway", "certs", "check-expiration", "--fail-within", "400d"), 2, "expiring within .*apiserver")
	})
	before := r.node.ReadFile("/etc/kubernetes/pki/apiserver.crt")
	wantSuccess(t, r.node.Run("slipway", "certs", "renew", "all", "--restart"), "Stopped etcd", "Stopped kube-apiserver", "Stopped kube-controller-manager", "Stopped kube-scheduler")
	if r.node.ReadFile("/etc/kubernetes/pki/apiserver.crt") == before {
		t.Error("the certificate is the old one")
	}
	wantServedCertificates(t, r.node)
	r.node.Must("kubectl", "--tls-server-name=api.example.com", "get", "--raw", "/readyz")
}

// wantServedCertificates requires that the API server and etcd present what is on disk.
func wantServedCertificates(t *testing.T, host *labtest.Host) {
	t.Helper()
	for port, file := range map[int]string{6443: "apiserver", 2379: "etcd/server", 2380: "etcd/peer"} {
		served := host.Run("bash", "-c", fmt.Sprintf("openssl s_client -connect %s:%d </dev/null 2>/dev/null | openssl x509", host.IP(), port))
		if served.Stdout != host.ReadFile("/etc/kubernetes/pki/"+file+".crt") {
			t.Errorf("port %d does not serve %s.crt: %s", port, file, served)
		}
	}
}
