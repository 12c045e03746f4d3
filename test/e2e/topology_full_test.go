//go:build e2e && full

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// Etcd runs beside the first control-plane node, in the directory that a local one would have.
func TestExternalEtcd(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1, lab.WithVersion("1.32.3")), l.Node(2, lab.WithVersion("1.32.3"))
	signWithOpenSSL(first, "/etc/etcd/ca", "", "/CN=etcd-ca", "")
	signWithOpenSSL(first, "/etc/etcd/server", "/etc/etcd/ca", "/CN=etcd", "IP:10.77.0.1")
	signWithOpenSSL(first, "/etc/etcd/client", "/etc/etcd/ca", "/CN=apiserver", "")
	first.WriteFile("/root/cluster.yaml", kubeadmDocument("ClusterConfiguration",
		`etcd: {external: {endpoints: ["https://10.77.0.1:2379"], caFile: /etc/etcd/ca.crt, certFile: /etc/etcd/client.crt, keyFile: /etc/etcd/client.key}}`))
	first.Shell(`systemd-run --unit etcd etcd --data-dir /var/lib/etcd --listen-client-urls https://10.77.0.1:2379 --advertise-client-urls https://10.77.0.1:2379 \
		--client-cert-auth --trusted-ca-file /etc/etcd/ca.crt --cert-file /etc/etcd/server.crt --key-file /etc/etcd/server.key`)
	etcdHealth := func() error {
		return first.Run("curl", "-fsS", "--cacert", "/etc/etcd/ca.crt", "--cert", "/etc/etcd/client.crt", "--key", "/etc/etcd/client.key", "https://10.77.0.1:2379/health").Err()
	}
	labtest.Eventually(t, time.Minute, "etcd", etcdHealth)

	cluster := l.InitHA("slipway", []*labtest.Host{first, second}, "--config", "/root/cluster.yaml")
	writer := first.StartWriter()
	cluster.JoinControlPlane("slipway", second)
	wantPresence(t, second, true, "/etc/etcd/ca.crt", "/etc/etcd/client.key")
	wantPresence(t, second, false, "/etc/kubernetes/manifests/etcd.yaml", "/etc/kubernetes/pki/etcd/ca.crt")

	// The API servers take turns through that etcd too.
	runs := []*labtest.Process{first.Start("slipway", "certs", "renew", "all", "--restart"), second.Start("slipway", "certs", "renew", "all", "--restart")}
	one, other := runs[0].Wait(), runs[1].Wait()
	wantSuccess(t, one, "Stopped kube-apiserver")
	wantSuccess(t, other, "Stopped kube-apiserver")
	wantText(t, "the two renewals", one.Stdout+other.Stdout, "Waiting while")

	first.Must("slipway", "reset", "--force")
	wantPresence(t, first, true, "/var/lib/etcd/member", "/etc/etcd/client.key")
	writer.AwaitWrites(3)
	writer.Verify(second)

	// A backup brings back the node, with the credentials for an etcd whose data it leaves alone.
	wantOutput(t, second.Must("slipway", "backup", "create", backupPath), "external")
	second.Shell("kubectl create configmap after-the-backup; slipway reset --force; rm -r /etc/etcd")
	wantOutput(t, second.Must("slipway", "backup", "restore", backupPath, "-y"), "external")
	wantSuccess(t, second.Run("kubectl", "--server=https://10.77.0.2:6443", "get", "configmap", "after-the-backup"))
	wantPresence(t, second, false, etcdManifest, "/var/lib/etcd/member")

	// With no API to ask, a static pod that neither tool wrote is still somebody else's etcd.
	first.WriteFile("/etc/kubernetes/manifests/etcd.yaml", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "etcd"}, "spec": {
		"containers": [{"name": "etcd", "command": ["etcd", "--data-dir=/var/lib/etcd"], "volumeMounts": [{"name": "etcd-data", "mountPath": "/var/lib/etcd"}]}],
		"volumes": [{"name": "etcd-data", "hostPath": {"path": "/var/lib/etcd"}}]}}`)
	first.Must("slipway", "reset", "--force")
	wantPresence(t, first, true, "/var/lib/etcd/member")

	// Nor does a manifest that was written by mistake make the data of a running etcd ours.
	first.Must("slipway", "init", "phase", "etcd", "local")
	wantText(t, "the warnings", first.Must("slipway", "reset", "--force").Stderr, "leaving /var/lib/etcd")
	wantPresence(t, first, true, "/var/lib/etcd/member")
}

// The steps are those of kinder's job: each node's credentials are made beforehand, and then the CA's key goes.
func TestExternalCA(t *testing.T) {
	const version = "1.31.4"
	l := labtest.New(t)
	first, second, worker := linkedNode(t, l, 1, version), linkedNode(t, l, 2, version), linkedNode(t, l, 3, version)
	endpoint := "--control-plane-endpoint=" + l.LoadBalancer(first, second)
	for _, host := range []*labtest.Host{first, second} {
		callKubeadm(host, "init phase certs all %s --apiserver-cert-extra-sans=localhost", endpoint)
		callKubeadm(host, "init phase kubeconfig all %s", endpoint)
		if host == first {
			copySharedKeys(first, second, callerCerts)
		}
	}
	first.CopyTo(worker, callerCerts+"ca.crt", callerCerts+"ca.key")
	callKubeadm(worker, "init phase kubeconfig kubelet %s --apiserver-advertise-address=10.77.0.1", endpoint)
	for _, host := range []*labtest.Host{first, second, worker} {
		host.Must("rm", callerCerts+"ca.key")
	}

	const ignore = "--ignore-preflight-errors=FileAvailable--etc-kubernetes-kubelet.conf,FileAvailable--etc-kubernetes-pki-ca.crt"
	cluster := first.Init("kubeadm", endpoint)
	cluster.JoinWorker("kubeadm", second, "--control-plane", ignore)
	cluster.JoinWorker("kubeadm", worker, ignore)
	awaitEtcdVoters(t, first, "node1", "node2")
	first.AwaitReady("node1", "node2", "node3")
	for _, host := range []*labtest.Host{first, second, worker} {
		wantPresence(t, host, false, callerCerts+"ca.key", unfinishedMarker)
	}
	wantUntouched(t, first, func() { wantSuccess(t, first.Run(first.InitCommand("kubeadm", endpoint)...), "nothing was changed") })
}

// An etcd that found the old log beside an empty data directory would not start.
func TestResetWithEtcdLogOnAnotherDisk(t *testing.T) {
	host := labtest.New(t).Node(1)
	host.WriteFile("/root/cluster.yaml", kubeadmDocument("ClusterConfiguration", "etcd: {local: {extraArgs: [{name: wal-dir, value: /fast/wal}]}}"))
	host.WriteFile("/root/patches/etcd.yaml", `spec:
  containers: [{name: etcd, volumeMounts: [{name: fast, mountPath: /fast}]}]
  volumes: [{name: fast, hostPath: {path: /mnt/fast}}]`)
	const beside, segment = "/mnt/fast/other", "/mnt/fast/wal/0000000000000000-0000000000000000.wal"
	host.WriteFile(beside, "not etcd's")
	for range 2 {
		host.Init("slipway", "--config", "/root/cluster.yaml", "--patches", "/root/patches")
		wantPresence(t, host, true, segment)
		host.Must("slipway", "reset", "--force")
		wantPresence(t, host, false, segment, "/var/lib/etcd/member")
		wantPresence(t, host, true, beside)
	}
}

func TestResetAfterAProxyInNFTablesMode(t *testing.T) {
	host := labtest.New(t).Node(1)
	host.WriteFile("/root/cluster.yaml", kubeadmDocument("ClusterConfiguration", "")+reconfiguredProxy+"mode: nftables\n")
	host.Init("slipway", "--config", "/root/cluster.yaml")
	host.Must("nft", "add", "table", "ip", "firewall")
	labtest.Eventually(t, time.Minute, "kube-proxy's table", func() error { return host.Run("nft", "list", "table", "ip", "kube-proxy").Err() })
	host.Must("slipway", "reset", "--force", "--cleanup-network")
	if tables := host.Must("nft", "list", "tables").Stdout; strings.Contains(tables, "kube-proxy") || !strings.Contains(tables, "firewall") {
		t.Errorf("want the firewall's table and none of kube-proxy's:\n%s", tables)
	}
}

func TestDiscovery(t *testing.T) {
	l := labtest.New(t)
	controlPlane, worker := l.Node(1, lab.WithVersion("1.32.3")), l.Node(2, lab.WithVersion("1.32.3"))
	controlPlane.Init("slipway", "--token", callerToken)
	info := controlPlane.Must("kubectl", "-n", "kube-public", "get", "configmap", "cluster-info", "-o", "jsonpath={.data.kubeconfig}").Stdout
	worker.WriteFile("/srv/www/info.conf", info)
	worker.WriteFile("/srv/admin.conf", controlPlane.ReadFile(lab.AdminKubeconfig))
	signWithOpenSSL(worker, "/srv/web", "", "/CN=web", "IP:127.0.0.1")
	worker.Shell(`sed "s|certificate-authority-data: .*|certificate-authority-data: $(base64 -w0 /srv/web.crt)|" /srv/www/info.conf > /srv/other.conf
		systemd-run --working-directory /srv/www openssl s_server -quiet -WWW -accept 127.0.0.1:8443 -cert /srv/web.crt -key /srv/web.key`)
	const url = "https://127.0.0.1:8443/info.conf"
	labtest.Eventually(t, time.Minute, "the web server", func() error { return worker.Run("curl", "-fsS", "--cacert", "/srv/web.crt", url).Err() })

	// A join that is refused for its signature needs the signature to be there.
	awaitKubectl(t, controlPlane, "-n", "kube-public", "wait", "configmap/cluster-info", "--for=jsonpath={.data.jws-kubeconfig-caller}")
	hash := "--discovery-token-ca-cert-hash=" + caHashOf(controlPlane, callerCerts+"ca.crt")
	for flags, cause := range map[string]string{
		"10.77.0.1:6443 --token " + callerToken: "hash",
		"10.77.0.1:6443 --token " + callerToken + " --discovery-token-ca-cert-hash=" + caHashOf(worker, "/srv/web.crt"): "none of the hashes",
		"10.77.0.1:6443 --token caller.ffffffffffffffff " + hash:                                                        "signature",
		"10.77.0.1:6443 --token caller.ffffffffffffffff --discovery-token-unsafe-skip-ca-verification":                  "signature",
		"--discovery-file /srv/other.conf --token " + callerToken:                                                       "not this cluster's",
		"--discovery-file /srv/www/info.conf":                                                                           "no credentials",
		"--discovery-file " + url + " --token " + callerToken:                                                           "trust store",
	} {
		wantUntouched(t, worker, func() { wantRefusal(t, worker.Run(strings.Fields("slipway join "+flags)...), cause) })
	}

	// File discovery has to work on a cluster that tells strangers nothing.
	controlPlane.Must("kubectl", "-n", "kube-public", "delete", "rolebinding", "kubeadm:bootstrap-signer-clusterinfo")
	for name, flags := range map[string]string{
		"by-file":        "--discovery-file /srv/www/info.conf --tls-bootstrap-token " + callerToken,
		"by-url":         "--discovery-file " + url + " --token " + callerToken,
		"by-credentials": "--discovery-file /srv/admin.conf",
	} {
		join := strings.Fields(fmt.Sprintf("env SSL_CERT_FILE=/srv/web.crt slipway join --node-name %s %s", name, flags))
		wantSuccess(t, worker.Run(join...))
		wantSuccess(t, controlPlane.Run("kubectl", "get", "node", name))
		wantSuccess(t, worker.Run(join...), "nothing was changed")
		worker.Must("slipway", "reset", "--force")
	}
}

// The host's files are seen from a root that holds only the program, as from a container.
func TestRootfs(t *testing.T) {
	host := labtest.New(t).Node(1, lab.WithVersion("1.31.4"))
	host.Shell(`mkdir -p /mnt/box/host; cp "$(command -v slipway)" /mnt/box
		echo '{"apiVersion": "kubeadm.k8s.io/v1beta4", "kind": "ClusterConfiguration"}' > /root/cluster.yaml`)
	boxed := func(command string) labtest.Result {
		return host.Run("unshare", "--mount", "--propagation", "slave", "sh", "-c", "mount --make-rshared / && mount --rbind / /mnt/box/host && chroot /mnt/box /slipway --rootfs /host "+command)
	}
	wantSuccess(t, boxed("init --config /root/cluster.yaml"))
	wantSuccess(t, host.Run("kubectl", "get", "node", "node1"))
	wantSuccess(t, boxed("reset --force"))
	wantPresence(t, host, false, lab.AdminKubeconfig, "/var/lib/etcd/member", "/mnt/box/etc")
}
