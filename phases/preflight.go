package phases

import (
	"context"
	"errors"
	"slices"

	"slipway/api/release"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/preflight"
	"slipway/app/report"
)

const defaultKubeletPort = 10250

// machineChecks judge the machine by the kubelet's files as they will be written, with patches.
func (s *setup) machineChecks(ctx context.Context, h *host.Host) ([]preflight.Check, error) {
	files, err := kubelet.Files(ctx, h.Trial(), s.node, s.patches)
	if err != nil {
		return nil, err
	}
	settings, err := kubelet.SettingsWith(ctx, h, files)
	return preflight.Machine(s.node, settings), err
}

// vacancy returns the checks that the ports and files of this node are nobody else's.
// An attempt that is resumed is their owner, but not of a data directory that is new to it.
func (s *setup) vacancy(more ...preflight.Check) []preflight.Check {
	if s.resuming() {
		if dir := localDataDir(s.node); dir != "" && dir != s.earlier.EtcdDataDir {
			return []preflight.Check{preflight.DirAvailable(dir)}
		}
		return nil
	}
	port := int32(defaultKubeletPort)
	if view, err := s.node.Kubelet.AsKubelet(); err == nil && view.Port != 0 {
		port = view.Port
	}
	checks := append(slices.Clone(more), preflight.PortFree("", port))
	for _, component := range components(s.node) {
		checks = append(checks, preflight.FileAvailable(manifest.Path(component)))
		for _, listener := range manifest.Ports(manifest.Render(s.node, component, manifest.Facts{})) {
			// Callers list the checks that they waive, and kubeadm has none for etcd's metrics.
			if component != release.Etcd || listener.Port != manifest.EtcdMetricsPort {
				checks = append(checks, preflight.PortFree(listener.Host, listener.Port))
			}
		}
	}
	if dir := localDataDir(s.node); dir != "" {
		checks = append(checks, preflight.DirAvailable(dir))
	}
	return checks
}

// examine runs the checks, and then makes sure of the images. difference explains a refusal on an established node.
func (s *setup) examine(ctx context.Context, h *host.Host, checks []preflight.Check, difference []string) error {
	registration := s.node.Registration
	h.Log.Infof("Checking this machine")
	if err := preflight.Run(ctx, h, checks, registration.IgnorePreflightErrors); err != nil {
		return refusal(err, difference)
	}
	if !s.node.ControlPlane {
		return nil
	}
	return preflight.Images(ctx, h, registration.CRISocket, s.node.Images(), registration.ImagePullPolicy,
		*registration.ImagePullSerial, registration.IgnorePreflightErrors)
}

// refusal adds to a failed preflight how the node differs from the config.
func refusal(err error, difference []string) error {
	if difference == nil {
		return err
	}
	return &report.Failure{
		// Preflight's own advice, to waive the checks, is no good for a node that is in use.
		Err:      errors.New(err.Error() + "\nthis machine is a node already, and differs from the config"),
		Evidence: difference,
		Fix:      "to change a running node, use `slipway reconfigure`; to start again and lose what it holds, use `slipway reset`",
	}
}

func checkRoot(ctx context.Context, h *host.Host, ignore []string) error {
	if h.DryRun() {
		return nil
	}
	return preflight.Run(ctx, h, []preflight.Check{preflight.Root()}, ignore)
}
