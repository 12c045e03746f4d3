//go:build e2e && full

package e2e

import (
	"testing"

	"slipway/test/labtest"
)

func TestTheQuorumIsGuardedWhenAMemberIsHardToAsk(t *testing.T) {
	l := labtest.New(t)
	first, second, third := l.Node(1), l.Node(2), l.Node(3)
	cluster := l.InitHA("slipway", []*labtest.Host{first, second, third})
	cluster.JoinControlPlane("slipway", second)
	cluster.JoinControlPlane("slipway", third)
	memberExpect(t, first, "node1=true node2=true node3=true")

	// Etcd knows the first member by another spelling of its address, and cannot spare it while the third is down.
	respelt := first.MustInput(askLocalEtcd(first, "cluster/member/list", "{}").Stdout,
		"jq", `.members[] | select(.name == "node1") | {ID, peerURLs: ["https://[::ffff:10.77.0.1]:2380"]}`)
	wantSuccess(t, askLocalEtcd(first, "cluster/member/update", respelt.Stdout), "::ffff:")
	third.Must("pkill", "-STOP", "-x", "etcd")
	before := first.Must("pgrep", "-x", "etcd").Stdout
	wantRefusal(t, first.Run("slipway", "certs", "renew", "all", "--restart"), "would cost its quorum", "node3")
	if first.Must("pgrep", "-x", "etcd").Stdout != before {
		t.Error("etcd was restarted")
	}
	third.Must("pkill", "-CONT", "-x", "etcd")
	memberExpect(t, first, "node1=true node2=true node3=true")

	// The members still reach each other, so there is a quorum to lose, although this node cannot see it.
	const blockClients = "OUTPUT -p tcp --dport 2379 ! -o lo -j REJECT"
	first.Shell("iptables -I " + blockClients)
	wantRefusal(t, first.Run("slipway", "certs", "renew", "all", "--restart"), "cannot tell whether etcd keeps its quorum")
	if first.Must("pgrep", "-x", "etcd").Stdout != before {
		t.Error("etcd was restarted beside members that were out of reach")
	}
	first.Shell("iptables -D " + blockClients)

	// Each reset has to find its member, or the last one is left without a quorum.
	first.WriteFile("/etc/kubernetes/tmp/saved/admin.conf", "secret")
	wantExit(t, first.Run("slipway", "reset", "--force"), 0, "/etc/kubernetes/tmp stays.*--cleanup-tmp-dir")
	memberExpect(t, third, "node2=true node3=true")
	second.Shell(`cd /etc/kubernetes/pki/etcd
		openssl req -new -key healthcheck-client.key -subj /CN=kube-etcd-healthcheck-client |
			openssl x509 -req -CA ca.crt -CAkey ca.key -days -1 -out healthcheck-client.crt`)
	wantExit(t, second.Run("openssl", "x509", "-checkend", "0", "-in", "/etc/kubernetes/pki/etcd/healthcheck-client.crt"), 1, "will expire")
	second.Must("slipway", "reset", "--force")
	memberExpect(t, third, "node3=true")
}
