//go:build e2e && full

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// guardedPod is one that may not be evicted.
const guardedPod = `apiVersion: apps/v1
kind: Deployment
metadata: {name: guarded}
spec:
  selector: {matchLabels: {run: guarded}}
  template:
    metadata: {labels: {run: guarded}}
    spec:
      nodeSelector: {kubernetes.io/hostname: %s}
      terminationGracePeriodSeconds: 1
      containers: [{name: idle, image: "lab.test/busybox:1", command: [sleep, "86400"]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: all-of-it}
spec: {minAvailable: 1, selector: {matchLabels: {run: guarded}}}
`

const auditConfig = `
apiServer:
  extraArgs: [{name: audit-policy-file, value: /etc/kubernetes/audit/policy.yaml}, {name: audit-log-path, value: "-"}]
  extraVolumes: [{name: audit, hostPath: /etc/kubernetes/audit, mountPath: /etc/kubernetes/audit, readOnly: true}]`

const silentAudit = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n"

func TestOneFileTakesAClusterThroughItsLife(t *testing.T) {
	l := labtest.New(t)
	older, newer := bareBundles(l)
	var hosts []*labtest.Host
	for number := 1; number <= 5; number++ {
		hosts = append(hosts, blankHost(l, number))
	}
	first, config := hosts[0], "controlPlaneEndpoint: "+l.LoadBalancer(hosts[:3]...)
	o := newOperator(t, l, "podNetwork: flannel\nbundle: "+older,
		entry(1, "control-plane"), entry(2, "control-plane"), entry(3, "control-plane"), entry(4, "worker"), entry(5, "worker"))
	o.documents = kubeadmDocument("ClusterConfiguration", config)
	all := func(version string, numbers ...int) (nodes []string) {
		for _, number := range numbers {
			nodes = append(nodes, fmt.Sprintf("node%d Ready v%s", number, version))
		}
		return nodes
	}
	o.apply()
	wantNodes(t, first, all(bareFrom, 1, 2, 3, 4, 5)...)
	awaitEtcdVoters(t, first, "node1", "node2", "node3")
	writer := first.StartWriter()

	o.WriteFile("/root/policy.yaml", silentAudit)
	o.WriteFile("/root/patches/kube-scheduler.yaml", "metadata: {labels: {patched: \"yes\"}}\n")
	o.fields += "\npatches: patches\nfiles: [{source: policy.yaml, path: /etc/kubernetes/audit/policy.yaml, role: control-plane}]"
	o.documents = kubeadmDocument("ClusterConfiguration", config+auditConfig) + "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 60\n"
	o.apply(`\+.*--audit-policy-file`)
	for i, host := range hosts {
		wantText(t, "the kubelet's config", host.ReadFile("/var/lib/kubelet/config.yaml"), "maxPods: 60")
		if i < 3 {
			wantText(t, "the manifests", host.Shell("cat /etc/kubernetes/manifests/*").Stdout, "audit-policy-file", "patched")
		}
	}

	o.fields = strings.Replace(o.fields, older, newer, 1)
	o.apply(`\[node4\] Drained`)
	wantNodes(t, first, all(bareTo, 1, 2, 3, 4, 5)...)
	wantSuccess(t, first.Run("kubectl", "--namespace=kube-system", "get", "daemonset/kube-proxy", "--output=wide"), "kube-proxy:v"+bareTo)

	o.hosts[0], o.hosts[4] = entry(1, "control-plane", "state: absent"), entry(5, "worker", "state: absent")
	o.apply()
	wantNodes(t, hosts[1], all(bareTo, 2, 3, 4)...)
	awaitEtcdVoters(t, hosts[1], "node2", "node3")
	writer.AwaitWrites(3)
	writer.Verify(hosts[1])
}

func TestApplyReplacesADeadControlPlaneNode(t *testing.T) {
	l := labtest.New(t)
	hosts := []*labtest.Host{l.Node(1), l.Node(2), l.Node(3), l.Node(4)}
	o := newOperator(t, l, "", entry(1, "control-plane"), entry(2, "control-plane"), entry(3, "control-plane"))
	o.documents = kubeadmDocument("ClusterConfiguration", "networking: {podSubnet: "+lab.PodSubnet+"}\ncontrolPlaneEndpoint: "+l.LoadBalancer(hosts...))
	o.apply()
	hosts[0].AwaitReady("node1", "node2", "node3")

	three := o.hosts
	o.hosts = []string{entry(4, "control-plane")}
	wantRefusal(t, o.try("-y"), "a server answers it at the cluster's endpoint")
	o.hosts = []string{entry(4, "control-plane"), three[0]}
	wantRefusal(t, o.try("-y"), "must list most of the control plane.*node2, node3")
	wantPresence(t, hosts[3], false, "/etc/kubernetes/pki")

	hosts[0].PowerOff()
	o.hosts = append(slices.Clone(three), entry(4, "control-plane"))
	wantRefusal(t, o.try("-y"), "10.77.0.1.*does not answer", "state: absent", "nothing was changed")
	hosts[1].Must("kubectl", "wait", "node/node1", "--for=condition=Ready=Unknown", "--timeout=3m")
	o.hosts[0] = entry(1, "control-plane", "state: absent")
	o.apply(`\[node1\] Removed its etcd member`, `\[node4\] Joined`)
	awaitEtcdVoters(t, hosts[1], "node2", "node3", "node4")

	hosts[2].PowerOff()
	hosts[3].PowerOff()
	nodes, result := o.status()
	if own := nodes["node2"]; result.Code != 1 || own.Etcd == nil || own.Etcd.Healthy || own.FirstExpiry == nil || own.ControlPlaneVersion == "" || !own.DriftKnown || own.Drift != nil || len(own.Problems) == 0 {
		t.Errorf("with no quorum: %s", result)
	}
	wantOutput(t, result, `"etcdHasQuorum": ?false`)
}

