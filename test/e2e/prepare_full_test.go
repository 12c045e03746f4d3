//go:build e2e && full

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestPrepareRefusesABadBundleAndDownloadsAGoodOne(t *testing.T) {
	l := labtest.New(t)
	host, bundle := l.BareNode(1), l.Bundle()
	for _, bad := range []struct{ make, want string }{
		{`head -c 200M "$0" >bad.tar`, "cut short"},
		{`cp "$0" bad.tar; printf altered | dd of=bad.tar bs=1 seek=$(($(stat -c %s bad.tar) - 20000)) conv=notrunc status=none`, "does not match its checksum"},
		{`cp "$0" bad.tar; tar -rPf bad.tar --transform 's|.*|../etc/cron.d/job|' /etc/hostname`, "leaves the archive"},
		{`rm -rf x; mkdir x; tar -C x -xf "$0"; cd x; sed -i 's/"architecture": "amd64"/"architecture": "arm64"/' bundle.json
			sha256sum bundle.json >bundle.json.sha256; tar -cf ../bad.tar .; cd ..; rm -r x`, "is for arm64, and this machine is amd64"},
	} {
		host.Must("bash", "-ec", "cd /var/tmp; "+bad.make, bundle)
		wantNoInstall(t, host, func() { wantRefusal(t, host.Run("slipway", "prepare", "--bundle", "/var/tmp/bad.tar"), bad.want) })
	}
	host.Must("rm", "/var/tmp/bad.tar")

	wantRefusal(t, host.Run("slipway", "prepare"), "cannot download kubelet", "slipway prepare --bundle")
	publishers, err := l.ServePublishers(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer publishers.Close()
	download := append([]string{"slipway", "prepare"}, publishers.Flags...)
	wantRefusal(t, host.Run(download...), "certificate signed by unknown authority", "SSL_CERT_FILE")
	host.WriteFile("/srv/ca.crt", string(publishers.CA))
	trusting := []string{"env", "SSL_CERT_FILE=/srv/ca.crt"}

	host.Shell("mkdir -m 777 /var/tmp/made")
	host.Must(slices.Concat(trusting, []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "slipway", "bundle", "create", "/var/tmp/made/bundle.tar"}, publishers.Flags)...)
	host.Must("cmp", bundle, "/var/tmp/made/bundle.tar")
	host.Shell("rm -r /var/tmp/made")

	wantNoInstall(t, host, func() {
		wantSuccess(t, host.Run(append(download, "--dry-run")...), "Would download kubelet", "Would write /usr/local/bin/kubelet")
	})
	wantSuccess(t, host.Run(append(trusting, download...)...), "Downloaded kubelet", "prepared for Kubernetes v"+lab.NewestVersion())
	wantPresence(t, host, false, "/var/lib/slipway/download")
	wantSuccess(t, host.Run("env", "PATH=/sbin:/bin:/usr/sbin:/usr/bin", "/usr/local/bin/slipway", "init", "--pod-network", "flannel"), "Setting up Kubernetes v"+lab.NewestVersion())
	host.AwaitReady("node1")
	host.AwaitDNS("10.96.0.10")
}

