package rollout

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cri"
	"slipway/app/machine/manifest"
)

const (
	// drainTime lets the API server answer what it has accepted. Open watches would hold it for a minute.
	drainTime = 2 * time.Second
	// etcdGrace is far more than etcd needs once no API server watches it: it is never meant to be killed.
	etcdGrace = 5 * time.Minute
)

// RemovePods stops components cleanly, etcd last, and removes their pods. Either the kubelet is
// stopped or their manifests are gone; otherwise it would start them again.
func RemovePods(ctx context.Context, h *host.Host, runtime *cri.Runtime, components []release.Component) error {
	return removePods(ctx, h, runtime, components, shutdownDelay(h))
}

// shutdownDelay is how long the API server goes on serving after its stop signal, so that a load balancer can notice.
func shutdownDelay(h *host.Host) time.Duration {
	pod, err := manifest.Read(h, release.APIServer)
	if err != nil {
		return 0
	}
	delay, _ := time.ParseDuration(manifest.Args(pod).Get("shutdown-delay-duration"))
	return max(delay, 0)
}

func removePods(ctx context.Context, h *host.Host, runtime *cri.Runtime, components []release.Component, apiServerDelay time.Duration) error {
	var stopping, removing errgroup.Group
	for _, component := range components {
		grace := drainTime
		if component == release.APIServer {
			grace += apiServerDelay
		}
		if component != release.Etcd {
			stopping.Go(func() error { return stop(ctx, h, runtime, component, grace) })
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

// toRestart returns what must go for the stale components to be replaced. An external etcd stays, even if it
// runs here. A local one takes the API server with it, whose watches would hold up its stop.
func toRestart(h *host.Host, node *api.Node, stale []release.Component) []release.Component {
	withEtcd := slices.Contains(stale, release.Etcd) && node.Cluster.Etcd.External == nil
	return slices.DeleteFunc(manifest.Present(h), func(component release.Component) bool {
		if component == release.Etcd {
			return !withEtcd
		}
		return !slices.Contains(stale, component) && (component != release.APIServer || !withEtcd)
	})
}
