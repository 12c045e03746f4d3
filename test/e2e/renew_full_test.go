//go:build e2e && full

package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"slipway/test/labtest"
)

// expireKubeletCertificate gives a node's kubelet a client certificate that the signer's CA let expire yesterday.
func expireKubeletCertificate(node, signer *labtest.Host) {
	node.WriteFile("/var/lib/kubelet/pki/kubelet-client-expired.pem", signer.Shell(`cd /etc/kubernetes/pki; openssl ecparam -name prime256v1 -genkey -noout >/root/key
		openssl req -new -key /root/key -subj /O=system:nodes/CN=system:node:`+node.Name()+` | openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 2 -days -1; cat /root/key`).Stdout)
	node.Must("ln", "-sf", "kubelet-client-expired.pem", "/var/lib/kubelet/pki/kubelet-client-current.pem")
}

func TestAClusterWithExpiredCertificatesRecovers(t *testing.T) {
	l := labtest.New(t)
	node := l.Node(1)
	node.Init("slipway")
	node.Must("kubectl", "create", "configmap", "kept")
	node.Must("systemctl", "stop", "kubelet")
	node.WriteFile("/root/short.yaml", kubeadmDocument("ClusterConfiguration", "certificateValidityPeriod: 1s"))
	node.Must("kubeadm", "certs", "renew", "all", "--config", "/root/short.yaml")
	expireKubeletCertificate(node, node)
	labtest.Eventually(t, 2*time.Minute, "the certificates to expire", func() error {
		for _, file := range []string{"/etc/kubernetes/pki/apiserver.crt", "/etc/kubernetes/pki/etcd/server.crt", "/var/lib/kubelet/pki/kubelet-client-current.pem"} {
			if node.Run("openssl", "x509", "-checkend", "0", "-in", file).Code == 0 {
				return errors.New(file + " is still valid")
			}
		}
		return nil
	})
	node.PowerOff()
	node.PowerOn()
	if node.Run("kubectl", "get", "configmap", "kept", "--request-timeout=3s").Code == 0 {
		t.Fatal("the API answers although its certificate has expired")
	}

	result := openRunbook(t, "certificates.md", "When they have expired").on("each control-plane node", node)
	wantSuccess(t, result, "Wrote /var/lib/kubelet/pki/kubelet-client-current.pem")
	wantServedCertificates(t, node)
	node.Must("kubectl", "get", "configmap", "kept")
	node.Must("kubectl", "--kubeconfig", "/etc/kubernetes/kubelet.conf", "get", "node", "node1")
	node.Must("slipway", "certs", "check-expiration", "--fail-within", "300d")
	node.AwaitReady("node1")
	wantSuccess(t, node.Run("slipway", "certs", "check-expiration"), `(?m)^kubelet\.conf .* the kubelet`, `(?m)^kubelet\.crt .*next start, once you delete it`, "renewed by `slipway certs renew`")
}

func TestAWorkerWithAnExpiredCertificateComesBack(t *testing.T) {
	l := labtest.New(t)
	first, worker := l.Node(1), l.Node(2)
	first.Init("slipway").JoinWorker("slipway", worker)
	uid := func() string {
		return first.Must("kubectl", "get", "node", "node2", "-o", "jsonpath={.metadata.uid}").Stdout
	}
	before := uid()
	worker.Must("systemctl", "stop", "kubelet")
	expireKubeletCertificate(worker, first)
	worker.Must("systemctl", "start", "kubelet")
	awaitDoctor(t, worker, "kubeconfigs: .*expired")
	first.Must("kubectl", "wait", "node/node2", "--for=condition=Ready=Unknown", "--timeout=2m")

	book := openRunbook(t, "certificates.md", "A worker whose certificate has expired")
	arguments := strings.TrimPrefix(lastLine(book.on("a control-plane node", first).Stdout), "slipway join")
	runAgreeing(t, worker, strings.Replace(book.next("the worker"), " ...", arguments, 1))
	if first.AwaitReady("node1", "node2"); uid() != before {
		t.Error("the Node is a new one")
	}
}

func TestRenewalOnAFullDiskChangesNothing(t *testing.T) {
	node := labtest.New(t).Node(1)
	node.Shell(`mkdir -p /etc/kubernetes/pki; mount -t tmpfs -o size=256k tmpfs /etc/kubernetes/pki
		slipway init phase certs all
		head -c 1M /dev/zero >/etc/kubernetes/pki/filler || truncate --size=-4096 /etc/kubernetes/pki/filler`)
	files := func() string { return node.Shell("find /etc/kubernetes/pki -type f | sort | xargs sha256sum").Stdout }
	before := files()
	// A key that is held open gives no space back when it is replaced.
	wantRefusal(t, node.Run("sh", "-c", "slipway certs renew all 3</etc/kubernetes/pki/apiserver.key"), "no space left")
	if after := files(); after != before {
		t.Errorf("the files were\n%s\nand are\n%s", before, after)
	}
}
