//go:build e2e && full

package e2e

import (
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestMixedClusterMadeBySlipwayOnIPv6Only(t *testing.T) {
	mixedCluster{
		maker: "slipway", guest: "kubeadm", deaths: 3,
		hosts:     []lab.Option{lab.IPv6Only()},
		initFlags: []string{"--service-cidr", "fd00:10:96::/112"},
		whole: func(worker *labtest.Host) {
			if answer := worker.AwaitDNS("fd00:10:96::a"); answer.String() != "fd00:10:96::1" {
				t.Errorf("the API's Service resolves to %s", answer)
			}
		},
	}.run(t)
}

func TestControlPlanesFailJoinAtOnceAndLeave(t *testing.T) {
	l := labtest.New(t)
	node := func(number int) *labtest.Host { return l.Node(number, lab.WithVersion("1.33.4")) }
	first, second, third := node(1), node(2), node(3)
	cluster := l.InitHA("slipway", []*labtest.Host{first, second, third})
	writer := first.StartWriter()

	wantUntouched(t, second, func() {
		wantRefusal(t, second.Run(cluster.WorkerCommand("slipway", "--control-plane")...), "must be the same on every control-plane node")
		wantSuccess(t, second.Run(cluster.ControlPlaneCommand("slipway", "--dry-run")...), "Would add etcd member node2")
	})
	wantRefusal(t, second.Run(cluster.ControlPlaneCommand("slipway", "--certificate-key", "00"+labtest.CertificateKey[2:])...), "key")

	second.WriteFile("/root/patches/etcd+json.json", `[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--bogus"}]`)
	failed := second.Run(cluster.ControlPlaneCommand("slipway", "--patches", "/root/patches")...)
	wantRefusal(t, failed, "-bogus")
	wantText(t, "the failed join's output", failed.Stdout, "Added etcd member node2 as a learner", "Removed etcd member")
	awaitEtcdVoters(t, first, "node1")

	// One join goes on with the failed attempt while the other begins.
	again := second.Start(cluster.ControlPlaneCommand("slipway")...)
	fresh := third.Start(cluster.ControlPlaneCommand("slipway")...)
	wantSuccess(t, again.Wait())
	wantSuccess(t, fresh.Wait())
	awaitEtcdVoters(t, first, "node1", "node2", "node3")
	wantUntouched(t, third, func() { wantSuccess(t, third.Run(cluster.ControlPlaneCommand("slipway")...), "nothing was changed") })

	// The node that made the cluster leaves too, and at the same time as another.
	leaving := first.Start("slipway", "reset", "--force")
	wantSuccess(t, second.Run("slipway", "reset", "--force"), "Removed etcd member node2")
	wantSuccess(t, leaving.Wait(), "Removed etcd member node1")
	awaitEtcdVoters(t, third, "node3")

	// A member that was promoted stays when the rest of its join fails.
	third.Must("kubectl", "--server", "https://"+third.APIEndpoint(), "delete", "node", "node2")
	second.WriteFile("/root/late/kube-scheduler+json.json", `[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--bogus"}]`)
	wantRefusal(t, second.Run(cluster.ControlPlaneCommand("slipway", "--patches", "/root/late")...), "kube-scheduler", "--bogus")
	awaitEtcdVoters(t, third, "node2", "node3")
	cluster.JoinControlPlane("slipway", second)
	writer.AwaitWrites(1)
	writer.Verify(second)
}
