// Package setup brings a machine up as a node. Init, join, a restore and a recovery share it.
package setup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/diagnose"
	"slipway/app/check/preflight"
	"slipway/app/client/etcd"
	"slipway/app/converge"
	"slipway/app/machine/failover"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/objects/certshare"
	"slipway/app/saved/unfinished"
)

// Setup is a machine on its way to being a node.
type Setup struct {
	node.Description
	Started time.Time
	// Earlier is the marker of an earlier attempt at the same whole command, or nil.
	Earlier *unfinished.Marker
	// hasRun means that a kubelet or an etcd had run here before this command.
	hasRun bool
	whole  bool
	// hasProxy means that the one for API failover was installed before this command.
	hasProxy bool
}

// Survey loads the patches, and finds out what earlier commands have left. dataDir is etcd's, if that is known yet.
func (s *Setup) Survey(h *host.Host, command string, whole bool, patches api.Patches, dataDir string) error {
	if err := s.Recall(h, patches); err != nil {
		return err
	}
	// Unlike a later change, a setup takes no proxy settings from the manifests.
	s.whole, s.ProxyEnv, s.hasProxy = whole, manifest.ProxyEnv(), failover.Installed(h)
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
		s.noteFormerName(h)
		return unfinished.Marker{
			Command: command, KubernetesVersion: s.Node.Release.String(), FormerNames: lo.FromPtr(s.Earlier).FormerNames,
			ServiceSubnet: s.Node.Cluster.Networking.ServiceSubnet, EtcdDataDir: dataDir,
		}.Write(ctx, h)
	}
}

// MarkFinished records what the node was made from, and that it is somebody's from now on.
func (s *Setup) MarkFinished(ctx context.Context, h *host.Host) error {
	if err := s.Remember(ctx, h); err != nil {
		return err
	}
	return unfinished.Remove(ctx, h)
}

// Writing returns the phase that writes the files of those components that the node should have, of which the kubelet may be one.
func (s *Setup) Writing(wanted ...release.Component) func(context.Context, *host.Host) error {
	return func(ctx context.Context, h *host.Host) error {
		own := append(slices.Clone(manifest.Components(s.Node)), release.Kubelet)
		components := slices.DeleteFunc(slices.Clone(wanted), func(each release.Component) bool { return !slices.Contains(own, each) })
		for _, component := range components {
			// The kubelet only watches a directory that exists when it starts.
			dir := map[release.Component]string{release.Etcd: s.Node.EtcdDataDir(), release.Kubelet: kubelet.Dir}[component]
			if err := errors.Join(h.MakeDir(ctx, cmp.Or(dir, manifest.Dir), 0o700), h.MakeDir(ctx, manifest.Dir, 0o700)); err != nil {
				return err
			}
		}
		files, err := converge.Render(ctx, h, s.Description, components...)
		if err == nil {
			// As with kubeadm, a single phase writes what it is told to, since that is how a manifest is repaired.
			if plan, err := (&converge.Change{Description: s.Description}).Plan(ctx, h, files); err == nil && s.hasRun && plan.Refuse(converge.Data) != nil {
				h.Log.Warnf("%s", strings.Join(plan.Reasons(converge.Data), "; "))
			}

			err = h.WriteFiles(ctx, files)
		}
		// A single phase knows the node's patches only if it is given them, or if the node is new.
		if isNew := !s.hasRun && slices.Contains(components, release.Kubelet); err != nil || s.whole || !s.PatchesGiven && !isNew {
			return err
		}
		return s.Remember(ctx, h)
	}
}

// StartFailover gives a control-plane node its proxy, if the cluster uses API failover.
func (s *Setup) StartFailover(ctx context.Context, h *host.Host) error {
	if !s.Node.UsesFailover() {
		return nil
	}
	return failover.Ensure(ctx, h, lo.Ternary(s.Node.Local.AdvertiseAddress == "", "", s.Node.LocalEndpoint().String()))
}

// StartKubelet also replaces the components of an earlier attempt whose files have been corrected since.
func (s *Setup) StartKubelet(ctx context.Context, h *host.Host, credentials ...string) error {
	if s.Resuming() {
		return (&converge.Change{Description: s.Description}).Resume(ctx, h, credentials...)
	}
	return kubelet.EnsureRunning(ctx, h, credentials...)
}

// Watching runs await while it watches the kubelet, the runtime and the components for a certain failure.
func (s *Setup) Watching(ctx context.Context, h *host.Host, watched []release.Component, await func(context.Context) error) error {
	return diagnose.During(ctx, h, diagnose.Scope{Socket: s.Node.Registration.CRISocket, Components: watched, Since: s.Started}, await)
}

