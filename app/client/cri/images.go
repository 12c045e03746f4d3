package cri

import (
	"context"
	"time"

	apiwait "k8s.io/apimachinery/pkg/util/wait"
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
		ctx, done := context.WithCancel(ctx)
		defer done()
		go reportProgress(ctx, h.Log, image)
		_, err := r.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	})
}

// reportProgress prints a line now and then until ctx ends. CRI does not tell how much of an image has arrived.
func reportProgress(ctx context.Context, log *report.Log, image string) {
	start := time.Now()
	_ = apiwait.PollUntilContextCancel(ctx, progressInterval, false, func(context.Context) (bool, error) {
		log.Infof("Still pulling %s after %s", image, time.Since(start).Round(time.Second))
		return false, nil
	})
}
