package rollout

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/api/release"
	"slipway/app/cri"
	"slipway/app/host"
	"slipway/app/manifest"
)

const (
	// drainTime lets the API server answer what it has accepted. Open watches would hold it for a minute.
	drainTime = 2 * time.Second
	// etcdGrace is far more than etcd needs once no API server watches it: it is never meant to be killed.
	etcdGrace = 5 * time.Minute
)

// Retire stops components cleanly, etcd last, and removes their pods. Either the kubelet is
// stopped or their manifests are gone; otherwise it would start them again.
func Retire(ctx context.Context, h *host.Host, runtime *cri.Runtime, components []release.Component) error {
	var stopping, removing errgroup.Group
	for _, component := range components {
		if component != release.Etcd {
			stopping.Go(func() error { return stop(ctx, h, runtime, component, drainTime) })
		}
	}
	if err := stopping.Wait(); err != nil {
		return err
	}
	for _, component := range components {
		removing.Go(func() error {
			if component == release.Etcd {
				if err := stop(ctx, h, runtime, component, etcdGrace); err != nil {
					return err
				}
			}
			pods, err := runtime.StaticPods(ctx, component)
			if err != nil {
				return err
			}
			for _, pod := range pods {
				if err := runtime.Remove(ctx, h, pod); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return removing.Wait()
}

func stop(ctx context.Context, h *host.Host, runtime *cri.Runtime, component release.Component, grace time.Duration) error {
	containers, err := runtime.Containers(ctx, component)
	if err != nil {
		return err
	}
	for _, container := range containers {
		if container.Running {
			if err := runtime.Stop(ctx, h, container, grace); err != nil {
				return err
			}
		}
	}
	return nil
}

// withDependents adds the API server to a list that has etcd, whose stop its watches would hold up.
func withDependents(h *host.Host, components []release.Component) []release.Component {
	return slices.DeleteFunc(manifest.Present(h), func(component release.Component) bool {
		return !slices.Contains(components, component) && (component != release.APIServer || !slices.Contains(components, release.Etcd))
	})
}