func TestPrepareLeavesOtherSoftwareAlone(t *testing.T) {
	l := labtest.New(t)
	older, newer := bareBundles(l)
	host := l.Node(1, lab.WithVersion(bareFrom), lab.NoImages())
	host.WriteFile("/opt/cni/bin/bridge", "somebody's")
	theirs := func() string {
		return host.Shell(`cd /usr/local/bin; ls -l kubelet kubectl containerd ctr; cksum /etc/containerd/config.toml /opt/cni/bin/bridge; ls /usr/local/lib; systemctl cat kubelet containerd`).Stdout +
			processesOf(host, "containerd")
	}
	blank := installedFiles(host)

	host.Must("systemctl", "stop", "containerd")
	wantNoInstall(t, host, func() {
		wantRefusal(t, host.Run("slipway", "prepare", "--bundle", older), "ERROR CRI.*a runtime of its own")
	})
	host.Must("systemctl", "start", "containerd")
	before := theirs()
	wantExit(t, host.Run("slipway", "prepare", "--bundle", older), 0, "Not installing containerd", "Not installing kubelet", "keeping /opt/cni/bin/bridge", "Imported the images")
	wantSame(t, "the machine's own software", before, theirs())

	wantRefusal(t, host.Run("slipway", "init", "--pod-network", "flannel"), "another pod network: /etc/cni/net.d/10-lab.conflist")
	wantPresence(t, host, false, apiServerManifest)
	host.Must("rm", "/etc/cni/net.d/10-lab.conflist")
	host.Must("slipway", "init", "--pod-network-cidr", "10.200.0.0/16")
	host.Must("slipway", "init", "phase", "addon", "pod-network", "--pod-network", "flannel")
	startServer(host, "one", "node1")
	awaitPodTraffic(t, host, "one")
	wantSuccess(t, host.Run("kubectl", "get", "pod", "one", "--output=wide"), ` 10\.200\.0\.`)

	wantExit(t, host.Run("slipway", "prepare", "--bundle", newer), 0, "own kubelet is v"+bareFrom+" and stays")
	wantSame(t, "the machine's own software", before, theirs())

	// An upgrade brings flannel up to date, and keeps what has been set on it.
	flannel := []string{"kubectl", "--namespace=kube-flannel"}
	current := host.Must(append(flannel, "get", "daemonset/kube-flannel-ds", "--output=jsonpath={.spec.template.spec.containers[0].image}")...).Stdout
	const outdated = "ghcr.io/flannel-io/flannel:v0.20.0"
	host.Must("ctr", "--namespace=k8s.io", "images", "tag", current, outdated)
	host.Must(append(flannel, "set", "image", "daemonset/kube-flannel-ds", "kube-flannel="+outdated)...)
	host.Must(append(flannel, "set", "env", "daemonset/kube-flannel-ds", "OURS=kept")...)
	host.Must(append(flannel, "rollout", "status", "--timeout=2m", "daemonset/kube-flannel-ds")...)
	host.Must("ctr", "--namespace=k8s.io", "images", "remove", outdated)
	wantSuccess(t, host.Run("slipway", "upgrade", "apply", "v"+bareTo, "--yes"), "Updated DaemonSet kube-flannel/kube-flannel-ds")
	wantSuccess(t, host.Run(append(flannel, "get", "daemonset/kube-flannel-ds", "--output=yaml")...), "image: "+current, "value: kept")
	awaitPodTraffic(t, host, "one")

	host.Must("ctr", "--namespace=k8s.io", "images", "tag", "lab.test/busybox:1", "lab.test/theirs:1")
	host.Must("slipway", "reset", "--uninstall", "--yes")
	wantSame(t, "the machine's own software", before, theirs())
	wantSame(t, "the files", blank, installedFiles(host))
	wantSuccess(t, host.Run("ctr", "--namespace=k8s.io", "images", "list", "--quiet"), `^lab.test/theirs:1\nsha256:\w+\n$`)

	// Debian's own containerd is 1.6, which imports images but cannot pin them.
	host.Shell("systemctl stop containerd; rm -r /var/lib/containerd; ln -sf /usr/bin/ctr /usr/bin/containerd /usr/local/bin; systemctl start containerd")
	wantExit(t, host.Run("slipway", "prepare", "--bundle", older, "--images-only"), 0, "Imported the images", "does not report .* as pinned")
}

