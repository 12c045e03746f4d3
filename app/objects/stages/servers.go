package stages

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
)

// staleListing is how long the API's Service may still list a server that was reset or has moved:
// its lease lasts 15 seconds, and the other servers rewrite the list every 10. The rest is for a busy cluster.
const staleListing = 40 * time.Second

// CheckServersKnown fails if an API server serves that is no Node's, and so would never be waited for.
func CheckServersKnown(ctx context.Context, h *host.Host, client *cluster.Client, members []Member) error {
	return checkServerCount(ctx, h, client, lo.CountBy(members, func(member Member) bool { return member.ControlPlane }), staleListing)
}

func checkServerCount(ctx context.Context, h *host.Host, client *cluster.Client, known int, patience time.Duration) error {
	stale := wait.GracePeriod{Limit: patience}
	return wait.For(ctx, h.Log, "a stopped API server to leave the API's Service", patience+time.Minute, func(context.Context) error {
		servers := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes", Namespace: metav1.NamespaceDefault}}
		if _, err := client.Get(ctx, h, servers); err != nil || len(servers.Endpoints) <= known {
			return wait.Fatal(err)
		}
		addresses := lo.FlatMap(servers.Endpoints, func(each discoveryv1.Endpoint, _ int) []string { return each.Addresses })
		return stale.Check(report.Refused.WithFix(fmt.Errorf("API servers run at %s, but the cluster has only %d control-plane Nodes", strings.Join(addresses, ", "), known),
			"restart the kubelet of the one whose Node is missing, or reset that machine"))
	})
}
