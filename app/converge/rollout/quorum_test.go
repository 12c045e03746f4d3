package rollout

import (
	"errors"
	"testing"

	"slipway/app/client/etcd"
)

func TestCanSpare(t *testing.T) {
	// The first member is this node's: + is a healthy voter, - one that is down, and l a learner.
	for cluster, want := range map[string]bool{
		"+": true, "++": true, "+++": true, "++-": false, "-++": true, "-+-": false, "++-l": false, "++++-": true, "+++--": false, "+++-": false,
	} {
		var members etcd.Members
		for i, state := range cluster {
			member := etcd.Member{ID: uint64(i), Learner: state == 'l'}
			if state == '-' {
				member.Problem = errors.New("down")
			}
			members = append(members, member)
		}
		if err := CanSpare(members, members[0]); (err == nil) != want {
			t.Errorf("%s: got %v", cluster, err)
		}
	}
}
