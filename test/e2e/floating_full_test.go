//go:build e2e && full

package e2e

import (
	"testing"
	"time"

	"slipway/test/labtest"
)

func TestAFloatingAddressAsTheEndpoint(t *testing.T) {
	const floating = "10.77.0.100"
	l := labtest.New(t)
	first, second := l.Node(1), l.Node(2)
	// This stands in for kube-vip, which claims the address once admin.conf lets it hold a lease.
	claim := first.Start("timeout", "180", "bash", "-c", `until kubectl --server https://`+first.APIEndpoint()+` -n kube-system get leases; do sleep 1; done
		ip address add `+floating+`/32 dev eth0`)
	cluster := first.Init("slipway", "--control-plane-endpoint", floating+":6443", "--upload-certs", "--certificate-key", labtest.CertificateKey)
	wantSuccess(t, claim.Wait())

	// The backup knows nothing of the node in which its cluster lives on.
	first.Must("slipway", "backup", "create", backupPath)
	cluster.JoinControlPlane("slipway", second)
	first.Must("slipway", "reset", "--force")
	first.Must("ip", "address", "del", floating+"/32", "dev", "eth0")
	second.Must("ip", "address", "add", floating+"/32", "dev", "eth0")
	labtest.Eventually(t, time.Minute, "the API at the moved address", func() error {
		return second.Run("kubectl", "get", "--raw", "/readyz").Err()
	})
	restore := []string{"slipway", "backup", "restore", backupPath, "--yes", "--roll-back", "--ignore-preflight-errors=all"}
	wantRefusal(t, first.Run(restore...), `still answers at https://10\.77\.0\.100:6443`, "join --control-plane")
	wantPresence(t, first, false, apiServerManifest, "/var/lib/etcd/member")
}
