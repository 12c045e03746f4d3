package restore

import (
	"strings"
	"testing"

	"slipway/app/client/etcd"
)

func TestARestoreNeedsRoomInEtcd(t *testing.T) {
	const quota = 25 << 20
	for _, test := range []struct {
		member etcd.Member
		want   string
	}{
		{etcd.Member{Own: true, DBSize: 22 << 20}, ""},
		{etcd.Member{Own: true, DBSize: quota - 100_000}, "will soon take no writes"},
		{etcd.Member{Own: true, DBSize: quota, Alarms: []etcd.Alarm{{Kind: etcd.NoSpace}}}, "is full, and takes no writes"},
	} {
		err := checkRoom(etcd.Members{test.member}, quota)
		if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %d bytes: got %v, want %q", test.member.DBSize, err, test.want)
		}
	}
}
