//go:build e2e && virtual

package e2e

import (
	"errors"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// virtualNode is one emulated machine with the default kubelet config. Its steps build on each other, since each takes minutes.
type virtualNode struct {
	*labtest.Host
	keys keyLedger
}

func TestVirtualMachine(t *testing.T) {
	host := labtest.New(t).StockNode(1, lab.WithVersion("1.36.3", "1.37.2"), lab.Virtual())
	wantSuccess(t, host.Run("stat", "--file-system", "--format=%T", "/sys/fs/cgroup"), "cgroup2fs")
	keys := keyLedger{}
	for _, step := range []struct {
		name string
		run  func(virtualNode, *testing.T)
	}{
		{"a dry run needs no root", virtualNode.dryRun},
		{"init outlives a power cut", virtualNode.create},
		{"an upgrade outlives a power cut", virtualNode.upgrade},
		{"the node comes back from a reboot", virtualNode.reboot},
		{"a restore after a reset outlives a power cut", virtualNode.restore},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(virtualNode{host.For(t), keys}, t) }) {
			return
		}
	}
}

// cutPower cuts it once the command has printed text, boots the machine, and runs the command again to its end.
func (v virtualNode) cutPower(t *testing.T, text string, args ...string) {
	t.Helper()
	process := v.Start(args...)
	awaitPrinted(t, process, text)
	v.Shell("echo unsynced >/root/unsynced")
	v.PowerOff()
	if result := process.Kill(); result.Code != killedCode {
		t.Fatalf("it had ended when the power went: %s", result)
	} else {
		t.Logf("cut after:\n%s", result.Stdout)
	}
	v.PowerOn()
	if v.Run("grep", "unsynced", "/root/unsynced").Code == 0 {
		t.Fatal("a write that was never synced has survived, so the cut proves nothing")
	}
	v.keys.audit(t, "the power cut", v.Host, false)
	t.Log(v.Must(args...))
	v.keys.audit(t, "the second run", v.Host, true)
}

func (v virtualNode) dryRun(t *testing.T) {
	asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	result := v.Run(append(asNobody, v.InitCommand("slipway", "--dry-run")...)...)
	wantSuccess(t, result, "Would write "+apiServerManifest)
	wantText(t, "the warnings", result.Stderr, `WARNING CRI.*not checked`)
}

// emulatedCluster spares the processor. With the defaults, an emulated API server misses its own deadline for starting, and exits.
const emulatedCluster = `kubernetesVersion: v1.36.3
networking: {podSubnet: ` + lab.PodSubnet + `}
encryptionAlgorithm: ECDSA-P256
apiServer:
  extraArgs: [{name: watch-cache, value: "false"}]
  extraEnvs: [{name: GOGC, value: "400"}]
controllerManager:
  extraArgs: [{name: leader-elect, value: "false"}]
  extraEnvs: [{name: GOGC, value: "400"}, {name: GOMAXPROCS, value: "1"}]
scheduler:
  extraArgs: [{name: leader-elect, value: "false"}]
  extraEnvs: [{name: GOGC, value: "400"}, {name: GOMAXPROCS, value: "1"}]
etcd:
  local:
    extraEnvs: [{name: GOGC, value: "400"}, {name: GOMAXPROCS, value: "1"}]`

func (v virtualNode) create(t *testing.T) {
	v.WriteFile("/root/cluster.yaml", kubeadmDocument("ClusterConfiguration", emulatedCluster))
	v.cutPower(t, "etcd is healthy", v.InitCommand("slipway", "--config", "/root/cluster.yaml")...)
	v.AwaitReady("node1")
	v.AwaitDNS("10.96.0.10")
}

func (v virtualNode) upgrade(t *testing.T) {
	writer := v.StartWriter()
	v.cutPower(t, "Started the kubelet", "slipway", "upgrade", "apply", "1.37.2", "--yes")
	wantUpgraded(t, v.Host, "v1.37.2")
	writer.Verify(v.Host)
}

func (v virtualNode) reboot(t *testing.T) {
	const bootID = "/proc/sys/kernel/random/boot_id"
	before := v.Must("cat", bootID).Stdout
	v.SetVersion("1.37.2")
	v.Must("systemd-run", "--on-active=1", "systemctl", "reboot")
	labtest.Eventually(t, v.Allow(time.Minute), "the next boot", func() error {
		now := v.Run("cat", bootID)
		if now.Stdout == before {
			return errors.New("it is still the same boot")
		}
		return now.Err()
	})
	v.AwaitDNS("10.96.0.10")
	awaitDoctor(t, v.Host)
	wantSuccess(t, v.Run("kubectl", "get", "node", "node1"), ` Ready .* v1\.37\.2`)
}

func (v virtualNode) restore(t *testing.T) {
	writer := v.StartWriter()
	writer.Stop()
	v.Must("slipway", "backup", "create", backupPath)
	v.Must("slipway", "reset", "--force")
	wantSuccess(t, v.Run("find", "/etc/kubernetes/pki", "/etc/kubernetes/manifests", "/var/lib/etcd", "-type", "f"), "^$")
	wantSuccess(t, v.Run("ctr", "-n", "k8s.io", "containers", "list", "-q"), "^$")

	v.cutPower(t, "Restarted the kubelet", "slipway", "backup", "restore", backupPath, "--yes")
	writer.Verify(v.Host)
}
