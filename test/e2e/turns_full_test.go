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

// controlPlanePair is two control-plane nodes behind a load balancer. Its steps build on each other.
type controlPlanePair struct{ first, second *labtest.Host }

func TestTwoControlPlaneNodesKeepOutOfEachOthersWay(t *testing.T) {
	l := labtest.New(t)
	old := lab.WithVersion("1.33.4", "1.34.3")
	first, second := l.Node(1, old), l.Node(2, old)
	l.InitHA("slipway", []*labtest.Host{first, second}).JoinControlPlane("slipway", second)
	first.AwaitReady("node1", "node2")
	for _, step := range []struct {
		name string
		run  func(controlPlanePair, *testing.T)
	}{
		{"a config that changed during the question stays", controlPlanePair.changeDuringQuestion},
		{"API servers restart in turn, after their shutdown delay", controlPlanePair.restartTogether},
		{"a change that fails keeps its turn until it has gone back", controlPlanePair.failTogether},
		{"a missing image stops nothing", controlPlanePair.missImage},
		{"only a rollback goes back", controlPlanePair.upgradeAndGoBack},
		{"the steps for a lost quorum end with both nodes joined", controlPlanePair.recoverAndRejoin},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(controlPlanePair{first.For(t), second.For(t)}, t) }) {
			return
		}
	}
}

// storeAPIServerFlag replaces the API server's extra flags in the stored config.
func (p controlPlanePair) storeAPIServerFlag(name, value string) {
	p.second.WriteFile("/root/next.yaml", kubeadmDocument("ClusterConfiguration", fmt.Sprintf(`kubernetesVersion: v1.33.4
controlPlaneEndpoint: 10.77.0.200:6443
networking: {podSubnet: %s}
apiServer: {extraArgs: [{name: %s, value: %s}]}`, lab.PodSubnet, name, value)))
	p.second.Must("slipway", "init", "phase", "upload-config", "kubeadm", "--config", "/root/next.yaml")
}

func (p controlPlanePair) changeDuringQuestion(t *testing.T) {
	upgrade := p.first.Start("bash", "-c", `{ timeout 120 sh -c 'until [ -e /root/answer ]; do sleep 0.1; done'; echo y; } | slipway upgrade apply 1.34.3`)
	awaitPrinted(t, upgrade, "y/N")
	wantUntouched(t, p.first, func() {
		p.storeAPIServerFlag("shutdown-delay-duration", "8s")
		p.first.WriteFile("/root/answer", "")
		wantRefusal(t, upgrade.Wait(), "kubeadm-config has been changed since this command read it")
	})
	wantSuccess(t, p.first.Run("kubectl", "-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml"), "shutdown-delay-duration")
}

func (p controlPlanePair) restartTogether(t *testing.T) {
	runs := []*labtest.Process{p.first.Start("slipway", "reconfigure", "--yes"), p.second.Start("slipway", "reconfigure", "--yes")}
	waited := 0
	for _, run := range runs {
		result := run.Wait()
		wantSuccess(t, result, "Stopped kube-apiserver")
		waited += strings.Count(result.Stdout, "Waiting while")
	}
	if waited != 1 {
		t.Errorf("%d of the two nodes waited for the other", waited)
	}

	// The change that takes the delay away still meets a server that has it.
	p.storeAPIServerFlag("event-ttl", "2h")
	change := p.first.Start("slipway", "reconfigure", "--yes")
	awaitPrinted(t, change, "Stopped the kubelet")
	signalled := time.Now()
	awaitPrinted(t, change, "Stopped kube-apiserver")
	if served := time.Since(signalled); served < 7*time.Second {
		t.Errorf("the API server was gone after %s of its 8 seconds", served)
	}
	wantSuccess(t, change.Wait())
}

