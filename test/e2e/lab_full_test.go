//go:build e2e && full

package e2e

import (
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestLabRunsEveryKubeadm(t *testing.T) {
	t.Parallel()
	for _, version := range lab.Versions() {
		t.Run(version, func(t *testing.T) {
			host := labtest.New(t).Boot(1, lab.WithVersion(version))
			host.InstallPodNetwork()
			host.Init("kubeadm")
			host.AwaitDNS("10.96.0.10")

			served, err := host.Client().ServerVersion()
			if err != nil || served.GitVersion != "v"+version {
				t.Errorf("the API server is %v (error: %v)", served, err)
			}
		})
	}
}

func TestLabRunsAnIPv6ClusterThroughAPowerCut(t *testing.T) {
	l := labtest.New(t)
	controlPlane, worker := l.Boot(1, lab.IPv6Only()), l.Boot(2, lab.IPv6Only())
	controlPlane.InstallPodNetwork()
	worker.InstallPodNetwork()
	controlPlane.Init("kubeadm", "--control-plane-endpoint", l.LoadBalancer(controlPlane), "--service-cidr", "fd00:10:96::/112").JoinWorker("kubeadm", worker)
	controlPlane.AwaitReady("node1", "node2")
	worker.AwaitDNS("fd00:10:96::a")

	controlPlane.PowerOff()
	controlPlane.PowerOn()

	labtest.Eventually(t, 2*time.Minute, "the API to take a pod", func() error {
		return controlPlane.Run("kubectl", "run", "probe", "--image", lab.BusyboxImage).Err()
	})
	labtest.Eventually(t, 3*time.Minute, "the pod to resolve a name", func() error {
		lookup := controlPlane.Run("kubectl", "exec", "probe", "--", "nslookup", "-type=AAAA", "kubernetes.default.svc.cluster.local")
		if lookup.Code == 0 && !strings.Contains(lookup.Stdout, "fd00:10:96::1") {
			t.Errorf("wrong answer: %s", lookup)
		}
		return lookup.Err()
	})
}
