package cluster

import (
	"context"
	"net/http"
	"sync/atomic"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// transport gives up on a read sooner than on a write, so that a server which hangs costs little.
// It makes a new connection after a failure. A load balancer chooses an API server for each
// connection, so retries on the old one would all go to a server that may have lost its etcd.
type transport struct {
	next   http.RoundTripper
	failed atomic.Bool
}

func (t *transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method == http.MethodGet {
		ctx, cancel := context.WithTimeout(request.Context(), readTimeout)
		// The body is read after this returns, so the context is left to run out.
		context.AfterFunc(ctx, cancel)
		request = request.WithContext(ctx)
	}
	// The connection is idle only once the failed response has been read.
	if t.failed.Swap(false) {
		utilnet.CloseIdleConnectionsFor(t.next)
	}
	response, err := t.next.RoundTrip(request)
	if err != nil || response.StatusCode >= http.StatusInternalServerError {
		t.failed.Store(true)
	}
	return response, err
}

// WrappedRoundTripper is how client-go reaches the transport to cancel a request.
func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.next }
