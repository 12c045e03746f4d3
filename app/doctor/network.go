package doctor

import (
	"context"

	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/machine/network"
)

func (e *exam) checkPodNetwork(ctx context.Context) []output.Finding {
	info, err := e.runtime()
	switch {
	case err != nil:
		return []output.Finding{found(Unknown, "the runtime does not answer")}
	case info.NetworkProblem != "":
		missing := found(Problem, "there is no pod network, so the Node stays NotReady and CoreDNS does not start").
			WithFix("install a network add-on; if there is one, see why its pod on this node has not written a config to /etc/cni/net.d")
		missing.Evidence = []string{info.NetworkProblem}
		return []output.Finding{missing}
	}
	return orOK(e.unenforcedPolicies(ctx), "the runtime has a network for pods")
}

// unenforcedPolicies needs a control-plane node's rights. The API accepts a policy whether or not anything enforces it.
func (e *exam) unenforcedPolicies(ctx context.Context) []output.Finding {
	if others, _ := network.OtherCNIConfigs(e.Host); len(others) > 0 || !e.Exists(network.FlannelConfig) || e.pods[release.APIServer] == nil {
		return nil
	}
	stored, err := e.stored()
	var names []string
	if err == nil {
		names, err = stored.client.NetworkPolicies(ctx, e.Silently())
	}
	if err != nil {
		return []output.Finding{found(Unknown, "cannot tell whether the cluster has a NetworkPolicy, which flannel would not enforce: %v", err)}
	}
	if len(names) == 0 {
		return nil
	}
	return []output.Finding{found(Warning, "flannel enforces no NetworkPolicy, so these restrict no traffic: %s", report.List(names)).
		WithFix("unless you have added a program that enforces them, such as kube-network-policies, install one, or use a pod network that does")}
}
