//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// The step between these two also goes from containerd 1.7 to 2.
const bareFrom, bareTo = "1.33.4", "1.34.3"

func bareBundles(l *labtest.Lab) (older, newer string) {
	return l.Bundle(lab.WithVersion(bareFrom)), l.Bundle(lab.WithVersion(bareTo), lab.WithContainerd(lab.Containerd2))
}

// installedFiles lists the places in which software can be, with each file's checksum.
func installedFiles(host *labtest.Host) string {
	return host.Shell(`cd /; places=$(ls -d usr/local opt/cni etc/containerd etc/systemd etc/sysctl.d etc/modules-load.d etc/fstab var/lib/slipway 2>/dev/null || true)
		find $places -printf '%p %y %m %l\n' | sort; find $places -type f ! -name prepared.json -exec cksum {} + | sort`).Stdout
}

// processesOf lists the processes with those names, with the times at which they began.
func processesOf(host *labtest.Host, names string) string {
	return host.Run("ps", "-C", names, "-o", "pid=,lstart=,comm=").Stdout
}

// workloadProcesses are those of the pods that are not static.
func workloadProcesses(host *labtest.Host) string {
	return processesOf(host, "httpd,flanneld,kube-proxy,coredns")
}

func wantSame(t *testing.T, what, before, after string) {
	t.Helper()
	if before != after {
		t.Errorf("%s changed from\n%s\nto\n%s", what, before, after)
	}
}

// wantNoInstall requires that act changes no software and restarts none.
func wantNoInstall(t *testing.T, host *labtest.Host, act func()) {
	t.Helper()
	state := func() string {
		return installedFiles(host) + processesOf(host, "containerd,kubelet") + host.Must("sysctl", "net.ipv4.ip_forward").Stdout
	}
	before := state()
	act()
	wantSame(t, "the software of "+host.Name(), before, state())
}

const serverPod = `apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {run: %[1]s}}
spec:
  nodeName: %[2]s
  containers:
  - {name: web, image: "lab.test/busybox:1", command: [sh, -c, "mkdir -p /www; echo %[1]s >/www/name; exec /bin/httpd -f -p 8080 -h /www"]}
`

// startServer runs a pod, which serves its own name, on the node of that name.
func startServer(controlPlane *labtest.Host, name, node string) {
	controlPlane.MustInput(fmt.Sprintf(serverPod, name, node), "sh", "-ec", "kubectl wait --for=create --timeout=2m serviceaccount/default; kubectl create --filename -")
}

// awaitPodTraffic requires that each pod reaches each, by its addresses and by the name of its Service.
func awaitPodTraffic(t *testing.T, controlPlane *labtest.Host, pods ...string) {
	t.Helper()
	for _, to := range pods {
		controlPlane.Shell(fmt.Sprintf("kubectl get service %s || kubectl expose pod %[1]s --port 8080", to))
	}
	labtest.Eventually(t, 3*time.Minute, "pods to reach each other", func() error {
		for _, to := range pods {
			addresses := strings.Fields(controlPlane.Run("kubectl", "get", "pod", to, "--output=jsonpath={.status.podIPs[*].ip}").Stdout)
			if len(addresses) == 0 {
				return fmt.Errorf("%s has no address", to)
			}
			for _, address := range append(addresses, to+".default.svc.cluster.local.") {
				if strings.Contains(address, ":") {
					address = "[" + address + "]"
				}
				for _, from := range pods {
					result := controlPlane.Run("kubectl", "exec", from, "--", "busybox", "timeout", "3", "busybox", "wget", "-qO-", "http://"+address+":8080/name")
					if result.Stdout != to+"\n" {
						return fmt.Errorf("%s", result)
					}
				}
			}
		}
		return nil
	})
}

func awaitSoftware(t *testing.T, controlPlane *labtest.Host, node, kubelet, containerd string) {
	t.Helper()
	labtest.Eventually(t, time.Minute, node+" to report its versions", func() error {
		return matchText(controlPlane.Run("kubectl", "get", "node", node, "--output=wide").Stdout, ` Ready .* v`+kubelet+` .*containerd://v?`+containerd)
	})
}

func pinnedImages(host *labtest.Host) string {
	return host.Must("ctr", "--namespace=k8s.io", "images", "list", "--quiet", `labels."io.cri-containerd.pinned"==pinned`).Stdout
}

