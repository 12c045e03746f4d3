//go:build e2e && full

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func installKubelet(host *labtest.Host, version string) {
	host.SetVersion(version)
	host.Must("systemctl", "restart", "kubelet")
}

// replaceKubelet is installKubelet that waits for the new one to settle.
func replaceKubelet(t *testing.T, controlPlane, host *labtest.Host, version string) {
	t.Helper()
	installKubelet(host, version)
	awaitKubectl(t, controlPlane, "wait", "node/"+host.Name(), "--for=jsonpath={.status.nodeInfo.kubeletVersion}=v"+version)
	if host == controlPlane {
		awaitPodsReplaced(t, host)
	}
}

// awaitControllers waits until the controller manager that runs now leads, and so makes the objects of its version.
func awaitControllers(t *testing.T, host *labtest.Host) {
	t.Helper()
	namespace := strings.TrimSpace(host.MustInput(`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "probe-"}}`,
		"kubectl", "create", "--filename=-", "--output=jsonpath={.metadata.name}").Stdout)
	awaitKubectl(t, host, "--namespace", namespace, "get", "serviceaccount/default")
}

// awaitPodsReplaced waits until a kubelet runs just the pods that it wants. One of another minor
// may give the static pods new UIDs, and replaces them some seconds after its start.
func awaitPodsReplaced(t *testing.T, host *labtest.Host) {
	t.Helper()
	labtest.Eventually(t, 3*time.Minute, "the kubelet to replace its pods", func() error {
		return host.Run("bash", "-euo", "pipefail", "-c", `
			uids() { kubectl --request-timeout 5s get --raw /api/v1/nodes/`+host.Name()+`/proxy/$1 | jq -er '.items[].metadata.uid' | sort; }
			wanted=$(uids pods); running=$(uids runningpods/)
			diff <(echo "$wanted") <(echo "$running")`).Err()
	})
}

// everyMinorConfig has a gate that 1.33 drops, and a flag of etcd 3.5 that 3.6 only takes without its successor, and 3.7 not at all.
var everyMinorConfig = kubeadmDocument("ClusterConfiguration", `networking: {podSubnet: `+lab.PodSubnet+`}
featureGates: {EtcdLearnerMode: true}
etcd: {local: {extraArgs: [{name: experimental-watch-progress-notify-interval, value: 7s}]}}`) + allowCgroupV1

func TestUpgradeThroughEveryMinor(t *testing.T) {
	versions := lab.Versions()
	host := labtest.New(t).StockNode(1, lab.WithVersion(versions[0], versions...))
	host.WriteFile("/root/cluster.yaml", everyMinorConfig)
	host.Init("slipway", "--config", "/root/cluster.yaml")
	host.Shell(`kubectl create namespace shop
		kubectl -n shop create secret generic key --from-literal=value=kept
		kubectl -n shop create deployment web --image=lab.test/busybox:1 --replicas=0
		kubectl taint node node1 node-role.kubernetes.io/control-plane-
		kubectl -n kube-system get configmap coredns -o yaml | sed 's/^        errors$/&\n        log/' | kubectl replace -f -`)
	host.AwaitReady("node1")
	objects := func() []string {
		return strings.Fields(host.Must("kubectl", "get", "-A", "-o", "jsonpath={.items[*].metadata.uid}",
			"namespaces,nodes,secrets,configmaps,services,serviceaccounts,deployments,daemonsets,clusterrolebindings").Stdout)
	}
	before := objects()

	etcdBefore := host.ReadFile(etcdManifest)
	host.WriteFile("/root/broken/etcd+json.yaml", `[{op: add, path: /spec/containers/0/command/-, value: --bogus=1}]`)
	// Preflight sits out a component that is away for some seconds, so only the patch can stop this upgrade.
	host.Shell(`pkill -STOP -x kube-scheduler; systemd-run --quiet sh -c 'sleep 10; pkill -CONT -x kube-scheduler'`)
	wantRefusal(t, host.Run("slipway", "upgrade", "apply", "1.32.3", "-y", "--patches", "/root/broken"), "back as it was", `\| .*not defined: -bogus`)
	if host.ReadFile(etcdManifest) != etcdBefore {
		t.Error("an etcd that never started was not rolled back")
	}

	writer := host.StartWriter()
	for i, version := range versions[1:] {
		apply := []string{"slipway", "upgrade", "apply", version, "-y"}
		t.Logf("%s took %.1f s", version, host.Must(apply...).Duration.Seconds())
		wantUpgraded(t, host, "v"+version)
		wantText(t, "etcd's manifest", host.ReadFile(etcdManifest), "watch-progress-notify-interval=7s")
		awaitControllers(t, host)
		writer.AwaitWrites(5)
		host.Must("slipway", "upgrade", "rollback", "-y")
		wantUpgraded(t, host, "v"+versions[i])
		writer.AwaitWrites(5)
		host.Must(apply...)
		wantUpgraded(t, host, "v"+version)
		if version == "1.36.3" {
			wantUntouchedOf(t, host, "etcd|kube-apiserver", func() {
				wantRefusal(t, host.Run("slipway", "upgrade", "apply", "1.37.2", "-y"), "etcd 3.7.0 has no --experimental-watch", "use watch-progress")
			})
			host.Shell(`kubectl -n kube-system get configmap kubeadm-config -o yaml | sed 's/experimental-watch/watch/' | kubectl replace -f -`)
		}
		// The next upgrade begins at once, and so meets the new kubelet's replacement of the static pods.
		installKubelet(host, version)
	}
	awaitPodsReplaced(t, host)
	writer.Verify(host)
	wantSuccess(t, host.Run("slipway", "etcd", "member", "list"), ` 3\.7\.`)
	after := objects()
	if lost := slices.DeleteFunc(before, func(uid string) bool { return slices.Contains(after, uid) }); len(lost) > 0 {
		t.Errorf("lost the objects %q", lost)
	}
	wantSuccess(t, host.Run("kubectl", "-n", "kube-system", "get", "configmap", "coredns", "-o", "jsonpath={.data.Corefile}"), `(?m)^ +log$`)
	if taints := host.Must("kubectl", "get", "node", "node1", "-o", "jsonpath={.spec.taints}").Stdout; strings.Contains(taints, "control-plane") {
		t.Errorf("the taint came back: %s", taints)
	}
	host.AwaitDNS("10.96.0.10")
}

