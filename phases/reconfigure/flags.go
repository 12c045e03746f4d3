package reconfigure

import (
	"context"
	"fmt"
	"slices"

	"slipway/api"
	"slipway/api/validate"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubelet"
	"slipway/app/node/resolve"
)

func (s *Reconfigure) checkFlags(h *host.Host) error {
	for _, name := range []string{kubelet.NameFlag, kubelet.SocketFlag} {
		if s.SetFlags.Has(name) || slices.Contains(s.DropFlags, name) {
			return report.Refused.WithFix(fmt.Errorf("the kubelet's --%s cannot change on a running node", name), "reset the node, and join it again with the new value")
		}
	}
	if len(s.SetFlags)+len(s.DropFlags) > 0 && s.Config.Origins.Has(api.InitKind) {
		return report.Usage.WithFix(fmt.Errorf("the file's %s gives all of the kubelet's flags", api.InitKind), "put the flag into its kubeletExtraArgs")
	}
	return resolve.Report(h.Log, validate.KubeletFlags(s.SetFlags, s.Node.Release, api.Origin{Flag: "--kubelet-flag"}), api.Error)
}

// editFlags adds the file of the kubelet's flags to those that were rendered, if an edit changes it.
func (s *Reconfigure) editFlags(ctx context.Context, h *host.Host, files []host.File) ([]host.File, error) {
	if len(s.SetFlags)+len(s.DropFlags) == 0 {
		return files, nil
	}
	// Rendering may have added the node's name.
	rendered := h.Trial()
	if err := rendered.WriteFiles(ctx, files); err != nil {
		return nil, err
	}
	present, err := kubelet.ReadFlags(rendered)
	if err != nil {
		return nil, err
	}
	wanted := present.Without(s.DropFlags...).Override(s.SetFlags)
	if slices.Equal(wanted.Sorted(), present.Sorted()) {
		return files, nil
	}
	file, err := kubelet.EncodeFlags(wanted)
	return append(slices.DeleteFunc(files, func(other host.File) bool { return other.Path == file.Path }), file), err
}
