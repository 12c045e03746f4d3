package cri

import (
	"context"
	"sync"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

const progressInterval = 10 * time.Second

// HasImage reports whether the runtime has an image already.
func (r *Runtime) HasImage(ctx context.Context, image string) (bool, error) {
	response, err := r.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}})
	return response.GetImage() != nil, err
}

// Pull fetches an image.
func (r *Runtime) Pull(ctx context.Context, h *host.Host, image string) error {
	return h.Apply(ctx, host.Change{Verb: host.Pull, Target: image}, func() error {
		defer h.Log.Awaiting("the pull of " + image)()
		defer reportProgress(h.Log, image)()
		_, err := r.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	})
}

// reportProgress prints a line now and then until done is called. CRI does not tell how much of an image has arrived.
func reportProgress(log *report.Log, image string) (done func()) {
	start, ticker, ended := time.Now(), time.NewTicker(progressInterval), make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for {
			select {
			case <-ended:
				return
			case now := <-ticker.C:
				log.Infof("Still pulling %s after %s", image, now.Sub(start).Round(time.Second))
			}
		}
	})
	return func() {
		ticker.Stop()
		close(ended)
		reporting.Wait()
	}
}