func TestUpgradeOfThreeControlPlaneNodes(t *testing.T) {
	l := labtest.New(t)
	old := lab.WithVersion("1.33.4", "1.34.3")
	nodes, worker := []*labtest.Host{l.Node(1, old), l.Node(2, old), l.Node(3, old)}, l.Node(4, old)
	cluster := l.InitHA("slipway", nodes)
	cluster.JoinWorker("slipway", worker)
	cluster.JoinControlPlane("slipway", nodes[1])
	cluster.JoinControlPlane("slipway", nodes[2])
	nodes[0].AwaitReady("node1", "node2", "node3", "node4")
	writer := nodes[0].StartWriter()

	nodes[2].Shell(`kill -STOP "$(grep -lx etcd /proc/[0-9]*/comm | cut -d/ -f3)"`)
	// The load balancer goes on giving every third connection to the API server beside that member.
	for range nodes {
		nodes[0].Must("slipway", "token", "list")
	}
	wantUntouched(t, nodes[0], func() {
		wantRefusal(t, nodes[0].Run("slipway", "upgrade", "apply", "1.34.3", "--force", "--ignore-preflight-errors=all"), "would cost its quorum", "node3")
	})
	nodes[2].Shell(`kill -CONT "$(grep -lx etcd /proc/[0-9]*/comm | cut -d/ -f3)"`)
	writer.AwaitWrites(5)

	wantSuccess(t, nodes[0].Run("slipway", "upgrade", "apply", "1.34.3", "-y"), "kube-proxy stays as it is until .* node2, node3")
	wantSuccess(t, nodes[1].Run("slipway", "upgrade", "node"), "kube-proxy stays as it is until .* node3")
	wantSuccess(t, nodes[2].Run("slipway", "upgrade", "node"), "Updated DaemonSet kube-system/kube-proxy")
	wantSuccess(t, worker.Run("slipway", "upgrade", "node"), "Wrote /var/lib/kubelet/instance-config.yaml")
	installKubelet(worker, "1.34.3")
	nodes[0].Must("kubectl", "wait", "--timeout=90s", "node/node4", "--for=jsonpath={.status.nodeInfo.kubeletVersion}=v1.34.3")
	wantUpgraded(t, nodes[0], "v1.34.3")
	wantRefusal(t, nodes[0].Run("slipway", "upgrade", "rollback", "-y"), `node4 \(v1.34.3\)`)

	// Certificates expire together, so timers renew them together.
	var renewals []*labtest.Process
	for _, node := range nodes {
		renewals = append(renewals, node.Start("slipway", "certs", "renew", "all", "--restart"))
	}
	waited := 0
	for _, renewal := range renewals {
		result := renewal.Wait()
		wantSuccess(t, result, "Stopped etcd")
		waited += strings.Count(result.Stdout, "Waiting while")
	}
	if waited == 0 {
		t.Error("no renewal waited for its turn")
	}
	// The lock is a format of our own, which nodes with different releases of slipway share.
	for _, release := range releases(t) {
		installRelease(t, nodes[0], release)
		holder := nodes[0].Start(released, "certs", "renew", "all", "--restart")
		awaitPrinted(t, holder, "Restarted the kubelet")
		wantSuccess(t, nodes[1].Run("slipway", "certs", "renew", "all", "--restart"), "Waiting while.*node1")
		wantSuccess(t, holder.Wait())
	}
	writer.AwaitWrites(5)
	writer.Verify(nodes[0])
	awaitEtcdVoters(t, nodes[0], "node1", "node2", "node3")
}

