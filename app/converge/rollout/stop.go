// Package rollout stops and replaces pods. It knows how, and package converge decides whether.
package rollout

import (
	"cmp"
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cri"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
)

const (
	// drainTime lets the API server answer what it has accepted. Open watches would hold it for a minute.
	drainTime = 2 * time.Second
	// etcdGrace is far more than etcd needs once no API server watches it: it is never meant to be killed.
	etcdGrace = 5 * time.Minute
)

// Stop is the one way to take components down: it stops the kubelet, runs between unless that is nil, and removes their pods.
// A running kubelet would give each its whole grace period, and then hold the new pod back for having the old one's name.
func Stop(ctx context.Context, h *host.Host, runtime *cri.Runtime, components []release.Component, between func() error) error {
	// The API server that is running has the delay of a manifest that between may replace.
	var delay time.Duration
	if pod, err := manifest.Read(h, release.APIServer); err == nil {
		delay, _ = time.ParseDuration(manifest.Args(pod).Get("shutdown-delay-duration"))
	}
	err := kubelet.Stop(ctx, h)
	if err == nil && between != nil {
		err = between()
	}
	if err != nil {
		return err
	}
	var stopping, removing errgroup.Group
	for _, component := range components {
		grace := drainTime
		if component == release.APIServer {
			grace += max(delay, 0)
		}
		if component != release.Etcd {
			stopping.Go(func() error { return stop(ctx, h, runtime, component, grace) })
		}
	}
	if err := stopping.Wait(); err != nil {
		return err
	}
	for _, component := range components {
		removing.Go(func() error { return remove(ctx, h, runtime, component) })
	}
	return removing.Wait()
}

// remove first stops etcd, which goes last.
func remove(ctx context.Context, h *host.Host, runtime *cri.Runtime, component release.Component) error {
	if component == release.Etcd {
		if err := stop(ctx, h, runtime, component, etcdGrace); err != nil {
			return err
		}
	}
	pods, err := runtime.StaticPods(ctx, component)
	for _, pod := range pods {
		err = cmp.Or(err, runtime.Remove(ctx, h, pod))
	}
	return err
}

func stop(ctx context.Context, h *host.Host, runtime *cri.Runtime, component release.Component, grace time.Duration) error {
	containers, err := runtime.Containers(ctx, component)
	for _, container := range containers {
		if container.Running {
			err = cmp.Or(err, runtime.Stop(ctx, h, container, grace))
		}
	}
	return err
}
