package cluster_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
	"slipway/internal/fixture"
)

// The first connection stands for the one that a load balancer gives to a sick API server.
func TestARetryLeavesASickServer(t *testing.T) {
	for name, sick := range map[string]http.HandlerFunc{
		"it times out": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusGatewayTimeout) },
		"it hangs":     func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			var guard sync.Mutex
			var connections []string
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				guard.Lock()
				connections = slices.Compact(append(connections, r.RemoteAddr))
				isFirst := r.RemoteAddr == connections[0]
				guard.Unlock()
				if isFirst {
					sick(w, r)
				}
			}))
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()

			h, _ := fixture.Host(t)
			endpoint := &clientapi.Cluster{Server: server.URL, CertificateAuthorityData: pki.EncodeCerts(server.Certificate())}
			client, err := cluster.Connect(h, kubeconfig.New("test", endpoint, "test", &clientapi.AuthInfo{}), 20*time.Second)
			fixture.Must(t, err)
			for range 3 {
				fixture.Must(t, client.Call(t.Context(), h, "an answer", client.Ping))
			}
			guard.Lock()
			defer guard.Unlock()
			if len(connections) != 2 {
				t.Errorf("want one connection to the sick server and one that lasts, got %q", connections)
			}
		})
	}
}