// The external etcd is a static pod on the control-plane node, as when kubeadm's phases have made it.
func TestUpgradeBesideAnExternalEtcd(t *testing.T) {
	host := labtest.New(t).Node(1, lab.WithVersion("1.33.4", "1.34.3"))
	host.Init("slipway")
	host.AwaitReady("node1")
	host.WriteFile("/root/cluster.yaml", kubeadmDocument("ClusterConfiguration", `kubernetesVersion: v1.33.4
networking: {podSubnet: `+lab.PodSubnet+`}
etcd:
  external:
    endpoints: ["https://127.0.0.1:2379"]
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key`))
	host.Must("slipway", "init", "phase", "upload-config", "kubeadm", "--config", "/root/cluster.yaml")
	// Its owner has renewed a certificate, which etcd reads without a restart.
	host.Must("touch", "/etc/kubernetes/pki/etcd/server.crt")
	etcdState := func() string { return host.Must("pgrep", "-x", "etcd").Stdout + host.ReadFile(etcdManifest) }
	before := etcdState()

	killed := host.Start("slipway", "upgrade", "apply", "1.34.3", "-y")
	awaitPrinted(t, killed, "Stopped kube-apiserver")
	killed.Kill()
	for _, step := range []struct {
		args    []string
		version string
	}{{[]string{"apply", "1.34.3"}, "v1.34.3"}, {[]string{"rollback"}, "v1.33.4"}} {
		result := host.Must(slices.Concat([]string{"slipway", "upgrade"}, step.args, []string{"-y"})...)
		wantUpgraded(t, host, step.version)
		if etcdState() != before {
			t.Fatalf("etcd was restarted or changed: %s", result)
		}
	}
}

// Etcd is away when the snapshot is due, and then dies in the middle of it. The question marks the end of preflight.
func TestUpgradeSitsOutAnAbsentEtcd(t *testing.T) {
	l := labtest.New(t)
	host := l.Node(1, lab.WithVersion("1.33.4", "1.34.3"))
	host.Init("slipway")
	host.AwaitReady("node1")
	backupFill(t, l, host, 100)
	result := host.Shell(`: >/root/asked
		{
			timeout 120 sh -c 'until grep -q y/N /root/asked; do sleep 0.1; done'
			pkill -STOP -x etcd; systemd-run --quiet sh -c 'sleep 12; pkill -CONT -x etcd'
			echo y
			timeout 120 sh -c 'until [ -s /etc/kubernetes/tmp/.slipway-saving/.etcd.db.new ]; do sleep 0.01; done; pkill -KILL -x etcd'
		} | slipway upgrade apply 1.34.3 2>&1 | tee /root/asked`)
	wantOutput(t, result, "the snapshot broke off.*trying once more", "Saved the previous files and a snapshot of etcd")
	wantUpgraded(t, host, "v1.34.3")
}

func TestDoctorWarnsOfAKubeletAheadOfItsCluster(t *testing.T) {
	host := labtest.New(t).Node(1, lab.WithVersion("1.32.3", "1.33.4"))
	host.Init("slipway")
	installKubelet(host, "1.33.4")
	labtest.Eventually(t, time.Minute, "the warning", func() error {
		return matchText(host.Run("slipway", "doctor").Stdout, `(?i)warning.*kubelet \(v1\.33\.4\) is newer than the API server \(v1\.32\.3\)`)
	})
}

func TestKubeadmUpgradesOurCluster(t *testing.T) {
	host := labtest.New(t).Node(1, lab.WithVersion("1.36.3", "1.37.2"))
	host.Init("slipway")
	host.AwaitReady("node1")
	host.SetVersion("1.37.2", "kubeadm")
	host.Must(append([]string{"kubeadm", "upgrade", "apply", "v1.37.2", "-y"}, host.PreflightFlags("kubeadm")...)...)
	wantUpgraded(t, host, "v1.37.2")
}
