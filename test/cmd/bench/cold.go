package main

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"slipway/test/lab"
)

const (
	linkBytesPerSecond = 100e6 / 8
	linkBurst          = 64 << 10
)

var (
	coldRow      = row{name: "A cold start: `init`, pulling at 100 Mbit/s", unit: inSeconds}
	coldDNSRow   = row{name: "That, until the DNS Service answers", unit: inSeconds}
	coldFloorRow = row{name: "The link's time for the bytes that were pulled", unit: inSeconds}
)

// link is one limit for all that the registry sends.
type link struct {
	*rate.Limiter
	sent atomic.Int64
}

type slowWriter struct {
	http.ResponseWriter
	ctx  context.Context
	link *link
}

func (w slowWriter) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, linkBurst) {
		if err := w.link.WaitN(w.ctx, len(piece)); err != nil {
			return written, err
		}
		size, err := w.ResponseWriter.Write(piece)
		w.link.sent.Add(int64(size))
		if written += size; err != nil {
			return written, err
		}
	}
	return written, nil
}

// cold begins with a runtime that has no images.
func cold(ctx context.Context, t *trial) (err error) {
	registry, err := t.lab.ServeRegistry(ctx, newVersion)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, registry.Close()) }()
	slow := &link{Limiter: rate.NewLimiter(linkBytesPerSecond, linkBurst)}
	registry.Intercept(func(images http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { images.ServeHTTP(slowWriter{w, r.Context(), slow}, r) })
	})
	hosts, err := t.boot(ctx, 1, newVersion, lab.NoImages())
	if err != nil {
		return err
	}
	if err := hosts[0].UseMirror(registry); err != nil {
		return err
	}
	started := time.Now()
	if err := t.timed(ctx, coldRow, hosts[0], initArgs(newVersion)...); err != nil {
		return err
	}
	if err := awaitDNS(ctx, hosts[0]); err != nil {
		return err
	}
	t.record(coldDNSRow, time.Since(started).Seconds())
	t.record(coldFloorRow, float64(slow.sent.Load())/linkBytesPerSecond)
	return nil
}