func TestAFailedUpgradeOfTheSoftwareGoesBack(t *testing.T) {
	l := labtest.New(t)
	older, newer := bareBundles(l)
	host := l.BareNode(1, lab.WithVersion(bareFrom))
	host.Must("slipway", "prepare", "--bundle", older)
	host.Must("slipway", "init", "--pod-network", "flannel")
	host.Must("slipway", "prepare", "--bundle", newer, "--images-only")
	host.AwaitReady("node1")
	wantSuccess(t, host.Run("slipway", "upgrade", "apply", "v"+bareTo, "--yes"), "run `slipway prepare` here")
	startServer(host, "one", "node1")
	awaitPodTraffic(t, host, "one")
	server, controlPlane := processesOf(host, "httpd"), processesOf(host, "etcd,kube-apiserver")

	host.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--register-schedulable=true\n")
	wantNoInstall(t, host, func() {
		wantRefusal(t, host.Run("slipway", "prepare", "--bundle", newer), "would exit on this node's flag --register-schedulable")
	})

	// No guard knows that the newer kubelet has lost this feature gate.
	host.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--feature-gates=DevicePluginCDIDevices=true,PodDisruptionConditions=true\n")
	files := installedFiles(host)
	// The rollback must not depend on a copy of what was not there.
	host.Must("rm", "/etc/containerd/config.toml")
	wantRefusal(t, host.Run("slipway", "prepare", "--bundle", newer), "unrecognized feature gate", "back at Kubernetes v"+bareFrom)
	awaitSoftware(t, host, "node1", bareFrom, "1.7")
	wantSame(t, "the files", files, strings.Replace(installedFiles(host), "var/lib/slipway/replaced d 755 \n", "", 1))
	wantSame(t, "the control plane", controlPlane, processesOf(host, "etcd,kube-apiserver"))
	host.Must("rm", "/etc/default/kubelet")

	host.Shell("echo '# ours' >>/etc/containerd/config.toml")
	wantExit(t, host.Run("slipway", "prepare", "--bundle", newer), 0, "keeping /etc/containerd/config.toml", "Restarted containerd")
	wantText(t, "the edited config", host.ReadFile("/etc/containerd/config.toml"), "version = 2", "# ours")
	startServer(host, "two", "node1")
	awaitPodTraffic(t, host, "one", "two")
	wantNoInstall(t, host, func() {
		wantRefusal(t, host.Run("slipway", "prepare", "--bundle", older), "would lose the pods", "--containerd-version 2")
	})
	wantExit(t, host.Run("slipway", "prepare", "rollback"), 0, "containerd stays at 2.*default/two")
	awaitSoftware(t, host, "node1", bareFrom, "2")
	awaitPodTraffic(t, host, "one", "two")
	wantText(t, "the pods' processes", workloadProcesses(host), strings.Join(strings.Fields(server), " +"))

	host.Must("systemctl", "stop", "containerd")
	wantNoInstall(t, host, func() {
		wantRefusal(t, host.Run("slipway", "prepare", "--bundle", older), "would lose the pods .*: container ")
	})
	wantRefusal(t, host.Run("slipway", "reset", "--uninstall", "--yes"), "containers may still run", "systemctl start containerd")
	host.Must("systemctl", "start", "containerd")
	host.Must("ctr", "--namespace=docker", "containers", "create", "--rootfs", "/srv", "theirs", "true")
	wantNoInstall(t, host, func() {
		wantRefusal(t, host.Run("slipway", "reset", "--uninstall", "--yes"), "not Kubernetes', in its namespace docker: theirs")
	})
	wantPresence(t, host, true, apiServerManifest)
	host.Must("ctr", "--namespace=docker", "containers", "remove", "theirs")
	wantExit(t, host.Run("slipway", "reset", "--uninstall", "--yes"), 0, "keeping .*/etc/containerd/config.toml")
	wantPresence(t, host, true, "/etc/containerd/config.toml")
}

func TestFlannelWithBothFamilies(t *testing.T) {
	l := labtest.New(t)
	bundle, hosts := l.Bundle(), []*labtest.Host{l.BareNode(1), l.BareNode(2)}
	for _, host := range hosts {
		host.Must("slipway", "prepare", "--bundle", bundle, "--ipv6")
	}
	first := hosts[0]
	created := first.Must("slipway", "init", "--pod-network", "flannel", "--service-cidr", "10.96.0.0/16,fd00:10:96::/112")
	const leftOver = "/etc/cni/net.d/10-calico.conflist"
	hosts[1].WriteFile(leftOver, "{}")
	hosts[1].Must(first.JoinCommand("slipway", created)...)
	labtest.Eventually(t, 2*time.Minute, "flannel to refuse the worker", func() error {
		return matchText(hosts[1].Run("journalctl", "--unit=kubelet").Stdout, "another pod network; remove "+leftOver+`\b`)
	})
	hosts[1].Must("rm", leftOver)
	startServer(first, "one", "node1")
	startServer(first, "two", "node2")
	awaitPodTraffic(t, first, "one", "two")
	wantSuccess(t, first.Run("kubectl", "get", "pod", "two", "--output=jsonpath={.status.podIPs[*].ip}"), `^10\.244\.\d+\.\d+ fd00:10:244:\d+::`)
}

