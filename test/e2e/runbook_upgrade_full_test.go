//go:build e2e && full

package e2e

import (
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// wantDoctorSays requires every pattern in what doctor prints.
func wantDoctorSays(t *testing.T, host *labtest.Host, patterns ...string) {
	t.Helper()
	wantOutput(t, host.Run("slipway", "doctor"), patterns...)
}

func TestTheManualUpgradesAClusterAndTakesItBack(t *testing.T) {
	l := labtest.New(t)
	old := lab.WithVersion("1.33.4", "1.34.3")
	first, second, third, worker := l.Node(1, old), l.Node(2, old), l.Node(3, old), l.Node(4, old)
	cluster := l.InitHA("slipway", []*labtest.Host{first, second, third})
	cluster.JoinWorker("slipway", worker)
	cluster.JoinControlPlane("slipway", second)
	cluster.JoinControlPlane("slipway", third)
	first.AwaitReady("node1", "node2", "node3", "node4")
	writer := first.StartWriter()
	wantPlan := func(pattern string) {
		t.Helper()
		plan := first.Run("slipway", "upgrade", "plan", "1.34.3")
		if wantSuccess(t, plan, pattern); strings.Contains(plan.Stdout, "upgrade apply") {
			t.Errorf("the plan begins again: %s", plan)
		}
	}
	swapKubelets := func(book *runbook, version string) {
		commands := book.next("each node")
		for _, host := range []*labtest.Host{worker, first, second, third} {
			host.SetVersion(version)
			runAgreeing(t, host, commands)
			awaitKubectl(t, first, "wait", "node/"+host.Name(), "--for=jsonpath={.status.nodeInfo.kubeletVersion}=v"+version)
			awaitDoctor(t, host)
		}
	}

	book := openRunbook(t, "upgrade.md", "The steps", "v1.37.2", "v1.34.3")
	book.on("one control-plane node", first)
	wantPlan("control plane is older on node2, node3.\nNext, run `slipway upgrade node`")
	wantDoctorSays(t, first, "other-nodes .*older on node2, node3\n.*slipway upgrade node")
	wantDoctorSays(t, second, "config .*older on node2\n.*slipway upgrade node")
	book.on("each other control-plane node", second, third, worker)
	wantPlan("the kubelet is older on node1, node2, node3, node4")
	swapKubelets(book, "1.34.3")
	wantPlan(`The cluster is at v1\.34\.3 already`)

	book = openRunbook(t, "upgrade.md", "Rolling back")
	swapKubelets(book, "1.33.4")
	commands := book.next("each worker")
	runAgreeing(t, worker, commands)
	wantSuccess(t, runAgreeing(t, first, commands), "Still on a newer version: node2, node3. Next, run `slipway upgrade rollback`")
	wantDoctorSays(t, first, "other-nodes .*newer on node2, node3\n.*slipway upgrade rollback")
	runAgreeing(t, second, commands)
	runAgreeing(t, third, commands)
	wantUpgraded(t, first, "v1.33.4")
	writer.Verify(first)
}

func TestARollbackRestoresTheSnapshot(t *testing.T) {
	l := labtest.New(t)
	old := lab.WithVersion("1.33.4", "1.34.3")
	first, second, worker := l.Node(1, old), l.Node(2, old), l.Node(3, old)
	cluster := l.InitHA("slipway", []*labtest.Host{first, second})
	cluster.JoinWorker("slipway", worker)
	cluster.JoinControlPlane("slipway", second)
	first.AwaitReady("node1", "node2", "node3")
	first.Must("kubectl", "create", "configmap", "before")
	first.Must("slipway", "upgrade", "apply", "1.34.3", "-y")
	second.Must("slipway", "upgrade", "node")
	worker.Must("slipway", "upgrade", "node")
	first.MustInput(`{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {}}`, "kubectl", "create", "-f", "-")
	first.Shell("kubectl create configmap after; kubectl delete configmap before")

	restore := []string{"slipway", "upgrade", "rollback", "--restore-snapshot"}
	wantRefusal(t, second.Run(restore...), "where `upgrade apply` ran")
	wantUntouchedOf(t, first, "etcd|kube-apiserver", func() {
		wantRefusal(t, first.Run("slipway", "upgrade", "rollback", "-y"), "deviceclasses", "--restore-snapshot")
		wantRefusal(t, first.Run(append(restore, "-y")...), "will be lost", "configmaps: .*default/after", "deviceclasses: gpu", "still answer: node2")
	})

	book := openRunbook(t, "upgrade.md", "From the snapshot")
	book.on("each worker", worker)
	book.on("each other control-plane node", second)
	wantRefusal(t, first.RunInput("n\n", restore...), `(?s)will be lost.*\[y/N\].*nothing was changed`)
	backupKillAt(t, first, "[files] Wrote", append(restore, "-y")...)
	wantRefusal(t, first.Run("slipway", "upgrade", "rollback", "-y"), "run it again with that flag")
	wantRefusal(t, first.Run("slipway", "upgrade", "apply", "1.34.3", "-y"), "--restore-snapshot` has not finished")
	backupKillAt(t, first, "[etcd] Moved", append(restore, "-y")...)
	wantSuccess(t, book.on("the node where", first), `The cluster is back at Kubernetes v1\.33\.4`)

	first.Must("kubectl", "get", "configmap", "before")
	wantRefusal(t, first.Run("kubectl", "get", "configmap", "after"), "NotFound")
	wantSuccess(t, first.Run("slipway", "etcd", "member", "list"), ` 3\.5\.`)
	first.Must("kubectl", "create", "configmap", "since")
	wantSuccess(t, first.Run(append(restore, "-y")...), "rolled back already")
	first.Must("kubectl", "get", "configmap", "since")
	memberJoin(t, first, second)
	first.AwaitReady("node1", "node2", "node3")
	wantUpgraded(t, first, "v1.33.4")
}