func TestApplyAdoptsAndUpgradesAKubeadmCluster(t *testing.T) {
	l := labtest.New(t)
	versions := lab.WithVersion(bareFrom, bareTo)
	first, worker, other := l.Node(1, versions), l.Node(2, versions), l.Node(3, versions)
	first.Init("kubeadm").JoinWorker("kubeadm", worker)
	other.Init("slipway")
	first.AwaitReady("node1", "node2")
	o := newOperator(t, l, "drain: {timeout: 15s}", entry(1, "control-plane"), entry(2, "worker"), entry(3, "worker"))
	config := "networking: {podSubnet: " + lab.PodSubnet + "}\nkubernetesVersion: v"
	o.documents = kubeadmDocument("ClusterConfiguration", config+bareFrom)

	wantRefusal(t, o.try("-y"), "node3.*belongs to another cluster than node1")
	o.hosts[2] = entry(3, "worker", "state: absent")
	wantUntouched(t, other, func() { wantRefusal(t, o.try("-y"), "node3.*belongs to another cluster") })
	other.Destroy()
	o.hosts = o.hosts[:2]
	worker.Must("rm", "/usr/local/bin/slipway")
	wantUntouched(t, first, func() { wantUntouched(t, worker, func() { o.apply(`\[node2\] Installed slipway`) }) })

	first.MustInput(fmt.Sprintf(guardedPod, "node2"), "kubectl", "apply", "--filename=-")
	first.Must("kubectl", "rollout", "status", "--timeout=2m", "deployment/guarded")
	o.documents = kubeadmDocument("ClusterConfiguration", config+bareTo)
	o.apply("the kubelet of node1, node2 is not v" + bareTo)

	for _, host := range []*labtest.Host{first, worker} {
		host.Must("ln", "-sf", "/opt/kubernetes/"+bareTo+"/kubelet", "/opt/kubernetes/"+bareTo+"/kubeadm", "/usr/local/bin")
	}
	startServer(first, "alone", "node2")
	wantRefusal(t, o.try("--dry-run"), "no controller makes again: default/alone")
	first.Must("kubectl", "delete", "pod", "alone", "--now")
	wantRefusal(t, o.try("-y"), "node2.*pod default/guarded-.*budget all-of-it", "node1: as the file says")
	wantNodes(t, first, "node1 Ready v"+bareTo, "node2 Ready v"+bareFrom)

	first.Must("kubectl", "delete", "poddisruptionbudget", "all-of-it")
	first.Must("kubectl", "cordon", "node2")
	o.apply(`\[node2\] Restarted the kubelet`)
	wantNodes(t, first, "node1 Ready v"+bareTo, "node2 Ready,SchedulingDisabled v"+bareTo)
	first.Must("kubeadm", "upgrade", "plan", "v"+bareTo)
}

func TestApplyTakesBadFilesBackAndRunsAlone(t *testing.T) {
	l := labtest.New(t)
	node := l.Node(1)
	o := newOperator(t, l, "files: [{source: policy.yaml, path: /etc/kubernetes/audit/policy.yaml}]", entry(1, "control-plane"))
	o.documents = kubeadmDocument("ClusterConfiguration", "networking: {podSubnet: "+lab.PodSubnet+"}"+auditConfig)
	o.WriteFile("/root/policy.yaml", silentAudit)
	o.apply()

	o.WriteFile("/root/policy.yaml", "rules: nonsense\n")
	o.Must("mkfifo", "/root/answer")
	asking := o.Start(append([]string{"sh", "-c", `exec "$@" <>/root/answer`, "sh"}, o.command("apply")...)...)
	awaitPrinted(t, asking, "Make these changes?")
	wantRefusal(t, o.try("-y"), "another `slipway apply` is at work here: that of process .* on node9")
	// A run that is cut off sends no sign of life, and no end of its connection either.
	o.CutLink()
	labtest.Eventually(t, time.Minute, "the host to give the lock up", func() error { return node.Run("flock", "--nonblock", "/run/slipway-apply.lock", "true").Err() })
	o.RestoreLink()
	o.Shell("echo y >/root/answer")
	wantRefusal(t, asking.Wait(), "the connection was lost")
	wantSame(t, "the policy", silentAudit, node.ReadFile("/etc/kubernetes/audit/policy.yaml"))

	wantRefusal(t, o.try("-y"), "node1.*kube-apiserver", "the copied files are back as they were")
	wantSame(t, "the policy", silentAudit, node.ReadFile("/etc/kubernetes/audit/policy.yaml"))
	awaitDoctor(t, node)

	o.fields = "files: [{source: policy.yaml, path: /etc/kubernetes/pki/ca.key}]"
	wantUntouched(t, node, func() { wantRefusal(t, o.try("-y"), "ca.key is one of the node's own files") })
}

