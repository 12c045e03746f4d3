package backup

import (
	"strings"
	"time"

	"slipway/app/base/report"
)

// Warn says what a sound backup still cannot do.
func (b *Backup) Warn(log *report.Log) {
	if b.Etcd == nil {
		log.Warnf("etcd is external, so the backup holds this node's files and none of the cluster's objects; back etcd up with its own tools")
	}
	if err := b.CheckKeys(); err != nil {
		log.Warnf("%v", err)
	}
	if expired := b.Expired(time.Now()); expired != nil {
		log.Warnf("certificates in the backup have expired: %s; a restore renews those whose CA is valid and has its key there", strings.Join(expired, ", "))
	}
}