func TestBareHostsBecomeAClusterThatKubeadmCanUpgrade(t *testing.T) {
	l := labtest.New(t)
	older, newer := bareBundles(l)
	first, worker := l.BareNode(1, lab.WithVersion(bareFrom, bareTo)), l.BareNode(2, lab.WithVersion(bareFrom, bareTo))
	hosts, blank := []*labtest.Host{first, worker}, installedFiles(worker)
	wantRefusal(t, first.Run("slipway", "init"), "ERROR CRI.*`slipway prepare`")
	wantNoInstall(t, first, func() {
		wantSuccess(t, first.Run("slipway", "prepare", "--bundle", older, "--dry-run"), "Would write /usr/local/bin/kubelet", "Would start containerd", "Would import")
	})
	for _, host := range hosts {
		result := host.Run("slipway", "prepare", "--bundle", older)
		wantSuccess(t, result, "prepared for Kubernetes v"+bareFrom)
		wantSame(t, "the warnings", "", strings.Join(regexp.MustCompile(`.*WARNING.*`).FindAllString(result.Stderr, -1), "\n"))
		wantText(t, "the pinned images", pinnedImages(host), "pause:", "kube-apiserver:v"+bareFrom, "flannel:")
	}
	created := first.Must("slipway", "init", "--pod-network", "flannel")
	wantText(t, "init's output", created.Stdout, "Setting up Kubernetes v"+bareFrom)
	worker.Must(first.JoinCommand("slipway", created)...)
	startServer(first, "one", "node1")
	startServer(first, "two", "node2")
	awaitPodTraffic(t, first, "one", "two")
	wantText(t, "the worker's routes", worker.Must("ip", "route").Stdout, `10.244.0.0/24 .*dev flannel.1`)

	wantNoInstall(t, first, func() {
		wantSuccess(t, first.Run("slipway", "prepare", "--bundle", older), "nothing was changed")
		// The host has no way out, so this passes only if it asks for nothing.
		wantSuccess(t, first.Run("slipway", "prepare"), "nothing was changed")
		wantSuccess(t, first.Run("slipway", "init", "--pod-network", "flannel"), "nothing was changed")
	})
	wantSuccess(t, first.Run("slipway", "doctor"), `ok +pod-network`)
	first.MustInput("{\"apiVersion\": \"networking.k8s.io/v1\", \"kind\": \"NetworkPolicy\", \"metadata\": {\"name\": \"closed\"}, \"spec\": {\"podSelector\": {}}}", "kubectl", "create", "--filename", "-")
	wantSuccess(t, first.Run("slipway", "doctor"), `WARNING +pod-network .*no NetworkPolicy.*default/closed`)

	// kubeadm's package brings a drop-in for a kubelet that this machine lacks.
	const packaged = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf"
	worker.WriteFile(packaged, "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet\n")
	worker.PowerOff()
	worker.PowerOn()
	wantSuccess(t, worker.Run("sysctl", "net.ipv4.ip_forward", "net.bridge.bridge-nf-call-iptables"), `forward = 1`, `iptables = 1`)
	awaitPodTraffic(t, first, "one", "two")

	for _, host := range hosts {
		wantNoInstall(t, host, func() {
			wantRefusal(t, host.Run("slipway", "prepare", "--bundle", newer), "kubelet v"+bareTo+" would be newer than the API server", "--images-only")
		})
		host.Must("slipway", "prepare", "--bundle", newer, "--images-only")
	}
	kubeadm := "/opt/kubernetes/" + bareTo + "/kubeadm"
	first.Must(kubeadm, "upgrade", "apply", "v"+bareTo, "--yes")
	worker.Must(kubeadm, "upgrade", "node")
	for _, workload := range []string{"daemonset/kube-proxy", "deployment/coredns"} {
		first.Must("kubectl", "--namespace=kube-system", "rollout", "status", "--timeout=3m", workload)
	}
	labtest.Eventually(t, 2*time.Minute, "the old pods to end", func() error {
		return matchText(first.Run("kubectl", "get", "pods", "--all-namespaces", "--no-headers").Stdout, `^(.* 1/1 +Running .*\n)+$`)
	})
	for _, host := range hosts {
		pods := workloadProcesses(host)
		wantSuccess(t, host.Run("slipway", "prepare", "--bundle", newer), "Restarted containerd", "Restarted the kubelet", "prepare rollback")
		awaitSoftware(t, first, host.Name(), bareTo, "2")
		wantSame(t, "the pods of "+host.Name(), pods, workloadProcesses(host))
	}
	awaitPodTraffic(t, first, "one", "two")

	pods := workloadProcesses(worker)
	wantSuccess(t, worker.Run("slipway", "prepare", "rollback"), "back at Kubernetes v"+bareFrom)
	awaitSoftware(t, first, "node2", bareFrom, "1.7")
	awaitPodTraffic(t, first, "one", "two")
	wantSame(t, "the worker's pods", pods, workloadProcesses(worker))
	wantRefusal(t, worker.Run("slipway", "prepare", "rollback"), "no earlier software")

	worker.Must("slipway", "reset", "--uninstall", "--yes")
	wantSame(t, "the worker's files", blank, installedFiles(worker))
	wantSame(t, "the worker's processes", "", workloadProcesses(worker)+processesOf(worker, "containerd,containerd-shim,kubelet"))
}
