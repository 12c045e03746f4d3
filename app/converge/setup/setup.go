// Package setup brings a machine up as a node. Init, join, a restore and a recovery share it.
package setup

import (
	"context"
	"slices"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/check/diagnose"
	"slipway/app/check/health"
	"slipway/app/client/etcd"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
	"slipway/app/machine/pki"
	"slipway/app/render"
	"slipway/app/saved/unfinished"
)

// Setup is a machine on its way to being a node.
type Setup struct {
	Node    *api.Node
	Patches *patch.Set
	Started time.Time
	// Earlier is the marker of an earlier attempt at the same whole command, or nil.
	Earlier *unfinished.Marker
	// hasRun means that a kubelet or an etcd had run here before this command.
	hasRun bool
}

// Survey finds out what earlier commands have left. dataDir is etcd's, if that is known yet.
func (s *Setup) Survey(h *host.Host, command string, whole bool, dataDir string) error {
	// A kubelet may keep its certificate elsewhere, or have lost it.
	hasKubelet := h.Exists(kubelet.ClientCert) || h.Exists(kubelet.ConfigFile) && h.Exists(kubeconfig.KubeletPath)
	s.Started, s.hasRun = time.Now(), hasKubelet || etcd.HasData(h, dataDir)
	marker, err := unfinished.Read(h)
	if marker != nil && marker.Command == command && whole {
		s.Earlier = marker
	}
	return err
}

// Resuming reports whether an earlier attempt at the same command did not finish.
func (s *Setup) Resuming() bool { return s.Earlier != nil }

// Established reports whether the node is somebody's, and may only be changed if they ignore the checks.
func (s *Setup) Established() bool { return s.hasRun && !s.Resuming() }

// Outdated replaces only the credentials of an attempt that never succeeded.
func (s *Setup) Outdated() pki.Outdated { return pki.Outdated(s.Resuming()) }

// MarkUnfinished returns the phase that records the attempt, unless the node is in use already.
func (s *Setup) MarkUnfinished(command string) func(context.Context, *host.Host) error {
	return func(ctx context.Context, h *host.Host) error {
		dataDir := s.Node.EtcdDataDir()
		if s.Established() || !s.Resuming() && etcd.HasData(h, dataDir) {
			return nil
		}
		if s.Resuming() && dataDir != s.Earlier.EtcdDataDir && etcd.HasData(h, dataDir) {
			dataDir = ""
		}
		return unfinished.Marker{
			Command: command, KubernetesVersion: s.Node.Release.String(),
			ServiceSubnet: s.Node.Cluster.Networking.ServiceSubnet, EtcdDataDir: dataDir,
		}.Write(ctx, h)
	}
}

// WriteManifest returns the phase that writes a component's manifest, if the node should have one.
func (s *Setup) WriteManifest(component release.Component) func(context.Context, *host.Host) error {
	return func(ctx context.Context, h *host.Host) error {
		if !slices.Contains(manifest.Components(s.Node), component) {
			return nil
		}
		return s.WritePod(ctx, h, component, manifest.Gather(h, s.Node))
	}
}

// WritePod writes a component's manifest, and makes etcd's directory before that.
func (s *Setup) WritePod(ctx context.Context, h *host.Host, component release.Component, facts manifest.Facts) error {
	if component == release.Etcd {
		if err := h.MakeDir(ctx, s.Node.EtcdDataDir(), 0o700); err != nil {
			return err
		}
	}
	pod, err := render.StaticPod(ctx, h, s.Node, s.Patches, component, facts)
	if err != nil {
		return err
	}
	return manifest.Write(ctx, h, component, pod)
}

// WriteKubeletFiles writes the kubelet's config and flags.
func (s *Setup) WriteKubeletFiles(ctx context.Context, h *host.Host) error {
	files, err := kubelet.Files(ctx, h, s.Node, s.Patches)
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

// StartKubelet also replaces the components of an earlier attempt whose files have been corrected since.
func (s *Setup) StartKubelet(ctx context.Context, h *host.Host, credentials ...string) error {
	if s.Resuming() {
		return rollout.Resume(ctx, h, s.Node, credentials...)
	}
	return kubelet.EnsureRunning(ctx, h, credentials...)
}

// Watching runs await while it watches the kubelet, the runtime and the components for a certain failure.
func (s *Setup) Watching(ctx context.Context, h *host.Host, watched []release.Component, await func(context.Context) error) error {
	return diagnose.During(ctx, h, diagnose.Scope{Socket: s.Node.Registration.CRISocket, Components: watched, Since: s.Started}, await)
}

// AwaitControlPlane waits until the kubelet and every component with a manifest are healthy.
func (s *Setup) AwaitControlPlane(ctx context.Context, h *host.Host) error {
	if h.DryRun() || !s.Node.ControlPlane {
		return nil
	}
	present := manifest.Present(h)
	return s.Watching(ctx, h, present, func(ctx context.Context) error {
		if err := health.AwaitKubelet(ctx, h, s.Node.Timeouts.KubeletHealthCheck.Duration); err != nil {
			return err
		}
		return health.Await(ctx, h, present, s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration)
	})
}
