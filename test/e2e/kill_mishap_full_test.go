//go:build e2e && full

package e2e

import (
	"strings"
	"testing"
	"time"

	"slipway/test/labtest"
)

func TestInitOutlivesAPowerCutAndAFullDisk(t *testing.T) {
	powerCut := func(s *killStory, step killStep) labtest.Result {
		// The components listen, but init cannot reach the API and so cannot finish.
		step.host.Must("iptables", "-A", "INPUT", "-p", "tcp", "--dport", "6443", "-j", "DROP")
		first := step.host.Start(step.args...)
		labtest.Eventually(t, 2*time.Minute, "etcd to take a key", func() error {
			return askLocalEtcd(step.host, "kv/put", `{"key": "a2VwdA==", "value": "eWVz"}`).Err()
		})
		s.audit(step, false)
		step.host.PowerOff()
		if result := first.Wait(); result.Code != killedCode {
			t.Errorf("init was not running when the power went: %s", result)
		}
		step.host.PowerOn()
		result := step.host.Must(step.args...)
		wantSuccess(t, askLocalEtcd(step.host, "kv/range", `{"key": "a2VwdA=="}`), `"value":"eWVz"`)
		return result
	}
	fullDisk := func(s *killStory, step killStep) labtest.Result {
		step.host.Shell("mkdir -p /etc/kubernetes; mount -t tmpfs -o size=4k,mode=755 tmpfs /etc/kubernetes")
		// The disk fills among the first keys, among the last, and among the kubeconfigs or manifests.
		for _, size := range []string{"16k", "72k", "128k"} {
			step.host.Must("mount", "-o", "remount,size="+size, "/etc/kubernetes")
			wantRefusal(t, step.host.Run(step.args...), "cannot write /etc/kubernetes/.*no space left on device")
			if torn := step.host.Must("find", "/etc/kubernetes", "-type", "f", "(", "-empty", "-o", "-name", ".*", ")").Stdout; torn != "" {
				t.Errorf("a disk of %s was left with %s", size, torn)
			}
			s.audit(step, true)
		}
		step.host.Must("mount", "-o", "remount,size=16m", "/etc/kubernetes")
		return step.host.Must(step.args...)
	}
	tellKillStory(t, func(s *killStory) { s.init(killTo) }, powerCut, fullDisk)
}

func TestUpgradeOnAFullDiskChangesNothing(t *testing.T) {
	host := killableNode(t, labtest.New(t), 1, killFrom)
	host.Init("slipway")
	host.AwaitReady(host.Name())
	host.Shell("mkdir /srv/small; ln -s /srv/small /etc/kubernetes/tmp")
	before := mustReadNodeState(t, host, host)
	// The first disk is seen to be too small. The second has the bytes, and runs out of inodes halfway.
	for options, complaint := range map[string]string{"size=1m": "MiB free", "size=256m,nr_inodes=16": "no space left on device"} {
		host.Must("mount", "-t", "tmpfs", "-o", options, "tmpfs", "/srv/small")
		wantUntouched(t, host, func() { wantRefusal(t, host.Run(killUpgrade...), complaint) })
		wantNodeState(t, options, mustReadNodeState(t, host, host), before)
		if left := host.Must("ls", "-A", "/srv/small").Stdout; left != "" {
			t.Errorf("%s: the failed save has left %s", options, left)
		}
		host.Must("umount", "/srv/small")
	}
	wantSuccess(t, host.Run(killUpgrade...))
	wantSuccess(t, host.Run("kubectl", "get", "--raw", "/version"), killTo)
}

func TestNetworkCutDuringAControlPlaneJoin(t *testing.T) {
	tellKillStory(t, func(s *killStory) {
		s.given(killTo)
		s.joinControlPlane()
	}, func(s *killStory, step killStep) labtest.Result {
		// The learner cannot catch up, so the cut is sure to come before its promotion.
		hold := "OUTPUT -p tcp --dport 2380 -j DROP"
		step.host.Must(strings.Fields("iptables -A " + hold)...)
		join := step.host.Start(step.args...)
		awaitPrinted(t, join, "as a learner")
		step.host.CutLink()
		step.host.Must(strings.Fields("iptables -D " + hold)...)

		writer := s.first.StartWriter()
		writer.AwaitWrites(25)
		wantRefusal(t, join.Interrupt(), "interrupted")
		writer.AwaitWrites(5)
		if writes := writer.Verify(s.first); writes.Failed > 0 {
			t.Errorf("during the cut: %s", writes)
		}
		s.audit(step, true)
		step.host.RestoreLink()
		return step.host.Must(step.args...)
	})
}
