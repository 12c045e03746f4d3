package etcd

import (
	"context"
	"fmt"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"slipway/app/base/host"
	"slipway/app/base/wait"
)

const (
	// lockKey lies outside /registry, where Kubernetes keeps its objects. Its value names the holder.
	lockKey = "/slipway/v1/restart-lock"
	// lockSeconds is how long the lock outlives a holder that was killed.
	lockSeconds = 60
)

// Lock takes the cluster-wide right to restart a member or an API server. It is kept in etcd
// itself, since the API may be down. A holder of the same name is an earlier run on this node, and gives way.
func (c *Client) Lock(ctx context.Context, h *host.Host, holder string, timeout time.Duration) (unlock func(), err error) {
	var lease *clientv3.LeaseGrantResponse
	if err := c.change(ctx, h, "a lease from etcd", func(ctx context.Context) (err error) {
		lease, err = c.etcd.Grant(ctx, lockSeconds)
		return err
	}); err != nil {
		return nil, err
	}
	alive, stop := context.WithCancel(context.WithoutCancel(ctx))
	unlock = func() {
		stop()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		defer cancel()
		// A lease that cannot be revoked expires.
		_, _ = c.etcd.Revoke(ctx, lease.ID)
	}
	if _, err = c.etcd.KeepAlive(alive, lease.ID); err == nil {
		var announce sync.Once
		err = wait.For(ctx, h.Log, "this node's turn to restart", timeout, func(ctx context.Context) error {
			other, err := c.tryLock(ctx, holder, lease.ID)
			if err != nil || other == "" {
				return err
			}
			announce.Do(func() { h.Log.Infof("Waiting while %s restarts its etcd member or API server", other) })
			return fmt.Errorf("%s holds %s", other, lockKey)
		})
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// tryLock returns the other holder, or "" once the lock is this one's.
func (c *Client) tryLock(ctx context.Context, holder string, lease clientv3.LeaseID) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	take := []clientv3.Op{clientv3.OpPut(lockKey, holder, clientv3.WithLease(lease))}
	takeOver := clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Value(lockKey), "=", holder)}, take, []clientv3.Op{clientv3.OpGet(lockKey)})
	response, err := c.etcd.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(lockKey), "=", 0)).Then(take...).Else(takeOver).Commit()
	if err != nil || response.Succeeded {
		return "", err
	}
	if inner := response.Responses[0].GetResponseTxn(); !inner.Succeeded {
		return string(inner.Responses[0].GetResponseRange().Kvs[0].Value), nil
	}
	return "", nil
}
