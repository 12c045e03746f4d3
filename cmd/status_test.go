package cmd

import (
	"testing"

	"slipway/api/output"
)

func TestTheHeadlineOfStatusPutsCausesFirst(t *testing.T) {
	node := func(name string, state output.NodeState, member *output.EtcdMember, problems int) output.NodeStatus {
		return output.NodeStatus{Name: name, State: state, Etcd: member, Problems: make([]output.Finding, problems)}
	}
	up, down, learner := &output.EtcdMember{Healthy: true}, &output.EtcdMember{}, &output.EtcdMember{Healthy: true, Learner: true}
	for want, status := range map[string]output.ClusterStatus{
		"There are problems on b.": {Nodes: []output.NodeStatus{node("a", output.NodeMember, up, 0), node("b", output.NodeMember, nil, 2)}},
		"No login to b. The API is down.": {APIProblem: "refused", Nodes: []output.NodeStatus{
			node("a", output.NodeMember, up, 0), node("b", output.NodeUnreachable, down, 1), node("c", output.NodeMember, up, 0),
		}},
		"No login to b. etcd has no quorum. The API is down. There are problems on a.": {APIProblem: "refused", Nodes: []output.NodeStatus{
			node("a", output.NodeMember, up, 1), node("b", output.NodeUnreachable, down, 1), node("c", output.NodeMember, learner, 0),
		}},
		"The API is down.": {APIProblem: "refused", Nodes: []output.NodeStatus{node("a", output.NodeMember, nil, 0), node("gone", output.NodeUnreachable, nil, 0)}},
	} {
		if got := statusHeadline(status); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
