package cluster

import (
	"context"
	"net/http"
)

// readLimiter gives up on a read sooner than on a write, so that a server which hangs costs little.
type readLimiter struct{ next http.RoundTripper }

func limitingReads(next http.RoundTripper) http.RoundTripper { return readLimiter{next} }

func (r readLimiter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		return r.next.RoundTrip(request)
	}
	ctx, cancel := context.WithTimeout(request.Context(), readTimeout)
	// The body is read after this returns, so the context is left to run out.
	context.AfterFunc(ctx, cancel)
	return r.next.RoundTrip(request.WithContext(ctx))
}

// WrappedRoundTripper is how client-go reaches the transport to cancel a request.
func (r readLimiter) WrappedRoundTripper() http.RoundTripper { return r.next }
