//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestMixedClusterMadeByKubeadm(t *testing.T) {
	mixedCluster{maker: "kubeadm", guest: "slipway", deaths: 1}.run(t)
}

// mixedCluster is made by one tool and joined by the other. Each reads keys that the other
// uploaded, and resets nodes that the other joined.
type mixedCluster struct {
	maker, guest string
	hosts        []lab.Option
	initFlags    []string
	// deaths is how many control-plane hosts lose their power, one after the other.
	deaths int
	// whole makes further checks while all nodes are there.
	whole func(worker *labtest.Host)
}

func (m mixedCluster) run(t *testing.T) {
	maker, guest := m.maker, m.guest
	l := labtest.New(t)
	node := func(number int) *labtest.Host { return l.Node(number, m.hosts...) }
	controlPlanes, worker := []*labtest.Host{node(1), node(2), node(3)}, node(4)
	first, second, third := controlPlanes[0], controlPlanes[1], controlPlanes[2]

	cluster := l.InitHA(maker, controlPlanes, m.initFlags...)
	writer := first.StartWriter()
	joining := worker.Start(cluster.WorkerCommand(guest)...)
	cluster.JoinControlPlane(guest, second)
	wantSuccess(t, joining.Wait())

	key := lastLine(second.Must(guest, "init", "phase", "upload-certs", "--upload-certs", "--config", writeVersionConfig(second)).Stdout)
	printed := second.Must(guest, "token", "create", "--print-join-command")
	third.Must(third.JoinCommand(maker, printed, "--control-plane", "--certificate-key", key)...)
	awaitEtcdVoters(t, first, "node1", "node2", "node3")
	first.AwaitReady("node1", "node2", "node3", "node4")
	wantSuccess(t, first.Run("kubectl", "get", "nodes", "-l", "node-role.kubernetes.io/control-plane", "-o", "name"), "^node/node1\nnode/node2\nnode/node3\n$")

	if m.whole != nil {
		m.whole(worker)
	}

	for _, victim := range controlPlanes[:m.deaths] {
		for _, host := range controlPlanes {
			awaitLocalAPI(t, host)
		}
		victim.PowerOff()
		writer.AwaitWrites(10)
		victim.PowerOn()
	}
	for _, host := range controlPlanes {
		awaitLocalAPI(t, host)
	}

	third.Must(guest, "reset", "--force")
	awaitEtcdVoters(t, first, "node1", "node2")
	second.Must(maker, "reset", "--force")
	awaitEtcdVoters(t, first, "node1")
	worker.Must(maker, "reset", "--force")
	for _, host := range []*labtest.Host{second, third, worker} {
		wantSuccess(t, host.Run("find", "/etc/kubernetes", "/var/lib/kubelet", "-type", "f"), "^$")
		wantPresence(t, host, false, "/var/lib/etcd/member")
	}
	writer.AwaitWrites(1)
	writer.Verify(first)
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndex(text, "\n")+1:]
}

// writeVersionConfig keeps kubeadm from asking the internet for a version.
func writeVersionConfig(host *labtest.Host) (path string) {
	host.WriteFile("/root/version.yaml", kubeadmDocument("ClusterConfiguration", "kubernetesVersion: "+host.KubeletVersion()))
	return "/root/version.yaml"
}

func awaitLocalAPI(t *testing.T, host *labtest.Host) {
	t.Helper()
	labtest.Eventually(t, 3*time.Minute, "the API server of "+host.Name(), func() error {
		return host.Run("curl", "-fsS", "--max-time", "5", "--cacert", "/etc/kubernetes/pki/ca.crt", "https://"+host.APIEndpoint()+"/readyz").Err()
	})
}
