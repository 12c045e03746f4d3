package health

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"slipway/internal/fixture"
)

func TestOneFailedCheckDoesNotMeanThatNobodyIsServed(t *testing.T) {
	unready := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	for name, test := range map[string]struct {
		failure  http.HandlerFunc
		failures int32
		want     bool
	}{
		"unready for a moment": {unready, 3, true},
		"slow once":            {silent, 1, true},
		"unready for good":     {unready, 1 << 30, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, _ := fixture.Host(t)
			serve := func() *httptest.Server {
				var asked atomic.Int32
				server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if asked.Add(1) <= test.failures {
						test.failure(w, r)
					}
				}))
				t.Cleanup(server.Close)
				return server
			}
			probe := &Probe{URL: serve().URL, client: newClient(nil)}
			if got := probe.Serves(t.Context(), h.Log); got != test.want {
				t.Errorf("Serves = %t", got)
			}
			server, trusted := serve(), x509.NewCertPool()
			trusted.AddCert(server.Certificate())
			if got := ClusterServes(t.Context(), h.Log, server.URL, trusted); got != test.want {
				t.Errorf("ClusterServes = %t", got)
			}
		})
	}
}
