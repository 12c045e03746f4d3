package etcd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"path"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	apiwait "k8s.io/apimachinery/pkg/util/wait"

	"slipway/app/base/host"
	"slipway/app/base/wait"
)

const (
	// lockKey lies outside /registry, where Kubernetes keeps its objects. Its value names the holder.
	lockKey = "/slipway/v1/restart-lock"
	// lockLife is how long the lock outlives a holder that was killed.
	lockLife = time.Minute
	// askingPrefix begins the random part of a role whose maker may yet give way.
	askingPrefix = "asking-"
)

// lock is held through lockKey with a lease. An etcd with an alarm grants neither, but still stores roles, so
// there it is held through an empty role called lockKey/HOLDER/RANDOM, which a live holder keeps replacing.
// Whoever has made a claim of either kind holds the lock only if a second look finds no other.
type lock struct {
	*clientv3.Client
	holder string
	lease  clientv3.LeaseID
	role   string
	// firstSeen is when each role of another holder was.
	firstSeen map[string]time.Time
}

// claim is another node's claim to the lock. The zero claim is none.
type claim struct {
	holder string
	// asking is true until that node has found itself alone, and so may restart.
	asking bool
}

// Lock takes the cluster-wide right to restart control-plane components. It is kept in etcd itself,
// since the API may be down. A holder of the same name is an earlier run on this node, and gives way.
func (c *Client) Lock(ctx context.Context, h *host.Host, holder string, timeout time.Duration) (unlock func(), err error) {
	l := &lock{Client: c.etcd, holder: holder, firstSeen: map[string]time.Time{}}
	var announce sync.Once
	silent := wait.GracePeriod{Limit: c.timeout}
	err = wait.For(ctx, h.Log, "this node's turn to restart", timeout, func(ctx context.Context) error {
		other, err := l.try(ctx)
		if err != nil || other.holder == "" {
			// While etcd is away, a live holder cannot replace its role.
			clear(l.firstSeen)
			return silent.Check(err)
		}
		silent.Since = time.Time{}
		if other.asking {
			return fmt.Errorf("%s asks for %s too", other.holder, lockKey)
		}
		announce.Do(func() { h.Log.Infof("Waiting while %s restarts its control plane", other.holder) })
		return fmt.Errorf("%s holds %s", other.holder, lockKey)
	})
	if err != nil {
		return nil, err
	}
	held, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewing sync.WaitGroup
	renewing.Go(func() { apiwait.UntilWithContext(held, l.renew, lockLife/12) })
	return func() {
		stop()
		renewing.Wait()
		l.release(held)
	}, nil
}

// try returns the claim that is in the way, or none once the lock is this one's.
func (l *lock) try(ctx context.Context) (other claim, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*callTimeout)
	defer cancel()
	if other, err = l.rival(ctx); other.holder != "" || err != nil {
		return other, err
	}
	if err = l.claimKey(ctx); errors.Is(err, rpctypes.ErrNoSpace) || errors.Is(err, rpctypes.ErrCorrupt) {
		err = l.claimRole(ctx, askingPrefix)
	}
	if err == nil {
		other, err = l.rival(ctx)
	}
	if other.holder != "" || err != nil {
		l.release(ctx)
		// Two that gave way to each other must not meet again.
		time.Sleep(mathrand.N(200 * time.Millisecond))
	}
	return other, err
}

func (l *lock) claimKey(ctx context.Context) error {
	lease, err := l.Grant(ctx, int64(lockLife.Seconds()))
	if err != nil {
		return err
	}
	l.lease = lease.ID
	isFree := clientv3.Compare(clientv3.CreateRevision(lockKey), "=", 0)
	response, err := l.Txn(ctx).If(isFree).Then(clientv3.OpPut(lockKey, l.holder, clientv3.WithLease(l.lease))).Commit()
	if err == nil && !response.Succeeded {
		return errors.New("another node was quicker")
	}
	return err
}

func (l *lock) claimRole(ctx context.Context, prefix string) error {
	role := path.Join(lockKey, l.holder, prefix+rand.Text())
	_, err := l.RoleAdd(ctx, role)
	if err == nil {
		l.role = role
	}
	return err
}

// rival finds another node's claim, and prefers one that holds to one that asks. It removes this node's earlier claims, and the roles of holders that have died.
func (l *lock) rival(ctx context.Context) (other claim, err error) {
	switch key, err := l.Get(ctx, lockKey); {
	case errors.Is(err, rpctypes.ErrCorrupt), err == nil && len(key.Kvs) == 0:
	case err != nil:
		return claim{}, err
	case string(key.Kvs[0].Value) != l.holder:
		other = claim{holder: string(key.Kvs[0].Value)}
	case clientv3.LeaseID(key.Kvs[0].Lease) != l.lease:
		_, _ = l.Revoke(ctx, clientv3.LeaseID(key.Kvs[0].Lease))
	}
	list, err := l.RoleList(ctx)
	if errors.Is(err, rpctypes.ErrPermissionDenied) {
		return other, nil
	} else if err != nil {
		return claim{}, err
	}
	for _, role := range list.Roles {
		holder, isClaim := strings.CutPrefix(path.Dir(role), lockKey+"/")
		if l.firstSeen[role].IsZero() {
			l.firstSeen[role] = time.Now()
		}
		switch {
		case !isClaim || role == l.role:
		case holder == l.holder || time.Since(l.firstSeen[role]) > lockLife:
			_, _ = l.RoleDelete(ctx, role)
		case other.holder == "" || other.asking:
			other = claim{holder: holder, asking: strings.HasPrefix(path.Base(role), askingPrefix)}
		}
	}
	return other, nil
}

// renew shows that the holder lives. An attempt that fails is made up for by the next.
func (l *lock) renew(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if l.role == "" {
		_, _ = l.KeepAliveOnce(ctx, l.lease)
	} else if l.claimRole(ctx, "") == nil {
		_, _ = l.rival(ctx)
	}
}

// release gives up the claim. One that cannot be removed expires.
func (l *lock) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if l.lease != clientv3.NoLease {
		_, _ = l.Revoke(ctx, l.lease)
	}
	hadRole := l.role != ""
	if l.lease, l.role = clientv3.NoLease, ""; hadRole {
		_, _ = l.rival(ctx)
	}
}
