package phases

import (
	"context"
	"slices"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/diagnose"
	"slipway/app/etcd"
	"slipway/app/health"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/patch"
	"slipway/app/pki"
	"slipway/app/rollout"
	"slipway/app/unfinished"
)

// setup is what init and join have in common: a machine on its way to being a node.
type setup struct {
	node    *api.Node
	patches *patch.Set
	started time.Time
	// earlier is the marker of an earlier attempt at the same whole command, or nil.
	earlier *unfinished.Marker
	// hasRun means that a kubelet or an etcd had run here before this command.
	hasRun bool
}

// survey finds out what earlier commands have left. dataDir is etcd's, if that is known yet.
func (s *setup) survey(h *host.Host, command string, whole bool, dataDir string) error {
	// A kubelet may keep its certificate elsewhere, or have lost it.
	hasKubelet := h.Exists(kubelet.ClientCert) || h.Exists(kubelet.ConfigFile) && h.Exists(kubeletKubeconfig)
	s.started, s.hasRun = time.Now(), hasKubelet || etcd.HasData(h, dataDir)
	marker, err := unfinished.Read(h)
	if marker != nil && marker.Command == command && whole {
		s.earlier = marker
	}
	return err
}

func (s *setup) resuming() bool { return s.earlier != nil }

// established reports whether the node is somebody's, and may only be changed by their waiver.
func (s *setup) established() bool { return s.hasRun && !s.resuming() }

// outdated replaces only the credentials of an attempt that never succeeded.
func (s *setup) outdated() pki.Outdated { return pki.Outdated(s.resuming()) }

func (s *setup) markUnfinished(command string) Step {
	return func(ctx context.Context, h *host.Host) error {
		dataDir := localDataDir(s.node)
		if s.established() || !s.resuming() && etcd.HasData(h, dataDir) {
			return nil
		}
		if s.resuming() && dataDir != s.earlier.EtcdDataDir && etcd.HasData(h, dataDir) {
			dataDir = ""
		}
		return unfinished.Marker{
			Command: command, KubernetesVersion: s.node.Release.String(),
			ServiceSubnet: s.node.Cluster.Networking.ServiceSubnet, EtcdDataDir: dataDir,
		}.Write(ctx, h)
	}
}

func (s *setup) writeManifest(component release.Component) Step {
	return func(ctx context.Context, h *host.Host) error {
		if !slices.Contains(components(s.node), component) {
			return nil
		}
		return s.writePod(ctx, h, component, manifest.Gather(h, s.node))
	}
}

func (s *setup) writePod(ctx context.Context, h *host.Host, component release.Component, facts manifest.Facts) error {
	if component == release.Etcd {
		if err := h.MakeDir(ctx, localDataDir(s.node), 0o700); err != nil {
			return err
		}
	}
	pod, err := staticPod(ctx, h, s.node, s.patches, component, facts)
	if err != nil {
		return err
	}
	return manifest.Write(ctx, h, component, pod)
}

func (s *setup) writeKubeletFiles(ctx context.Context, h *host.Host) error {
	files, err := kubelet.Files(ctx, h, s.node, s.patches)
	if err != nil {
		return err
	}
	// The kubelet only watches a directory that exists when it starts.
	for _, dir := range []string{manifest.Dir, kubelet.Dir} {
		if err := h.MakeDir(ctx, dir, 0o700); err != nil {
			return err
		}
	}
	return h.WriteFiles(ctx, files)
}

// startKubelet also replaces the components of an earlier attempt whose files have been corrected since.
func (s *setup) startKubelet(ctx context.Context, h *host.Host, credentials ...string) error {
	if s.resuming() {
		return rollout.Resume(ctx, h, s.node, credentials...)
	}
	return kubelet.EnsureRunning(ctx, h, credentials...)
}

// watching runs await while it watches the kubelet, the runtime and the components for a certain failure.
func (s *setup) watching(ctx context.Context, h *host.Host, watched []release.Component, await func(context.Context) error) error {
	return diagnose.During(ctx, h, diagnose.Scope{Socket: s.node.Registration.CRISocket, Components: watched, Since: s.started}, await)
}

func (s *setup) awaitControlPlane(ctx context.Context, h *host.Host) error {
	if h.DryRun() || !s.node.ControlPlane {
		return nil
	}
	present := manifest.Present(h)
	return s.watching(ctx, h, present, func(ctx context.Context) error {
		if err := health.AwaitKubelet(ctx, h, s.node.Timeouts.KubeletHealthCheck.Duration); err != nil {
			return err
		}
		return health.Await(ctx, h, present, s.node.Timeouts.ControlPlaneComponentHealthCheck.Duration)
	})
}