func TestKubeletsOfAControlPlaneTakeTurns(t *testing.T) {
	l := labtest.New(t)
	older, newer := bareBundles(l)
	hosts := []*labtest.Host{l.BareNode(1), l.BareNode(2), l.BareNode(3)}
	for _, host := range hosts {
		host.Must("slipway", "prepare", "--bundle", older)
		host.Must("slipway", "prepare", "--bundle", newer, "--images-only")
	}
	first := hosts[0]
	cluster := l.InitHA("slipway", hosts, "--pod-network", "flannel", "--kubernetes-version", bareTo)
	cluster.JoinControlPlane("slipway", hosts[1])
	cluster.JoinControlPlane("slipway", hosts[2])
	first.AwaitReady("node1", "node2", "node3")

	hosts[2].PowerOff()
	wantNoInstall(t, first, func() {
		wantRefusal(t, first.Run("slipway", "prepare", "--bundle", newer, "--ignore-preflight-errors=APIServerVersions"), "restarts the control plane, so nothing was changed", "node3")
	})
	hosts[2].PowerOn()
	hosts[2].AwaitReady("node3")
	for _, host := range hosts {
		awaitDoctor(t, host)
	}

	writer := first.StartWriter()
	var running []*labtest.Process
	for _, host := range hosts {
		running = append(running, host.Start("slipway", "prepare", "--bundle", newer))
	}
	waited := 0
	for i, process := range running {
		result := process.Wait()
		wantSuccess(t, result, "etcd is healthy")
		waited += min(strings.Count(result.Stdout+result.Stderr, "restarts its control plane"), 1)
		t.Log(result)
		awaitSoftware(t, first, hosts[i].Name(), bareTo, "2")
	}
	if waited == 0 {
		t.Error("no node has waited for its turn")
	}
	writer.Verify(first)
}

// TestPrepareSurvivesEveryKill kills each command at every point. The pods that are not static must live through all of it.
func TestPrepareSurvivesEveryKill(t *testing.T) {
	l := labtest.New(t)
	older, newer := bareBundles(l)
	host := l.BareNode(1, lab.WithVersion(bareFrom))
	installKillable(t, host)
	blank := installedFiles(host)
	sweep := func(args ...string) {
		t.Helper()
		host.WriteFile(killLog, "")
		for kills, started := 0, time.Now(); ; kills++ {
			result, points := runUntilKill(host, 1, append([]string{"slipway"}, args...))
			// A rollback that was killed after its last change to the record has nothing left to do.
			if isOver := result.Code == 0 || strings.Contains(result.Stderr, "no earlier software"); isOver && kills > 0 {
				t.Logf("%s: survived %d kills in %s", args[:2], kills, time.Since(started).Round(time.Second))
				return
			} else if result.Code != killedCode || kills > 400 {
				t.Fatalf("killed\n  %s\nthen: %s", strings.Join(points, "\n  "), result)
			}
			if strings.HasPrefix(points[len(points)-1], "after write /usr/local/bin/kubelet") {
				wantRefusal(t, host.Run("slipway", "init"), "`slipway prepare` has not finished")
			}
		}
	}
	sweep("prepare", "--bundle", older)
	afterKills := installedFiles(host)
	sweep("reset", "--uninstall", "--yes")
	wantSame(t, "the files after an uninstall", blank, installedFiles(host))
	host.Must("slipway", "prepare", "--bundle", older)
	wantSame(t, "the files of an undisturbed prepare", afterKills, installedFiles(host))

	host.Must("slipway", "init", "--pod-network", "flannel")
	host.AwaitReady("node1")
	host.Must("slipway", "prepare", "--bundle", newer, "--images-only")
	host.Must("slipway", "upgrade", "apply", "v"+bareTo, "--yes")
	startServer(host, "one", "node1")
	awaitPodTraffic(t, host, "one")
	host.Must("kubectl", "--namespace=kube-system", "rollout", "status", "--timeout=3m", "deployment/coredns")
	host.Must("kubectl", "--namespace=kube-system", "rollout", "status", "--timeout=3m", "daemonset/kube-proxy")
	const lasting = "httpd,flanneld"
	pods := processesOf(host, lasting)
	sweep("prepare", "--bundle", newer)
	awaitSoftware(t, host, "node1", bareTo, "2")
	sweep("prepare", "rollback")
	// The control plane's pods are containerd 2's by now, so that stays.
	awaitSoftware(t, host, "node1", bareFrom, "2")
	wantSame(t, "the pods", pods, processesOf(host, lasting))
	awaitDoctor(t, host)
	awaitPodTraffic(t, host, "one")
}
