package join

import (
	"context"
	"errors"
	"strings"
	"time"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/health"
	"slipway/app/client/cri"
	"slipway/app/client/etcd"
)

// answerTime is how long a learner that has caught up may take to answer before it counts as stuck.
const answerTime = 400 * time.Millisecond

// learner is this node's etcd member before it has a vote.
//
// Etcd serves clients once it has seen its own announcement in the log. From 3.6 a new member begins with a snapshot, and
// if the announcement is inside that, the member waits seven seconds and announces itself again. A restart takes under two.
type learner struct {
	h       *host.Host
	etcd    *etcd.Client
	runtime *cri.Runtime
	// stuck is the run that has to end, and restarted means that one has.
	stuck     *cri.Container
	restarted bool
}

// checkServes succeeds only if the member serves clients and will keep running, so that it is safe to give it a vote.
func (l *learner) checkServes(ctx context.Context) error {
	if l.stuck == nil && !l.restarted && l.isStuck(ctx) {
		// The kubelet waits ten seconds before any restart but the first.
		if runs, _ := l.runtime.Containers(ctx, release.Etcd); len(runs) > 0 && runs[0].Running && runs[0].Attempt == 0 {
			l.stuck = &runs[0]
		}
	}
	if l.stuck == nil {
		return l.etcd.CheckLocalServes(ctx)
	}
	if err := l.runtime.Stop(ctx, l.h, *l.stuck, 0); err != nil {
		return err
	}
	l.stuck, l.restarted = nil, true
	return errors.New("it has missed its own announcement, and is being restarted")
}

// isStuck is false for a member that is still receiving its data, which a restart would make it begin again.
func (l *learner) isStuck(ctx context.Context) bool {
	probe, err := health.For(l.h, release.Etcd)
	if err != nil || !strings.HasSuffix(probe.URL, "/readyz") {
		return false
	}
	// The whole of /readyz fails for any learner. This part passes once the member has all that the leader has.
	if probe.URL += "/linearizable_read"; probe.Check(ctx) != nil {
		return false
	}
	brief, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	return l.etcd.CheckLocalServes(brief) != nil && ctx.Err() == nil
}
