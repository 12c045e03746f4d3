//go:build e2e && full

package e2e

import (
	"regexp"
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// edited is a node that kubeadm has made at 1.33.4, and that somebody has changed by hand.
type edited struct{ *labtest.Host }

func TestUpgradeOfAnEditedCluster(t *testing.T) {
	host := labtest.New(t).Node(1, lab.WithVersion("1.33.4", "1.34.3"))
	host.Init("kubeadm")
	host.AwaitReady("node1")
	for _, step := range []struct {
		name string
		run  func(edited, *testing.T)
	}{
		{"a proxy that cannot be reached is named", edited.behindDeadProxy},
		{"a copy of a manifest is named", edited.copiedManifest},
		{"edits stay or are shown, and the node keeps its name", edited.upgrade},
		{"a full disk is named, and prune makes room", edited.fullDisk},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(edited{host.For(t)}, t) }) {
			return
		}
	}
}

func (e edited) behindDeadProxy(t *testing.T) {
	// One refuses, and at the other address nobody answers.
	for _, proxy := range []string{"127.0.0.1:9", "10.77.0.99:3128"} {
		for _, command := range []string{"upgrade apply 1.34.3 -y", "reconfigure -y", "token list", "doctor", "join phase kubelet-start 10.77.0.1:6443 --token abcdef.0123456789abcdef --discovery-token-unsafe-skip-ca-verification"} {
			result := e.Run(append([]string{"env", "-u", "no_proxy", "-u", "NO_PROXY", "https_proxy=http://me:hunter2@" + proxy, "slipway"}, strings.Fields(command)...)...)
			wantExit(t, result, 1, "https_proxy names the proxy "+proxy, "add 10.77.0.1 to no_proxy")
			if said := result.Stdout + result.Stderr; strings.Contains(said, "timed out after") || strings.Contains(said, "hunter2") {
				t.Errorf("it has waited, or shows the password: %s", result)
			}
		}
	}
}

func (e edited) copiedManifest(t *testing.T) {
	const saved = "/etc/kubernetes/manifests/kube-apiserver.yaml.bak"
	e.Must("cp", "-p", apiServerManifest, saved)
	// The kubelet itself may replace the API server when it sees the copy, and the others then lose their leases.
	e.Must("systemctl", "restart", "kubelet")
	awaitPodsReplaced(t, e.Host)
	wantUntouchedOf(t, e.Host, "etcd", func() {
		wantRefusal(t, e.Run("slipway", "upgrade", "apply", "1.34.3", "-y"), saved+" also defines the pod kube-apiserver", "move the copy")
		wantRefusal(t, e.Run("slipway", "upgrade", "apply", "1.34.3", "-y", "--skip-phases=preflight"), saved)
	})
	wantDoctorSays(t, e.Host, "PROBLEM +manifests .*kube-apiserver.yaml.bak")

	// These copies come too late for any check, so only the process shows them. One sorts first, and one last.
	e.Must("mv", saved, "/root/")
	e.WriteFile("/root/copy", "grep -q v1.34.3 "+apiServerManifest+" || exit 0\ncd /etc/kubernetes/manifests; cp /root/*.bak a.bak; cp /root/*.bak z.bak")
	e.WriteFile("/run/systemd/system/kubelet.service.d/copy.conf", "[Service]\nExecStartPre=/bin/sh /root/copy\n")
	e.Shell("systemctl daemon-reload; systemctl restart kubelet")
	awaitDoctor(t, e.Host)
	result := e.Run("slipway", "upgrade", "apply", "1.34.3", "-y", "--etcd-upgrade=false")
	wantRefusal(t, result, `the kube-apiserver that runs is not the one of .*: it has the image .*v1\.33\.4`)
	wantSuccess(t, e.Run("kubectl", "-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"), "kubernetesVersion: v1.33.4")
	wantText(t, "the API server's manifest", e.ReadFile(apiServerManifest), `v1\.33\.4`)
	e.Shell("systemctl stop kubelet; rm /etc/kubernetes/manifests/*.bak; : >/root/copy; systemctl start kubelet")
	awaitPodsReplaced(t, e.Host)
	awaitDoctor(t, e.Host)
}

