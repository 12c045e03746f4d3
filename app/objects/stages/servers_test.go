package stages

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
)

// listingTwo is a cluster with one control-plane Node, whose API's Service lists a second server for that many reads.
func listingTwo(t *testing.T, reads int64) (*host.Host, *cluster.Client) {
	t.Helper()
	var read atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		slice := discoveryv1.EndpointSlice{
			TypeMeta:  metav1.TypeMeta{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
			Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.1"}}},
		}
		if read.Add(1) <= reads {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{"192.0.2.2"}})
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(slice)
	}))
	t.Cleanup(server.Close)
	h := host.New(t.TempDir(), report.NewPrinter(io.Discard, io.Discard).Log(""))
	client, err := cluster.Connect(h, kubeconfig.New("c", &clientapi.Cluster{Server: server.URL}, "u", &clientapi.AuthInfo{}), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	return h, client
}

func TestAServerThatHasJustStoppedIsNoObstacle(t *testing.T) {
	h, client := listingTwo(t, 3)
	if err := CheckServersKnown(t.Context(), h, client, []Member{{ControlPlane: true}, {}}); err != nil {
		t.Error(err)
	}
}

func TestAServerWithoutANodeIsRefused(t *testing.T) {
	h, client := listingTwo(t, 1000)
	err := checkServerCount(t.Context(), h, client, 1, 50*time.Millisecond)
	if err == nil || report.Explain(err).Code != report.Refused || !strings.HasPrefix(err.Error(), "API servers run at 192.0.2.1, 192.0.2.2, but") {
		t.Errorf("got %v, want a refusal that names both servers", err)
	}
}
