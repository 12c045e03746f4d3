package restore

import (
	"context"
	"errors"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/etcd"
	"slipway/app/node"
)

// checkEtcdHasRoom fails if the restored data fills etcd's quota. An etcd that does not answer is left to the caller's wait.
func (s *Restore) checkEtcdHasRoom(ctx context.Context, h *host.Host) error {
	if s.Node.EtcdDataDir() == "" {
		return nil
	}
	client, members, err := node.ExamineEtcd(ctx, h, s.Node, node.ShortTimeout)
	if err == nil {
		defer client.Close()
		return checkRoom(members, client.Local.Quota)
	}
	return nil
}

// checkRoom does not rely on the alarm: a few small writes may still fit, and only a later one raises it.
func checkRoom(members etcd.Members, quota int64) error {
	const fix = "raise quota-backend-bytes in etcd.local.extraArgs with `slipway reconfigure --config FILE`, then run this again"
	if members.Full() {
		return report.WithFix(errors.New("the restored etcd is full, and takes no writes"), fix)
	}
	if own, found := members.Own(); found && !own.Fits(quota) {
		return report.WithFix(errors.New("the restored etcd is full to within 2 MiB of its quota, and will soon take no writes"), fix)
	}
	return nil
}