// Awaiting is Watching for an await that changes nothing, and that a dry run therefore leaves out.
func (s *Setup) Awaiting(ctx context.Context, h *host.Host, watched []release.Component, await func(context.Context) error) error {
	if h.DryRun() {
		return nil
	}
	return s.Watching(ctx, h, watched, await)
}

// AwaitControlPlane waits until the kubelet and every component with a manifest are healthy.
func (s *Setup) AwaitControlPlane(ctx context.Context, h *host.Host) error {
	if !s.Node.ControlPlane {
		return nil
	}
	return converge.Await(ctx, h, s.Node, s.Started, manifest.Present(h), s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration)
}

// DefaultKubeletPort is where a kubelet serves unless its config says otherwise.
const DefaultKubeletPort = 10250

// MachineChecks judge the machine by the kubelet's files as they will be written, with patches.
func (s *Setup) MachineChecks(ctx context.Context, h *host.Host) ([]preflight.Check, error) {
	settings, err := converge.KubeletSettings(ctx, h, s.Description)
	return preflight.Machine(s.Node, settings), err
}

// NeededFiles lists what the control plane's pods need from the host, besides what init and join make or fetch.
func (s *Setup) NeededFiles(ctx context.Context, h *host.Host) (paths []string, err error) {
	files, err := converge.Render(ctx, h.Trial(), s.Description, manifest.Components(s.Node)...)
	for _, file := range files {
		if pod, err := manifest.Parse(file.Data); err == nil {
			paths = append(paths, manifest.NeededFiles(pod, pki.Dir(s.Node.Cluster.CertificatesDir))...)
		}
	}
	shared := lo.Map(certshare.Files(&s.Node.Cluster), func(file certshare.Shared, _ int) string { return file.Path })
	return lo.Without(lo.Uniq(paths), shared...), err
}

// PortAndFileChecks returns the checks that the ports and files of this node are nobody else's.
// An attempt that is resumed is their owner, but not of a data directory that is new to it.
func (s *Setup) PortAndFileChecks(more ...preflight.Check) []preflight.Check {
	if s.Resuming() {
		if dir := s.Node.EtcdDataDir(); dir != "" && dir != s.Earlier.EtcdDataDir {
			return []preflight.Check{preflight.DirAvailable(dir)}
		}
		return nil
	}
	// A document that cannot be read has been refused before.
	view, _ := s.Node.Kubelet.AsKubelet()
	port := cmp.Or(lo.FromPtr(view).Port, DefaultKubeletPort)
	checks := append(slices.Clone(more), preflight.PortFree("", port))
	if s.Node.UsesFailover() && !s.hasProxy {
		checks = append(checks, preflight.PortFree(s.Node.ClusterEndpoint().Host, s.Node.ClusterEndpoint().Port))
	}
	for _, component := range manifest.Components(s.Node) {
		checks = append(checks, preflight.FileAvailable(manifest.Path(component)))
		for _, listener := range manifest.Ports(manifest.Render(s.Node, component, manifest.Facts{})) {
			// Callers list the checks that they ignore, and kubeadm has none for etcd's metrics.
			if component != release.Etcd || listener.Port != manifest.EtcdMetricsPort {
				checks = append(checks, preflight.PortFree(listener.Host, listener.Port))
			}
		}
	}
	if dir := s.Node.EtcdDataDir(); dir != "" {
		checks = append(checks, preflight.DirAvailable(dir))
	}
	return checks
}

// Examine runs the checks, and then makes sure of the node's images and any more. difference explains a refusal on an established node.
func (s *Setup) Examine(ctx context.Context, h *host.Host, checks []preflight.Check, difference []string, moreImages ...string) error {
	registration := s.Node.Registration
	h.Log.Infof("Checking this machine")
	if err := preflight.Run(ctx, h, checks, registration.IgnorePreflightErrors); err != nil {
		return Refusal(err, difference)
	}
	if !s.Node.ControlPlane {
		return nil
	}
	return preflight.Images(ctx, h, registration.CRISocket, append(s.Node.Images(), moreImages...), registration.ImagePullPolicy,
		registration.PullsSerially(), registration.IgnorePreflightErrors)
}

// Refusal adds to a failed preflight how the node differs from the config.
func Refusal(err error, difference []string) error {
	if difference == nil {
		return err
	}
	return &report.Failure{
		// Preflight's own advice, to ignore the checks, is no good for a node that is in use.
		Err:      errors.New(err.Error() + "\nthis machine is a node already, and differs from the config"),
		Code:     report.PreflightFailed,
		Evidence: difference,
		Fix:      "to change a running node, use `slipway reconfigure`; to start again and lose what it holds, use `slipway reset`",
	}
}
