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

func TestNoRollbackTakesAnEncryptionKeyAway(t *testing.T) {
	node := labtest.New(t).Node(1)
	node.Init("slipway")
	// reconfigure notices a bad CoreDNS only where that has run before.
	node.AwaitDNS("10.96.0.10")
	const readingPlain = backupEncryption + "  - identity: {}\n"
	node.WriteFile("/srv/keys/strict", backupEncryption)
	node.WriteFile("/srv/keys/first", readingPlain)
	node.WriteFile("/srv/keys/second", strings.Replace(readingPlain, "keys: [", "keys: [{name: next, secret: ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=}, ", 1))
	reconfigure := func(file, more string) *labtest.Process {
		node.WriteFile("/root/next.yaml", kubeadmDocument("ClusterConfiguration", fmt.Sprintf(`networking: {podSubnet: %s}
apiServer:
  extraArgs: [{name: encryption-provider-config, value: /keys/%s}]
  extraVolumes: [{name: keys, hostPath: /srv/keys, mountPath: /keys}]
%s`, lab.PodSubnet, file, more)))
		return node.Start("slipway", "reconfigure", "--config", "/root/next.yaml", "--yes")
	}
	store := func(name string) {
		labtest.Eventually(t, time.Minute, "the API to store a Secret", func() error {
			return node.Run("kubectl", "create", "secret", "generic", name, "--from-literal=key=value").Err()
		})
		node.Must("grep", "-raq", "k8s:enc:aescbc:v1:"+name+":", "/var/lib/etcd/member")
	}

	wantUntouched(t, node, func() {
		wantRefusal(t, reconfigure("strict", "").Wait(), "could not read the Secrets that are stored unencrypted", "identity: {}")
		wantRefusal(t, reconfigure("absent", "").Wait(), "would need /srv/keys/absent", "nothing was changed")
	})

	// An API server that never started has encrypted nothing.
	node.WriteFile("/srv/keys/broken", strings.Replace(readingPlain, "EncryptionConfiguration", "Misspelt", 1))
	wantRefusal(t, reconfigure("broken", "").Wait(), "back as it was", "/keys/broken")
	wantExit(t, node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 0, "as the config says")

	// The API server serves, and then an add-on fails. Paused, the command leaves time for a Secret.
	process := reconfigure("first", "dns: {imageTag: v1.12.99}")
	awaitPrinted(t, process, "kube-apiserver is healthy")
	node.Must("pkill", "-STOP", "-x", "slipway")
	store("lab")
	node.Must("pkill", "-CONT", "-x", "slipway")
	wantRefusal(t, process.Wait(), "keeping the API server's --encryption-provider-config", "back, except for its encryption config")
	node.Must("kubectl", "get", "secret", "lab")

	// A change of key is killed, and the next run finds that the scheduler does not start.
	process = reconfigure("second", "scheduler: {"+bogusFlag+"}")
	awaitPrinted(t, process, "Started the kubelet")
	if result := process.Kill(); result.Code != killedCode {
		t.Fatalf("it had ended before the kill: %s", result)
	}
	store("next")
	// The scheduler crashes, and the controller manager exits if the API server's restart has cost it its lease.
	wantUntouchedOf(t, node, "etcd|kube-apiserver", func() {
		wantRefusal(t, node.RunInput("n\n", "slipway", "reconfigure"), "Repair the node, and continue")
	})
	wantRefusal(t, node.RunInput("y\n", "slipway", "reconfigure"), "keeping the API server's --encryption-provider-config", "would lose --encryption-provider-config")
	node.Must("kubectl", "get", "secret", "lab", "next")

	wantSuccess(t, reconfigure("second", "").Wait(), "Updated ConfigMap kube-system/kubeadm-config")
	awaitDoctor(t, node)
}