// TestApplySurvivesEveryKill takes a cluster through each change twice over: killed at every point, and with every connection dropped inside each step.
func TestApplySurvivesEveryKill(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*operator) int{"kills": killAtEveryPoint, "dropped connections": dropInEveryStep} {
		t.Run(name, func(t *testing.T) {
			l := labtest.New(t)
			older, newer := bareBundles(l)
			first, second, worker := blankHost(l, 1), blankHost(l, 2), blankHost(l, 3)
			config := "controlPlaneEndpoint: " + l.LoadBalancer(first, second)
			o := newOperator(t, l, "podNetwork: flannel\nbundle: "+older, entry(1, "control-plane"), entry(2, "control-plane"), entry(3, "worker", "labels: {zone: a}"))
			o.documents = kubeadmDocument("ClusterConfiguration", config)
			installKillable(t, o.Host)
			survive := func(what string) {
				t.Helper()
				count := disturb(o)
				if t.Logf("%s: survived %d", what, count); count == 0 {
					t.Errorf("%s was never disturbed", what)
				}
				o.wantSettled()
			}
			survive("creating")
			first.AwaitReady("node1", "node2", "node3")
			writer, authority := first.StartWriter(), first.ReadFile("/etc/kubernetes/pki/ca.crt")

			o.hosts[1] = entry(2, "control-plane", "state: absent")
			survive("removing a control-plane node")
			awaitEtcdVoters(t, first, "node1")
			o.documents = kubeadmDocument("ClusterConfiguration", config+"\nscheduler: {extraArgs: [{name: v, value: \"1\"}]}")
			survive("reconfiguring")
			o.fields = strings.Replace(o.fields, older, newer, 1)
			survive("upgrading")
			wantNodes(t, first, "node1 Ready v"+bareTo, "node3 Ready v"+bareTo)
			wantSame(t, "the worker's CA", authority, worker.ReadFile("/etc/kubernetes/pki/ca.crt"))
			o.hosts[2] = entry(3, "worker", "state: absent")
			survive("removing a worker")
			wantNodes(t, first, "node1 Ready v"+bareTo)
			writer.Verify(first)
		})
	}
}

// killAtEveryPoint also kills while other hosts are inside a step, since steps overlap.
func killAtEveryPoint(o *operator) (kills int) {
	o.t.Helper()
	for o.WriteFile(killLog, ""); ; kills++ {
		result, points := runUntilKill(o.Host, 1, o.command("apply", "-y"))
		if result.Code == 0 {
			return kills
		} else if result.Code != killedCode || kills > 100 {
			o.t.Fatalf("killed\n  %s\nthen: %s", strings.Join(points, "\n  "), result)
		}
	}
}

// dropInEveryStep kills the run's own ssh processes once in each step that it announces.
func dropInEveryStep(o *operator) (drops int) {
	o.t.Helper()
	for seen := map[string]bool{}; drops < 100; drops++ {
		process := o.Start(append([]string{"sh", "-c", `echo $$ >/root/pid; exec "$@"`, "sh"}, o.command("apply", "-y", "-v=1")...)...)
		if !awaitNewStep(process, seen) {
			if result := process.Wait(); result.Code != 0 {
				o.t.Fatalf("after %d dropped connections: %s", drops, result)
			}
			return drops
		}
		o.Run("pkill", "-KILL", "--parent", strings.TrimSpace(o.ReadFile("/root/pid")))
		// A step may have ended first, and with it the run.
		if result := process.Wait(); result.Code != 0 {
			wantRefusal(o.t, result, "the connection was lost")
		}
	}
	o.t.Fatal("it makes no progress")
	return drops
}

func awaitNewStep(process *labtest.Process, seen map[string]bool) bool {
	for {
		for line := range strings.Lines(process.Stderr()) {
			if strings.Contains(line, "] Beginning to ") && !seen[line] {
				seen[line] = true
				return true
			}
		}
		select {
		case <-process.Done():
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
}