func (e edited) upgrade(t *testing.T) {
	e.Shell(`kubectl -n kube-system set resources deployment/coredns --limits=memory=300Mi
		kubectl -n kube-system patch deployment coredns --type=json -p '[{"op": "remove", "path": "/spec/template/spec/affinity"}]'
		kubectl -n kube-system set env daemonset/kube-proxy GOGC=50
		kubectl patch clusterrole system:coredns --type=json -p '[{"op": "add", "path": "/rules/-", "value": {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}}]'
		kubectl -n kube-system patch configmap kubeadm-config -p '{"data": {"note": "ours"}}'
		echo 'maxPods: 77' >>/var/lib/kubelet/config.yaml
		hostname renamed`)
	var declined labtest.Result
	wantUntouched(t, e.Host, func() { declined = e.RunInput("n\n", "slipway", "upgrade", "apply", "1.34.3") })
	wantRefusal(t, declined, `(?s)maxPods: 77 becomes unset.*kubeletconfiguration.yaml.*\n  maxPods: 77\n.*\[y/N\]`, `(?s)Deployment kube-system/coredns is not.*\n\+ +affinity:`)
	if strings.Contains(declined.Stderr, "300Mi") || strings.Contains(declined.Stderr, "GOGC") {
		t.Errorf("an edit that stays is listed as lost: %s", declined)
	}

	// The rollback above has not forgotten --etcd-upgrade=false.
	e.WriteFile("/root/patches/kubeletconfiguration.yaml", regexp.MustCompile(`(?m)^  maxPods.*`).FindString(declined.Stderr))
	wantExit(t, e.Run("slipway", "upgrade", "apply", "1.34.3", "-y", "--patches", "/root/patches"), 0, "etcd stays at its version", "stay the Node node1")
	wantUpgraded(t, e.Host, "v1.34.3")
	wantText(t, "the kubelet's config", e.ReadFile("/var/lib/kubelet/config.yaml"), "maxPods: 77")
	wantSuccess(t, e.Shell(`kubectl -n kube-system get -o yaml deployment/coredns daemonset/kube-proxy configmap/kubeadm-config clusterrole/system:coredns`),
		"memory: 300Mi", "name: GOGC", "note: ours", "- nodes", `coredns:v1\.12\.1`)
	wantSuccess(t, e.Run("kubectl", "get", "nodes", "-o", "name"), "^node/node1\n$")
	awaitDoctor(t, e.Host)
}

func (e edited) fullDisk(t *testing.T) {
	const saved = "/etc/kubernetes/tmp"
	e.Shell(`mv ` + saved + ` /root/saved; mkdir ` + saved + `; mount -t tmpfs -o size=64m tmpfs ` + saved + `; cp -a /root/saved/. ` + saved + `
		mkdir ` + saved + `/kubeadm-backup-etcd; ! cat /dev/zero >` + saved + `/kubeadm-backup-etcd/filler`)
	wantRefusal(t, e.Run("slipway", "upgrade", "rollback", "-y"), "no space left", "fix: free some room.*slipway prune")
	wantServing(t, e.Host, "v1.34.3")
	wantUntouched(t, e.Host, func() {
		wantDoctorSays(t, e.Host, "WARNING +saved .*\n.*slipway prune")
		wantRefusal(t, e.RunInput("n\n", "slipway", "prune"), "nothing was changed")
	})
	wantSuccess(t, e.Run("slipway", "prune", "-y"), "Keeping .* for `slipway upgrade rollback`", "Removed "+saved+"/slipway-upgrade-")
	wantPresence(t, e.Host, true, saved+"/kubeadm-backup-etcd/filler")
	e.Must("slipway", "upgrade", "rollback", "-y")
	wantUpgraded(t, e.Host, "v1.33.4")
	wantSuccess(t, e.Run("kubectl", "-n", "kube-system", "get", "daemonset/kube-proxy", "-o", "yaml"), "name: GOGC")
}
