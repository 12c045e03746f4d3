//go:build e2e && full

package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestANodeRemembersWhatItWasMadeFrom(t *testing.T) {
	l := labtest.New(t)
	old := lab.WithVersion("1.32.3", "1.33.4", "1.34.3")
	node, worker := l.Node(1, old), l.Node(2, old)
	for _, host := range []*labtest.Host{node, worker} {
		host.WriteFile("/root/patches/kube-scheduler.yaml", "metadata: {annotations: {patched: by-hand}}")
		host.WriteFile("/root/patches/kubeletconfiguration.yaml", "maxPods: 77")
	}
	node.Init("slipway", "--patches", "/root/patches").JoinWorker("kubeadm", worker, "--patches", "/root/patches")
	node.AwaitReady("node1", "node2")
	node.Must("rm", "-r", "/root/patches")
	wantPatched := func(want bool) {
		t.Helper()
		for path, text := range map[string]string{"/etc/kubernetes/manifests/kube-scheduler.yaml": "by-hand", "/var/lib/kubelet/config.yaml": "maxPods: 77"} {
			if strings.Contains(node.ReadFile(path), text) != want {
				t.Errorf("%s has %q: %t", path, text, !want)
			}
		}
	}

	wantExit(t, node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 0, "as the config says")
	node.Must("sed", "-i", "/maxPods/d", "/var/lib/kubelet/config.yaml")
	wantExit(t, node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 2, `\+maxPods: 77`)
	node.Must("slipway", "reconfigure", "--yes")
	wantPatched(true)

	etcd := node.ReadFile(etcdManifest)
	node.Must("slipway", "upgrade", "apply", "1.33.4", "--yes", "--etcd-upgrade=false")
	wantPatched(true)
	wantExit(t, node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 0, "as the config says")
	wantOutput(t, node.Must("slipway", "upgrade", "apply", "1.33.4", "--yes"), "etcd stays at its version")
	if node.ReadFile(etcdManifest) != etcd {
		t.Error("etcd did not stay as it was")
	}
	wantSuccess(t, node.Run("slipway", "upgrade", "apply", "1.33.4", "--yes", "--etcd-upgrade=true"), "Stopped etcd")

	// What kubeadm patched has no record, so it goes only after a question.
	wantUntouched(t, worker, func() {
		wantRefusal(t, worker.Run("slipway", "upgrade", "node"), "maxPods: 77 becomes unset", "no record of its patches")
	})
	worker.Must("slipway", "upgrade", "node", "--patches", "/root/patches")
	worker.Must("slipway", "reconfigure", "--yes")
	wantText(t, "the worker's kubelet config", worker.ReadFile("/var/lib/kubelet/config.yaml"), "maxPods: 77")

	node.Must("slipway", "reconfigure", "--yes", "--drop-patches")
	wantPatched(false)
	wantExit(t, node.Run("slipway", "reconfigure", "--dry-run", "--exit-code"), 0, "as the config says")
}

func TestAPlanNamesWhatARestartReachesAndWhatItMisses(t *testing.T) {
	node := labtest.New(t).Node(1, lab.WithVersion("1.33.4", "1.34.3"))
	node.Init("slipway")
	node.AwaitReady("node1")
	pause := regexp.MustCompile(`\S+/pause:\S+`).FindString(node.Must("slipway", "config", "images", "list").Stdout)
	node.WriteFile("/etc/kubernetes/manifests/holder.yaml", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "holder"}, "spec": {"hostNetwork": true,
		"containers": [{"name": "holder", "image": "`+pause+`", "volumeMounts": [{"name": "admin", "mountPath": "/admin.conf"}]}],
		"volumes": [{"name": "admin", "hostPath": {"path": "/etc/kubernetes/admin.conf"}}]}}`)
	const sameInside = `for pid in $(pgrep -x pause); do cmp /proc/$pid/root/admin.conf /etc/kubernetes/admin.conf && exit; done; exit 1`
	labtest.Eventually(t, time.Minute, "the pod to see admin.conf", func() error { return node.Run("bash", "-c", sameInside).Err() })
	renewal := node.Must("slipway", "certs", "renew", "admin.conf")
	wantExit(t, node.Run("bash", "-c", sameInside), 1, "differ")
	wantOutput(t, renewal, "the static pod holder keeps the old /etc/kubernetes/admin.conf")

	node.SetVersion("1.34.3", "kubelet")
	wantUntouched(t, node, func() {
		wantRefusal(t, node.RunInput("n\n", "slipway", "upgrade", "apply", "1.34.3"), `from v1\.33\.4 to the installed v1\.34\.3`, "drain the node first")
	})
	node.Must("slipway", "upgrade", "apply", "1.34.3", "--yes")
	wantSuccess(t, node.Shell("/proc/$(pgrep -x kubelet)/exe --version"), `v1\.34\.3`)
}
