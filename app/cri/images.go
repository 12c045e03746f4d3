package cri

import (
	"context"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/app/host"
)

// HasImage reports whether the runtime has an image already.
func (r *Runtime) HasImage(ctx context.Context, image string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := r.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: image}})
	if err != nil {
		return false, r.failed(err)
	}
	return response.GetImage() != nil, nil
}

// Pull fetches an image.
func (r *Runtime) Pull(ctx context.Context, h *host.Host, image string) error {
	return h.Apply(ctx, host.Change{Verb: host.Pull, Target: image}, func() error {
		defer h.Log.Awaiting("the pull of " + image)()
		_, err := r.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	})
}
