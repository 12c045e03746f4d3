package fleet

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/app/fleet/remote"
)

func TestANodeIsAwaitedUntilKubernetesLetsPodsOntoIt(t *testing.T) {
	tainted := func(key string) remote.Node {
		return remote.Node{Ready: true, Taints: []corev1.Taint{{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}, {Key: key, Effect: corev1.TaintEffectNoExecute}}}
	}
	const stays = "it is Ready, but the controller manager has not removed the taint "
	for want, node := range map[string]remote.Node{
		"":                            tainted("ours"),
		"it is not Ready: no network": {NotReady: "no network"},
		stays + "node.kubernetes.io/not-ready:NoExecute":   tainted(corev1.TaintNodeNotReady),
		stays + "node.kubernetes.io/unreachable:NoExecute": tainted(corev1.TaintNodeUnreachable),
	} {
		if got := whyNoPods(node); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
