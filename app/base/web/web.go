// Package web makes the HTTP requests that are no calls of a Kubernetes client.
package web

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Status is the error for any answer but 200.
type Status int

func (s Status) Error() string { return fmt.Sprintf("%d %s", int(s), http.StatusText(int(s))) }

// Get returns at most limit bytes of the answer, also with a Status. bearer may be empty.
func Get(ctx context.Context, client *http.Client, url, bearer string, timeout time.Duration, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, limit))
	if response.StatusCode != http.StatusOK {
		// The query may hold a secret.
		shown := *request.URL
		shown.RawQuery = ""
		err = fmt.Errorf("%s answers %w", shown.Redacted(), Status(response.StatusCode))
	}
	return body, err
}
