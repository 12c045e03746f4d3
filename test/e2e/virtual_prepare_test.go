//go:build e2e && virtual

package e2e

import (
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// TestVirtualMachineIsPrepared needs a kernel of its own, for modules, swap and IPVS.
func TestVirtualMachineIsPrepared(t *testing.T) {
	l := labtest.New(t)
	bundle := l.Bundle()
	host := l.BareNode(1, lab.Virtual(), lab.WithBundle(bundle))
	host.Shell(`fallocate -l 64M /swapfile; chmod 600 /swapfile; mkswap /swapfile; echo '/swapfile none swap sw 0 0' >>/etc/fstab; swapon --all
		echo 'net.ipv4.ip_forward = 0' >>/etc/sysctl.conf; sync`)
	kernel := func() string {
		return host.Shell(`cut -d' ' -f1 /proc/modules | sed -En '/^(overlay|br_netfilter)$/p' | sort; tail -n +2 /proc/swaps | cut -d' ' -f1
			sysctl --ignore net.ipv4.ip_forward net.bridge.bridge-nf-call-iptables`).Stdout
	}
	const bare, ready = "/swapfile\nnet.ipv4.ip_forward = 0\n", "br_netfilter\noverlay\nnet.ipv4.ip_forward = 1\nnet.bridge.bridge-nf-call-iptables = 1\n"
	wantSame(t, "the bare kernel", bare, kernel())
	blank := installedFiles(host)

	// The power goes while the images are imported.
	process := host.Start("slipway", "prepare", "--bundle", bundle)
	awaitPrinted(t, process, "Wrote /usr/local/bin/kubelet")
	host.PowerOff()
	if result := process.Kill(); result.Code != killedCode {
		t.Fatalf("it had ended when the power went: %s", result)
	}
	host.PowerOn()
	t.Log(host.Must("slipway", "prepare", "--bundle", bundle))
	wantSame(t, "the prepared kernel", ready, kernel())

	host.PowerOff()
	host.PowerOn()
	wantSame(t, "the kernel after a power cut", ready, kernel())
	wantSuccess(t, host.Run("slipway", "prepare", "--bundle", bundle), "nothing was changed")

	first := l.BareNode(2)
	first.Must("slipway", "prepare", "--bundle", bundle)
	created := first.Must("slipway", "init", "--pod-network", "flannel", "--skip-phases", "addon/kube-proxy")
	host.Must(first.JoinCommand("slipway", created)...)
	first.AwaitReady("node1")

	// The lab's image of kube-proxy has no ipset, so the program runs on the host.
	first.CopyTo(host, lab.AdminKubeconfig)
	host.Shell("ln -s /opt/kubernetes/" + lab.NewestVersion() + "/kube-proxy /root/kube-proxy; systemd-run --unit=proxy /root/kube-proxy --proxy-mode=ipvs --kubeconfig=" + lab.AdminKubeconfig)
	host.Must("ipset", "create", "KUBE-ROUTER-OURS", "hash:ip")
	proxyState := func() string {
		return host.Shell("ipset list -name | sort; ip -brief address | sed -n /kube-ipvs0/p; iptables-save | sed -n /^:KUBE-SERVICES/p").Stdout
	}
	labtest.Eventually(t, host.Allow(time.Minute), "kube-proxy to program IPVS", func() error {
		return matchText(proxyState(), `(?s)KUBE-CLUSTER-IP.*kube-ipvs0.* 10\.96\.0\.1/32.*:KUBE-SERVICES`)
	})
	host.Must("systemctl", "stop", "proxy")

	wantExit(t, host.Run("slipway", "reset", "--uninstall", "--cleanup-network", "--yes"), 0, "ipvsadm --clear")
	wantSame(t, "what kube-proxy has left", "KUBE-ROUTER-OURS\n", proxyState())
	wantSame(t, "the files", blank, installedFiles(host))
	host.Must("sync")
	host.PowerOff()
	host.PowerOn()
	wantSame(t, "the kernel after an uninstall", bare, kernel())
}
