package etcd

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// fullEtcd stores roles and nothing else. A write takes time, so that two nodes that start together see each other's claim.
type fullEtcd struct {
	clientv3.KV
	clientv3.Lease
	clientv3.Auth
	mutex sync.Mutex
	roles []string
}

func (*fullEtcd) Get(context.Context, string, ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return &clientv3.GetResponse{}, nil
}

func (*fullEtcd) Grant(context.Context, int64) (*clientv3.LeaseGrantResponse, error) {
	return nil, rpctypes.ErrNoSpace
}

func (e *fullEtcd) write(change func()) {
	time.Sleep(time.Millisecond)
	e.mutex.Lock()
	change()
	e.mutex.Unlock()
	time.Sleep(time.Millisecond)
}

func (e *fullEtcd) RoleAdd(_ context.Context, role string) (*clientv3.AuthRoleAddResponse, error) {
	e.write(func() { e.roles = append(e.roles, role) })
	return &clientv3.AuthRoleAddResponse{}, nil
}

func (e *fullEtcd) RoleDelete(_ context.Context, role string) (*clientv3.AuthRoleDeleteResponse, error) {
	e.write(func() { e.roles = slices.DeleteFunc(e.roles, func(each string) bool { return each == role }) })
	return &clientv3.AuthRoleDeleteResponse{}, nil
}

func (e *fullEtcd) RoleList(context.Context) (*clientv3.AuthRoleListResponse, error) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return &clientv3.AuthRoleListResponse{Roles: slices.Clone(e.roles)}, nil
}

// lockAs returns what the node printed before it got the lock.
func (e *fullEtcd) lockAs(t *testing.T, node string) (printed string, unlock func()) {
	t.Helper()
	var stdout strings.Builder
	h := host.New(t.TempDir(), report.NewPrinter(&stdout, io.Discard).Log(""))
	client := &Client{etcd: &clientv3.Client{KV: e, Lease: e, Auth: e}, timeout: time.Minute}
	unlock, err := client.Lock(t.Context(), h, node, time.Hour)
	if err != nil {
		t.Error(err)
		return "", func() {}
	}
	return stdout.String(), unlock
}

func TestOfTwoThatAskAtOnceOnlyTheSecondSaysThatItWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		etcd := &fullEtcd{}
		var nodes sync.WaitGroup
		var began, ended atomic.Int32
		for _, node := range []string{"node1", "node2"} {
			nodes.Go(func() {
				printed, unlock := etcd.lockAs(t, node)
				defer unlock()
				turn := began.Add(1)
				if waited := strings.Contains(printed, "Waiting while"); waited != (turn == 2) {
					t.Errorf("%s had turn %d, and printed %q", node, turn, printed)
				}
				if ended.Load() != turn-1 {
					t.Errorf("%s got the lock while the other had it", node)
				}
				time.Sleep(2 * lockLife)
				ended.Add(1)
			})
		}
		nodes.Wait()
		if len(etcd.roles) > 0 {
			t.Errorf("the claims %v were left", etcd.roles)
		}
	})
}

func TestTheClaimOfANodeThatWasKilledCountsUntilItExpires(t *testing.T) {
	for name, announced := range map[string]bool{"RANDOM": true, askingPrefix + "RANDOM": false} {
		synctest.Test(t, func(t *testing.T) {
			etcd, start := &fullEtcd{roles: []string{lockKey + "/node2/" + name}}, time.Now()
			printed, unlock := etcd.lockAs(t, "node1")
			defer unlock()
			if waited := time.Since(start); waited < lockLife || strings.Contains(printed, "Waiting while node2") != announced {
				t.Errorf("behind the role %s, the node waited %s and printed %q", name, waited, printed)
			}
		})
	}
}
