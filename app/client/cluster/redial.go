package cluster

import (
	"net/http"
	"sync/atomic"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// redialer makes a new connection after a failure. A load balancer chooses an API server for each
// connection, so retries on the old one would all go to a server that may have lost its etcd.
type redialer struct {
	next   http.RoundTripper
	failed atomic.Bool
}

func redialing(next http.RoundTripper) http.RoundTripper { return &redialer{next: next} }

func (r *redialer) RoundTrip(request *http.Request) (*http.Response, error) {
	// The connection is idle only once the failed response has been read.
	if r.failed.Swap(false) {
		utilnet.CloseIdleConnectionsFor(r.next)
	}
	response, err := r.next.RoundTrip(request)
	if err != nil || response.StatusCode >= http.StatusInternalServerError {
		r.failed.Store(true)
	}
	return response, err
}

// WrappedRoundTripper is how client-go reaches the transport to cancel a request.
func (r *redialer) WrappedRoundTripper() http.RoundTripper { return r.next }
