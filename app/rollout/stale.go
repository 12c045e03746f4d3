// Package rollout is the one way to restart control-plane components.
package rollout

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/api"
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

// Stale lists the components whose process is older than its manifest or than a file that it reads.
// That is decided from the machine's state, so a killed run's restart is not lost.
func Stale(ctx context.Context, h *host.Host, runtime *cri.Runtime) ([]release.Component, error) {
	return staleBy(ctx, h, runtime, nil)
}

// staleBy is Stale for only some files, unless those are nil.
func staleBy(ctx context.Context, h *host.Host, runtime *cri.Runtime, files []string) ([]release.Component, error) {
	var stale []release.Component
	for _, component := range manifest.Present(h) {
		containers, err := runtime.Containers(ctx, component)
		if err != nil {
			return nil, err
		}
		changed := lastChange(h, component, files)
		for i, container := range containers {
			if (container.Running || i == 0) && changed.After(container.Created) {
				stale = append(stale, component)
				break
			}
		}
	}
	return stale, nil
}

func lastChange(h *host.Host, component release.Component, only []string) time.Time {
	inputs := []string{manifest.Path(component)}
	if pod, err := manifest.Read(h, component); err == nil {
		inputs = append(inputs, manifest.InputFiles(pod)...)
	}
	var last time.Time
	for _, path := range inputs {
		if changed := h.ModTime(path); changed.After(last) && (only == nil || slices.Contains(only, path)) {
			last = changed
		}
	}
	return last
}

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

// WithDependents adds the API server to a list that has etcd, whose stop its watches would hold up.
func WithDependents(h *host.Host, components []release.Component) []release.Component {
	return slices.DeleteFunc(manifest.Present(h), func(component release.Component) bool {
		return !slices.Contains(components, component) && (component != release.APIServer || !slices.Contains(components, release.Etcd))
	})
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

// Running returns a component's running container, or nil. A runtime that does not answer has none.
func Running(ctx context.Context, h *host.Host, node *api.Node, component release.Component) *cri.Container {
	runtime, err := cri.Dial(h, node.Registration.CRISocket)
	if err != nil {
		return nil
	}
	defer runtime.Close()
	containers, _ := runtime.Containers(ctx, component)
	if index := slices.IndexFunc(containers, func(c cri.Container) bool { return c.Running }); index >= 0 {
		return &containers[index]
	}
	return nil
}
