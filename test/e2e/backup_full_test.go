//go:build e2e && full

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/labtest"
)

// The cluster is kubeadm's, and the backup is that of a member that joined another.
func TestBackupOfAJoinedMemberIsRestored(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1), l.Node(2)
	cluster := l.InitHA("kubeadm", []*labtest.Host{first, second})
	cluster.JoinControlPlane("kubeadm", second)
	first.AwaitReady("node1", "node2")
	uids, join := backupUIDs(first), cluster.ControlPlaneCommand("slipway")
	archive := second.Must("slipway", "backup", "create", "-").Stdout
	second.Destroy()

	second = l.Node(2)
	second.WriteFile(backupPath, archive)
	restore := []string{"slipway", "backup", "restore", backupPath, "-y"}
	wantRefusal(t, second.Run(append(restore, "--roll-back", "--ignore-preflight-errors=all")...), `still answer: node1 at https://10\.77\.0\.1:2379`)
	first.Destroy()
	first = l.Node(1)
	wantRefusal(t, first.RunInput(archive, "slipway", "backup", "restore", "-", "-y"), `lacks the address 10\.77\.0\.2`)

	for _, moment := range []string{"[snapshot] Created etcd", "[files] Wrote", "[etcd] Moved", "[start] Restarted"} {
		backupKillAt(t, second, moment, restore...)
	}
	t.Log(second.Must(restore...))
	if now := backupUIDs(second); !maps.Equal(uids, now) {
		t.Errorf("the objects were %v and are %v", uids, now)
	}
	memberExpect(t, second, "node2=true")

	second.Must("kubectl", "create", "configmap", "after-the-restore")
	revision := func() string {
		return second.Must("kubectl", "get", "--raw", "/api/v1/namespaces/default/configmaps?limit=1").Stdout
	}
	before := backupRevision(t, revision())
	rollBack := slices.Concat(restore, []string{"--roll-back"})
	killed := second.Start(rollBack...)
	awaitPrinted(t, killed, "[start] Restarted")
	if result := killed.Kill(); result.Code != killedCode {
		t.Fatalf("it had ended before the kill: %s", result)
	}
	labtest.Eventually(t, time.Minute, "the API to take a write", func() error {
		return second.Run("kubectl", "create", "configmap", "after-the-kill").Err()
	})
	wantSuccess(t, second.Run(rollBack...), "keeping what has been written since")
	second.Must("kubectl", "get", "configmap", "after-the-kill")
	wantRefusal(t, second.Run("kubectl", "get", "configmap", "after-the-restore"), "NotFound")
	if after := backupRevision(t, revision()); before < 1e9 || after <= before {
		t.Errorf("the revision was %d after one restore and %d after the next; each must lift it", before, after)
	}
	labtest.Eventually(t, 2*time.Minute, "the lost API server to leave the Service", func() error {
		listed := second.Run("kubectl", "get", "endpointslice", "kubernetes", "-o", "jsonpath={.endpoints[*].addresses[*]}")
		if listed.Stdout != "10.77.0.2" {
			return fmt.Errorf("%s", listed)
		}
		return nil
	})

	first.Must(join...)
	memberExpect(t, first, "node1=true node2=true")
	first.AwaitReady("node1", "node2")
}

func backupRevision(t *testing.T, list string) (revision int64) {
	t.Helper()
	_, rest, _ := strings.Cut(list, `"resourceVersion":"`)
	if _, err := fmt.Sscanf(rest, "%d", &revision); err != nil {
		t.Fatalf("no revision in %s: %v", list, err)
	}
	return revision
}

// backupKillAt kills a command once it has printed moment. If it ends without, an earlier run had got past that.
func backupKillAt(t *testing.T, h *labtest.Host, moment string, command ...string) {
	t.Helper()
	process := h.Start(command...)
	for !strings.Contains(process.Stdout(), moment) {
		select {
		case <-process.Done():
			if err := process.Wait().Err(); err != nil {
				t.Fatal(err)
			}
			return
		case <-time.After(2 * time.Millisecond):
		}
		if strings.Contains(process.Stdout(), "[wait-control-plane]") {
			break
		}
	}
	t.Logf("killed at %q with exit code %d", moment, process.Kill().Code)
}

// memberExpect waits for the members' names, each with whether it is healthy.
func memberExpect(t *testing.T, h *labtest.Host, want string) {
	t.Helper()
	labtest.Eventually(t, time.Minute, "etcd's members to be "+want, func() error {
		listed := h.Run("slipway", "etcd", "member", "list", "-o", "jsonpath={range .members[*]}{.name}={.healthy} {end}")
		if strings.TrimSpace(listed.Stdout) != want {
			return fmt.Errorf("%s", listed)
		}
		return nil
	})
}
