//go:build e2e && full

package e2e

import (
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestDeadMemberIsReplacedAndLostQuorumRecovered(t *testing.T) {
	l := labtest.New(t)
	first, second, third := l.Node(1), l.Node(2), l.Node(3)
	cluster := l.InitHA("slipway", []*labtest.Host{first, second, third})
	cluster.JoinControlPlane("slipway", second)
	cluster.JoinControlPlane("slipway", third)
	memberExpect(t, first, "node1=true node2=true node3=true")
	writer := first.StartWriter()

	third.Destroy()
	third = l.Node(3)
	memberExpect(t, first, "node1=true node2=true node3=false")
	t.Log(first.Must("slipway", "etcd", "member", "list"))
	wantRefusal(t, third.Run(cluster.ControlPlaneCommand("slipway")...), "slipway etcd member remove node3")
	wantRefusal(t, first.Run("slipway", "etcd", "member", "remove", "node2", "-y"), "would cost etcd its quorum", "node3")
	wantRefusal(t, first.Run("slipway", "etcd", "member", "remove", "node9", "-y"), "choose from node1, node2, node3")
	wantRefusal(t, first.RunInput("n\n", "slipway", "etcd", "member", "remove", "node3"), "not confirmed")
	wantRefusal(t, first.Run("slipway", "etcd", "recover", "-y"), "needs no recovery")
	first.Must("slipway", "etcd", "member", "remove", "node3", "--dry-run")
	wantRefusal(t, first.Run("slipway", "etcd", "defrag", "-y"), "would cost etcd its quorum", "node3")
	memberExpect(t, first, "node1=true node2=true node3=false")

	openRunbook(t, "etcd.md", "Replace a dead member").on("a control-plane node that is left", first)
	wantRefusal(t, first.Run("slipway", "etcd", "member", "remove", "node3", "-y"), "choose from node1, node2")
	memberJoin(t, first, third)
	memberExpect(t, third, "node1=true node2=true node3=true")
	writer.AwaitWrites(3)

	// The survivor is one that joined. Every write that it has served must outlive the others.
	writer.Verify(second)
	second.Must("kubectl", "--server", "https://"+second.APIEndpoint(), "create", "configmap", "last-write")
	first.PowerOff()
	third.Destroy()
	memberExpect(t, second, "node1=false node2=false node3=false")
	wantRefusal(t, second.Run("slipway", "etcd", "member", "remove", "node3", "-y"), "lost its quorum", "revive", "slipway etcd recover", "last resort")
	book := openRunbook(t, "etcd.md", "Lost quorum")
	book.on("each other control-plane machine where etcd still runs")
	book.on("the survivor", second)
	if holder := second.Run("kubectl", "-n", "kube-system", "get", "lease", "kube-controller-manager", "-o", "jsonpath={.spec.holderIdentity}"); strings.HasPrefix(holder.Stdout, "node1") {
		t.Errorf("a join would wait for the lease of a node that is gone: %s", holder)
	}
	memberExpect(t, second, "node2=true")
	second.Must("kubectl", "get", "configmap", "last-write")
	writer.Verify(second)
	second.Shell("test -s /var/lib/etcd/member.before-*/snap/db")
	second.Must("slipway", "etcd", "recover", "-y")

	first.PowerOn()
	book.on("each other control-plane machine that is left", first)
	book.on("the survivor", second)
	memberJoin(t, second, first)
	memberExpect(t, first, "node1=true node2=true")
	first.AwaitReady("node1", "node2")
}

// A member that starts without a quorum answers nobody, so the others are known only from its database.
func TestRecoveryOfASurvivorThatDoesNotAnswer(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1, lab.WithVersion("1.33.4")), l.Node(2, lab.WithVersion("1.33.4"))
	l.InitHA("slipway", []*labtest.Host{first, second}).JoinControlPlane("slipway", second)
	first.Must("kubectl", "--server", "https://"+first.APIEndpoint(), "create", "configmap", "last-write")
	second.PowerOff()
	first.PowerOff()
	first.PowerOn()

	if rehearsed := first.Must("slipway", "etcd", "recover", "--dry-run"); !strings.Contains(rehearsed.Stdout, "Would move /var/lib/etcd/member ") {
		t.Errorf("a dry run: %s", rehearsed)
	}
	for _, moment := range []string{"[stop] Moved", "[etcd] Moved"} {
		backupKillAt(t, first, moment, "slipway", "etcd", "recover", "-y")
	}
	t.Log(first.Must("slipway", "etcd", "recover", "-y"))
	memberExpect(t, first, "node1=true")
	first.Must("kubectl", "--server", "https://"+first.APIEndpoint(), "get", "configmap", "last-write")

	openRunbook(t, "etcd.md", "Undoing a recovery", "-TIME", "-*").on("the survivor", first)
	second.PowerOn()
	memberExpect(t, first, "node1=true node2=true")
}

func TestARecoveryNamesTheWayOutOfALostEndpoint(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1), l.Node(2)
	first.Init("slipway", "--control-plane-endpoint", first.APIEndpoint())
	memberJoin(t, first, second)
	first.Destroy()

	server := "https://" + second.APIEndpoint()
	wantExit(t, second.Run("slipway", "etcd", "recover", "-y"), 1, "`kubectl --server "+server+" delete node NAME`", "`slipway move endpoint "+second.APIEndpoint()+"`")
	second.Must("kubectl", "--server", server, "delete", "node", "node1")
	second.Must("slipway", "move", "endpoint", second.APIEndpoint(), "-y")
	memberExpect(t, second, "node2=true")
	second.AwaitWorking("node2", time.Now())
}

func TestANodeWhoseMemberWasRemovedIsToldToJoinAgain(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1), l.Node(2)
	first.Init("slipway", "--control-plane-endpoint", first.APIEndpoint())
	memberJoin(t, first, second)
	first.Must("slipway", "etcd", "member", "remove", "node2", "-y")
	wantSuccess(t, first.Run("slipway", "etcd", "member", "remove", "node2", "-y"), "nothing was changed")
	second.PowerOff()
	second.PowerOn()
	awaitDoctor(t, second, "etcd.*has been removed.*slipway reset.*join")
	if said := second.Run("slipway", "doctor").Stdout; strings.Contains(said, "member remove") {
		t.Errorf("doctor advises a second removal:\n%s", said)
	}
}
