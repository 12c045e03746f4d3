//go:build e2e && full

package e2e

import (
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// Both halves follow docs/etcd.md command by command.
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
	memberExpect(t, first, "node1=true node2=true node3=false")

	t.Log(first.MustInput("y\n", "slipway", "etcd", "member", "remove", "node3"))
	if again := first.Must("slipway", "etcd", "member", "remove", "node3", "-y"); !strings.Contains(again.Stdout, "nothing was changed") {
		t.Errorf("a second removal: %s", again)
	}
	first.Must("kubectl", "delete", "node", "node3")
	memberJoin(first, third)
	memberExpect(t, third, "node1=true node2=true node3=true")
	writer.AwaitWrites(3)

	// The survivor is one that joined. Every write that it has served must outlive the others.
	writer.Verify(second)
	second.Must("kubectl", "--server", "https://"+second.APIEndpoint(), "create", "configmap", "last-write")
	first.PowerOff()
	third.Destroy()
	memberExpect(t, second, "node1=false node2=false node3=false")
	wantRefusal(t, second.Run("slipway", "etcd", "member", "remove", "node3", "-y"), "lost its quorum", "revive", "slipway etcd recover", "last resort")
	t.Log(second.MustInput("y\n", "slipway", "etcd", "recover"))
	memberExpect(t, second, "node2=true")
	second.Must("kubectl", "get", "configmap", "last-write")
	writer.Verify(second)
	second.Shell("test -s /var/lib/etcd/member.before-*/snap/db")
	second.Must("slipway", "etcd", "recover", "-y")

	second.Must("kubectl", "delete", "node", "node3")
	first.PowerOn()
	t.Log(first.Must("slipway", "reset", "--force"))
	memberJoin(second, first)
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

	// The rollback in docs/etcd.md.
	first.Shell(`mkdir /root/stopped
		mv /etc/kubernetes/manifests/*.yaml /root/stopped/
		flock /var/lib/etcd/member/snap/db true
		mv /var/lib/etcd/member /var/lib/etcd/member.recovered
		mv /var/lib/etcd/member.before-* /var/lib/etcd/member
		mv /root/stopped/*.yaml /etc/kubernetes/manifests/`)
	second.PowerOn()
	memberExpect(t, first, "node1=true node2=true")
}

func memberJoin(existing, joining *labtest.Host) {
	key := strings.TrimSpace(existing.Must("slipway", "certs", "certificate-key").Stdout)
	existing.Must("slipway", "init", "phase", "upload-certs", "--upload-certs", "--certificate-key", key)
	printed := existing.Must("slipway", "token", "create", "--print-join-command")
	joining.Must(joining.JoinCommand("slipway", printed, "--control-plane", "--certificate-key", key)...)
}
