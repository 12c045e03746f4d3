package etcd

import (
	"context"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/samber/lo/parallel"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/web"
)

const (
	// maintenanceTimeout is for the requests whose time grows with the database.
	maintenanceTimeout = 15 * time.Minute
	maxMetrics         = 4 << 20
)

var quotaMetric = regexp.MustCompile(`(?m)^etcd_server_quota_backend_bytes (\S+)`)

// WithQuotas completes the result of Examine: before 3.6, a member gives its quota only among its metrics.
func (c *Client) WithQuotas(ctx context.Context, members Members) Members {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: c.tls, DisableKeepAlives: true}}
	return parallel.Map(members, func(member Member, _ int) Member {
		if member.Answers && member.Quota == 0 {
			metrics, _ := web.Get(ctx, client, member.ClientURLs[0]+"/metrics", "", callTimeout, maxMetrics)
			if match := quotaMetric.FindSubmatch(metrics); match != nil {
				quota, _ := strconv.ParseFloat(string(match[1]), 64)
				member.Quota = int64(quota)
			}
		}
		if member.Quota < 0 {
			member.Quota = math.MaxInt64
		}
		return member
	})
}

// Revision is that of the cluster's last write.
func (c *Client) Revision(ctx context.Context, h *host.Host) (revision int64, err error) {
	err = c.retry(ctx, h, "etcd's revision", func(ctx context.Context) error {
		response, err := c.etcd.Get(ctx, lockKey, clientv3.WithCountOnly())
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision, err
}

// Compact drops the whole cluster's history before a revision, and returns when this member has freed its pages.
// A member waits for that even if another has been asked first.
func (c *Client) Compact(ctx context.Context, h *host.Host, member Member, revision int64) error {
	return c.maintain(ctx, h, host.Compact, member, func(ctx context.Context, direct *clientv3.Client) error {
		_, err := direct.Compact(ctx, revision, clientv3.WithCompactPhysical())
		return report.Except(err, rpctypes.ErrCompacted)
	})
}

// Defragment has a member write its database anew, without the free pages. It serves nobody meanwhile.
func (c *Client) Defragment(ctx context.Context, h *host.Host, member Member) error {
	return c.maintain(ctx, h, host.Defragment, member, func(ctx context.Context, direct *clientv3.Client) error {
		_, err := etcdserverpb.NewMaintenanceClient(direct.ActiveConnection()).Defragment(ctx, &etcdserverpb.DefragmentRequest{})
		return err
	})
}

// maintain asks once, since a member goes on with such work when its client has given up.
func (c *Client) maintain(ctx context.Context, h *host.Host, verb host.Verb, member Member, request func(context.Context, *clientv3.Client) error) error {
	return h.Apply(ctx, host.Change{Verb: verb, Target: "etcd member " + member.Label()}, func() error {
		direct, err := c.dial(member.ClientURLs[0])
		if err != nil {
			return err
		}
		defer direct.Close()
		ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
		defer cancel()
		return request(ctx, direct)
	})
}

// ClearAlarms lets etcd take writes again, if no alarm of another kind is left, nor one that spare is true of.
// A member that is still over its quota raises its alarm anew at the next write.
func (c *Client) ClearAlarms(ctx context.Context, h *host.Host, kind string, spare func(raiserID uint64) bool) error {
	return c.apply(ctx, h, host.Remove, "etcd's "+kind+" alarm", "etcd to clear its alarm", func(ctx context.Context) error {
		raised, err := c.etcd.AlarmList(ctx)
		for i := 0; err == nil && i < len(raised.Alarms); i++ {
			if alarm := raised.Alarms[i]; alarm.Alarm.String() == kind && (spare == nil || !spare(alarm.MemberID)) {
				_, err = c.etcd.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm))
			}
		}
		return err
	})
}
