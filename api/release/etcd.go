package release

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// EtcdVersion is an etcd release, as an image tag or a member names it.
type EtcdVersion struct {
	*version.Version
}

var (
	etcd36 = version.MajorMinor(3, 6)
	etcd37 = version.MajorMinor(3, 7)
	// etcdReadyToLeave holds, by minor, the patch that etcd asks for before the next minor.
	etcdReadyToLeave = map[uint]*version.Version{5: version.MustParse("3.5.32"), 6: version.MustParse("3.6.11")}
	// MinExternalEtcd is the oldest external etcd that every version in the table can use.
	MinExternalEtcd = EtcdVersion{version.MustParse("3.5.11")}
)

// ParseEtcd reads a version or tag such as 3.6.5-0 or v3.6.5. The image revision is ignored.
func ParseEtcd(tag string) (EtcdVersion, error) {
	v, err := version.ParseGeneric(tag)
	if err != nil {
		return EtcdVersion{}, fmt.Errorf("%q is not an etcd version such as 3.6.5-0", tag)
	}
	return EtcdVersion{v}, nil
}

// HasFeatureGates reports whether etcd takes --feature-gates, and flags without "experimental-".
func (e EtcdVersion) HasFeatureGates() bool { return e.AtLeast(etcd36) }

// Refuses reports whether this etcd exits when it is given the flag.
func (e EtcdVersion) Refuses(flag string) bool {
	if !e.HasFeatureGates() {
		return flag == "feature-gates" || slices.Contains(etcdFlagsSince36, flag)
	}
	if flag == "enable-v2" || flag == "experimental-enable-v2v3" || flag == "proxy" || strings.HasPrefix(flag, "proxy-") {
		return true
	}
	return e.AtLeast(etcd37) && (strings.HasPrefix(flag, "experimental-") || flag == "discovery" || flag == "discovery-proxy")
}

// Clash returns what takes the place of an experimental flag in etcd 3.6, if that is given too. etcd refuses the pair.
// valueOf returns the value of a flag, and whether it is given.
func (e EtcdVersion) Clash(flag string, valueOf func(flag string) (string, bool)) (successor string, clashes bool) {
	plain, isExperimental := strings.CutPrefix(flag, "experimental-")
	if !isExperimental || !e.HasFeatureGates() {
		return "", false
	}
	if gate, isGate := etcdGatesSince36[plain]; isGate {
		gates, _ := valueOf("feature-gates")
		return "feature-gates", strings.Contains(gates, gate)
	}
	_, given := valueOf(plain)
	return plain, given && slices.Contains(etcdFlagsSince36, plain)
}

// WantedBefore returns the patch that etcd wants every member to run before it moves to target,
// if e falls short of it.
func (e EtcdVersion) WantedBefore(target EtcdVersion) (EtcdVersion, bool) {
	wanted, known := etcdReadyToLeave[e.Minor()]
	return EtcdVersion{wanted}, known && target.Minor() > e.Minor() && e.LessThan(wanted)
}

// etcdFlagsSince36 need the prefix "experimental-" in etcd 3.5.
var etcdFlagsSince36 = []string{
	"bootstrap-defrag-threshold-megabytes", "compact-hash-check-time", "compaction-batch-limit",
	"compaction-sleep-interval", "corrupt-check-time", "downgrade-check-time", "enable-distributed-tracing",
	"distributed-tracing-address", "distributed-tracing-instance-id", "distributed-tracing-sampling-rate",
	"distributed-tracing-service-name", "memory-mlock", "peer-skip-client-san-verification",
	"snapshot-catchup-entries", "warning-apply-duration", "warning-unary-request-duration",
	"watch-progress-notify-interval",
}

// etcdGatesSince36 holds the gates by the flags, less "experimental-", that they replace.
var etcdGatesSince36 = map[string]string{
	"compact-hash-check-enabled": "CompactHashCheck", "enable-lease-checkpoint": "LeaseCheckpoint",
	"enable-lease-checkpoint-persist": "LeaseCheckpointPersist", "initial-corrupt-check": "InitialCorruptCheck",
	"stop-grpc-service-on-defrag": "StopGRPCServiceOnDefrag", "txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
}