func (p controlPlanePair) failTogether(t *testing.T) {
	p.storeAPIServerFlag("bogus", "x")
	early := p.first.Start("slipway", "reconfigure", "--yes")
	awaitPrinted(t, early, "Stopped the kubelet")
	// With a kubeconfig for the load balancer, a call might go to the node that is down.
	p.second.Shell("sed 's/10.77.0.200/" + p.second.IP().String() + "/' /etc/kubernetes/admin.conf > /root/local.conf")
	late := p.second.Start("slipway", "reconfigure", "--yes", "--kubeconfig", "/root/local.conf")
	awaitPrinted(t, late, "Stopped the kubelet")
	wantSuccess(t, p.first.Run("kubectl", "--server=https://"+p.first.APIEndpoint(), "get", "--raw", "/readyz"))
	wantRefusal(t, early.Wait(), "back as it was")
	wantRefusal(t, late.Wait(), "back as it was")
	wantText(t, "the output of the second node", late.Stdout(), "Waiting while node1")
	p.storeAPIServerFlag("event-ttl", "2h")
}

// writeConfig gives the first node a file with the stored config, and more.
func (p controlPlanePair) writeConfig(more string) {
	p.first.WriteFile("/root/next.yaml", kubeadmDocument("ClusterConfiguration", fmt.Sprintf(`controlPlaneEndpoint: 10.77.0.200:6443
networking: {podSubnet: %s}
apiServer: {extraArgs: [{name: event-ttl, value: 2h}]}
%s`, lab.PodSubnet, more)))
}

func (p controlPlanePair) missImage(t *testing.T) {
	p.writeConfig("etcd: {local: {imageTag: 3.5.999-0}}")
	wantUntouched(t, p.first, func() {
		wantRefusal(t, p.first.Run("slipway", "reconfigure", "--yes", "--config", "/root/next.yaml"), "ImagePull", "etcd:3.5.999-0")
	})
}

func (p controlPlanePair) upgradeAndGoBack(t *testing.T) {
	wantSuccess(t, p.first.Run("slipway", "upgrade", "apply", "1.34.3", "--yes"), "Next, run `slipway upgrade node` on node2; only then install")
	p.writeConfig("")
	wantSuccess(t, p.first.Run("slipway", "reconfigure", "--yes", "--config", "/root/next.yaml"), "stays as it is until `slipway upgrade node` has run on node2")
	wantSuccess(t, p.first.Run("kubectl", "-n", "kube-system", "get", "daemonset", "kube-proxy", "-o", "wide"), `kube-proxy:v1\.33\.4`)
	wantSuccess(t, p.second.Run("slipway", "upgrade", "node"), "Next, install that version of the kubelet")
	p.first.Must("slipway", "upgrade", "rollback", "--yes")
	wantRefusal(t, p.second.Run("slipway", "upgrade", "node"), "would undo its last upgrade", "slipway upgrade rollback")
	wantText(t, "the API server's manifest", p.second.ReadFile(apiServerManifest), `kube-apiserver:v1\.34\.3`)
	wantSuccess(t, p.second.Run("slipway", "upgrade", "rollback", "--yes"), `back at Kubernetes v1\.33\.4`)
}

// The etcd that has stayed after the rollback is newer than that of the cluster's version.
func (p controlPlanePair) recoverAndRejoin(t *testing.T) {
	book := openRunbook(t, "etcd.md", "Lost quorum", "node3", "node2")
	book.on("each other control-plane machine where etcd still runs", p.second)
	memberExpect(t, p.first, "node1=false node2=false")
	book.on("the survivor", p.first)
	book.on("each other control-plane machine that is left", p.second)
	book.on("the survivor", p.first)
	wantSuccess(t, memberJoin(t, p.first, p.second), `this member gets 3\.6\.5-0 too`)
	memberExpect(t, p.second, "node1=true node2=true")
}

// While etcd waits for its database, the API server exits again and again. That is no reason to go back.
func TestAChangeWaitsForAnEtcdThatOpensSlowly(t *testing.T) {
	host := labtest.New(t).Node(1)
	host.Init("slipway")
	host.WriteFile("/root/next.yaml", kubeadmDocument("ClusterConfiguration", `networking: {podSubnet: `+lab.PodSubnet+`}
etcd: {local: {extraArgs: [{name: log-level, value: warn}]}}`))
	holder := host.Start("flock", "/var/lib/etcd/member/snap/db", "sleep", "65")
	wantSuccess(t, host.Run("slipway", "reconfigure", "--config", "/root/next.yaml", "--yes"), "Stopped etcd")
	select {
	case <-holder.Done():
		wantSuccess(t, holder.Wait())
	default:
		t.Error("etcd opened its database without waiting for the lock, so this proves nothing")
	}
}
