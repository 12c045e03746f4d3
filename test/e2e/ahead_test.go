//go:build e2e

package e2e

import (
	"testing"
	"time"

	"slipway/test/labtest"
)

// This controller manager is healthy, but cannot lead until the namespace of its Lease exists.
const heldControllers = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
controllerManager: {extraArgs: [{name: leader-elect-resource-namespace, value: held}]}
`

func TestInitGoesAheadOfTheControllerManager(t *testing.T) {
	l := labtest.New(t)
	controlPlane, worker := l.Node(1), l.Node(2)
	controlPlane.WriteFile("/root/config.yaml", heldControllers)
	cluster := controlPlane.Init("slipway", "--config", "/root/config.yaml")
	madeAhead := func() string {
		return controlPlane.Shell(`kubectl -n kube-system get pods -l k8s-app=kube-proxy --field-selector spec.nodeName=node1 -o jsonpath='{.items[*].metadata.uid}'
			kubectl -n kube-system get configmap kube-root-ca.crt -o jsonpath='{.data}'
			kubectl -n kube-public get configmap cluster-info -o jsonpath='{.data}'`).Stdout
	}

	controlPlane.Must("kubectl", "-n", "kube-system", "wait", "--for=condition=Ready", "pod", "-l", "k8s-app=kube-proxy", "--timeout=2m")
	wantOutput(t, controlPlane.Must("kubectl", "-n", "kube-system", "get", "pods", "-l", "k8s-app=kube-dns"), "No resources found")
	before := madeAhead()

	joining := worker.Start(cluster.WorkerCommand("slipway")...)
	labtest.Eventually(t, time.Minute, "the worker's request, which needs a signed cluster-info", func() error {
		return controlPlane.Run("sh", "-c", "kubectl get csr | grep system:bootstrap:").Err()
	})
	controlPlane.Must("kubectl", "create", "namespace", "held")
	wantSuccess(t, joining.Wait(), "has joined the cluster")
	controlPlane.AwaitReady("node1", "node2")
	controlPlane.Must("kubectl", "-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=2m")
	worker.AwaitDNS("10.96.0.10")
	if after := madeAhead(); after != before {
		t.Errorf("the controllers did not keep what init had made:\n%s\nbecame\n%s", before, after)
	}
}
