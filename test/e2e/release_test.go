//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// released is the name under which hosts have an earlier release, beside the slipway under test.
const released = "slipway-released"

func releases(t *testing.T) []string {
	t.Helper()
	// The pattern is well-formed.
	binaries, _ := filepath.Glob("../../bin/released/*")
	if len(binaries) == 0 {
		t.Fatal("there is no earlier release to test against; run `make released`")
	}
	return binaries
}

func installRelease(t *testing.T, host *labtest.Host, binary string) {
	t.Helper()
	if err := host.Install(released, binary); err != nil {
		t.Fatal(err)
	}
}

// forEachRelease gives test a way to boot hosts that have one release, with Kubernetes versions that every release has run.
func forEachRelease(t *testing.T, test func(t *testing.T, node func(number int) *labtest.Host)) {
	t.Parallel()
	for _, binary := range releases(t) {
		t.Run(filepath.Base(binary), func(t *testing.T) {
			l := labtest.New(t)
			test(t, func(number int) *labtest.Host {
				host := l.Node(number, lab.WithVersion(killFrom, killTo))
				installRelease(t, host, binary)
				return host
			})
		})
	}
}

// killReleased runs a command of the release until it has printed text, and requires that it leaves the files.
func killReleased(t *testing.T, host *labtest.Host, args []string, text string, leaves ...string) {
	t.Helper()
	process := host.Start(append([]string{released}, args...)...)
	awaitPrinted(t, process, text)
	if result := process.Kill(); result.Code != killedCode {
		t.Fatalf("it ended before the kill: %s", result)
	}
	wantPresence(t, host, true, leaves...)
}

func TestWhatAReleaseStoredOpens(t *testing.T) {
	forEachRelease(t, func(t *testing.T, node func(int) *labtest.Host) {
		host, worker := node(1), node(2)
		current := func(args ...string) { host.Must(append([]string{"slipway"}, args...)...) }

		create := host.InitCommand(released)[1:]
		killReleased(t, host, create, "The kubelet is healthy", unfinishedMarker)
		keys := keyLedger{}
		keys.audit(t, "the killed init", host, false)
		current(create...)
		wantPresence(t, host, false, unfinishedMarker)
		keys.audit(t, "the finished init", host, true)
		writer := host.StartWriter()

		host.WriteFile(identityInventory, "nodes:\n- {name: issued, addresses: [10.77.0.2]}\n")
		host.Must(append([]string{released}, issueCommand("issued")[1:]...)...)
		host.CopyTo(worker, identityFile)
		worker.Must("slipway", "join", "--identity", identityFile)
		host.AwaitReady("node1", "issued")
		current("node", "approve", "--inventory", identityInventory, "--dry-run")
		worker.Destroy()

		upgrade := []string{"upgrade", "apply", killTo, "--yes"}
		host.Must(append([]string{released}, upgrade...)...)
		current("upgrade", "rollback", "--yes")
		wantUpgraded(t, host, "v"+killFrom)

		const restartingMarker = "/var/lib/kubelet/slipway-restarting.v1"
		killReleased(t, host, upgrade, "Stopped the kubelet", restartingMarker, "/var/lib/kubelet/slipway-checkpoints.json")
		wantExit(t, host.Run("slipway", "doctor"), 1, "slipway upgrade apply")
		current(upgrade...)
		wantUpgraded(t, host, "v"+killTo)
		wantPresence(t, host, false, restartingMarker)
		writer.Verify(host)

		archive := host.Must(released, "backup", "create", "-", "--recipient", backupRecipient).Stdout
		restore := []string{"backup", "restore", backupPath, "--identity", "/root/key", "--yes"}
		for _, begunByRelease := range []bool{false, true} {
			host.Destroy()
			host = node(1)
			host.WriteFile(backupPath, archive)
			host.WriteFile("/root/key", backupIdentity+"\n")
			if begunByRelease {
				killReleased(t, host, restore, "the kubelet", "/var/lib/kubelet/slipway-restore.json")
			}
			current(restore...)
			writer.Verify(host)
			keys.audit(t, "the restore", host, true)
		}
	})
}
