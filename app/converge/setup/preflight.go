package setup

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/samber/lo"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/converge"
	"slipway/app/machine/manifest"
)

// DefaultKubeletPort is where a kubelet serves unless its config says otherwise.
const DefaultKubeletPort = 10250

// MachineChecks judge the machine by the kubelet's files as they will be written, with patches.
func (s *Setup) MachineChecks(ctx context.Context, h *host.Host) ([]preflight.Check, error) {
	settings, err := converge.KubeletSettings(ctx, h, s.Description)
	return preflight.Machine(s.Node, settings), err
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

// Examine runs the checks, and then makes sure of the images. difference explains a refusal on an established node.
func (s *Setup) Examine(ctx context.Context, h *host.Host, checks []preflight.Check, difference []string) error {
	registration := s.Node.Registration
	h.Log.Infof("Checking this machine")
	if err := preflight.Run(ctx, h, checks, registration.IgnorePreflightErrors); err != nil {
		return Refusal(err, difference)
	}
	if !s.Node.ControlPlane {
		return nil
	}
	return preflight.Images(ctx, h, registration.CRISocket, s.Node.Images(), registration.ImagePullPolicy,
		*registration.ImagePullSerial, registration.IgnorePreflightErrors)
}

// Refusal adds to a failed preflight how the node differs from the config.
func Refusal(err error, difference []string) error {
	if difference == nil {
		return err
	}
	return &report.Failure{
		// Preflight's own advice, to ignore the checks, is no good for a node that is in use.
		Err:      errors.New(err.Error() + "\nthis machine is a node already, and differs from the config"),
		Evidence: difference,
		Fix:      "to change a running node, use `slipway reconfigure`; to start again and lose what it holds, use `slipway reset`",
	}
}
