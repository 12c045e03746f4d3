package cmd

import (
	"testing"

	"slipway/api/output"
)

func TestTheHeadlineOfStatusPutsCausesFirst(t *testing.T) {
	node := func(name string, state output.NodeState, problems int) output.NodeStatus {
		return output.NodeStatus{Name: name, State: state, Problems: make([]output.Finding, problems)}
	}
	for want, status := range map[string]output.ClusterStatus{
		"There are problems on b.": {Nodes: []output.NodeStatus{node("a", output.NodeMember, 0), node("b", output.NodeMember, 2)}},
		"No login to b. The API is down.": {APIProblem: "refused", EtcdHasQuorum: new(true), Nodes: []output.NodeStatus{
			node("a", output.NodeMember, 0), node("b", output.NodeUnreachable, 1),
		}},
		"No login to b. etcd has no quorum. The API is down. There are problems on a.": {APIProblem: "refused", EtcdHasQuorum: new(false), Nodes: []output.NodeStatus{
			node("a", output.NodeMember, 1), node("b", output.NodeUnreachable, 1),
		}},
		"The API is down.": {APIProblem: "refused", Nodes: []output.NodeStatus{node("a", output.NodeMember, 0), node("gone", output.NodeUnreachable, 0)}},
	} {
		if got := statusHeadline(status); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
