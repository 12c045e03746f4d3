package kubelet

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	kubeletapi "k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/machine/patch"
)

// Files returns the kubelet's files for a node that is being set up. The config file comes last:
// some units start the kubelet as soon as it exists.
func Files(ctx context.Context, h *host.Host, node *api.Node, patches *patch.Set) ([]host.File, error) {
	files, view, err := ConfigFiles(ctx, h, node, patches)
	if err != nil {
		return nil, err
	}
	hostname, err := Hostname()
	if err != nil {
		return nil, err
	}
	args := Flags(node, hostname, view.RegisterWithTaints)
	// The taints count only at registration, and kubeadm does not pass them on a control plane.
	if current, err := ReadFlags(h); err == nil && h.Exists(ClientCert) && !current.Has(TaintsFlag) && node.ControlPlane {
		args = args.Without(TaintsFlag)
	}
	flags, err := FlagsFileFor(h, args)
	return append([]host.File{flags}, files...), err
}

// FlagsFileFor returns the environment file for args, or the one on disk if it only differs in order.
func FlagsFileFor(h *host.Host, args api.Args) (host.File, error) {
	if current, err := ReadFlags(h); err == nil && slices.Equal(current.Sorted(), args.Sorted()) {
		data, err := h.ReadFile(FlagsFile)
		return host.File{Path: FlagsFile, Data: data, Mode: host.Public}, err
	}
	return EncodeFlags(args)
}

// ConfigFiles returns the instance file, if this version has one, then the config file and its meaning.
func ConfigFiles(ctx context.Context, h *host.Host, node *api.Node, patches *patch.Set) ([]host.File, *kubeletapi.KubeletConfiguration, error) {
	doc, err := Shared(node)
	if err != nil {
		return nil, nil, err
	}
	if doc, err = patches.Kubelet(h.Log, doc); err != nil {
		return nil, nil, err
	}
	if doc, err = localize(doc, node, usesResolved(ctx, h)); err != nil {
		return nil, nil, err
	}
	view, err := doc.AsKubelet()
	if err != nil {
		return nil, nil, err
	}
	config := host.File{Path: ConfigFile, Mode: host.Public}
	if config.Data, err = doc.YAML(); err != nil {
		return nil, nil, err
	}
	if current, err := h.ReadFile(ConfigFile); err == nil && SameConfig(current, config.Data) {
		config.Data = current
	}
	if !node.Gate(release.NodeLocalCRISocket) {
		return []host.File{config}, view, nil
	}
	instance := host.File{Path: InstanceFile, Mode: host.Public, Data: fmt.Appendf(nil, "containerRuntimeEndpoint: %q\n", node.Registration.CRISocket)}
	return []host.File{instance, config}, view, nil
}

// SameConfig reports whether two config files differ only in layout and spelling, such as 2m0s for 120s.
// If either has a field that this build does not know, spelling counts.
func SameConfig(a, b []byte) bool {
	var viewA, viewB kubeletapi.KubeletConfiguration
	if yaml.UnmarshalStrict(a, &viewA) == nil && yaml.UnmarshalStrict(b, &viewB) == nil && equality.Semantic.DeepEqual(viewA, viewB) {
		return true
	}
	docA, errA := api.ParseDocument(a)
	docB, errB := api.ParseDocument(b)
	return errA == nil && errB == nil && equality.Semantic.DeepEqual(docA.Fields(), docB.Fields())
}

// ReadConfig returns the meaning of the config file on disk.
func ReadConfig(h *host.Host) (*kubeletapi.KubeletConfiguration, error) {
	return readView(h, ConfigFile)
}

// Socket returns the CRI socket that this node's files name, or "".
func Socket(h *host.Host) string {
	if args, err := ReadFlags(h); err == nil && args.Has(SocketFlag) {
		return args.Get(SocketFlag)
	}
	for _, path := range []string{InstanceFile, ConfigFile} {
		if view, err := readView(h, path); err == nil && view.ContainerRuntimeEndpoint != "" {
			return view.ContainerRuntimeEndpoint
		}
	}
	return ""
}

func readView(h *host.Host, path string) (*kubeletapi.KubeletConfiguration, error) {
	data, err := h.ReadFile(path)
	if err != nil {
		return nil, err
	}
	doc, err := api.ParseDocument(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return doc.AsKubelet()
}

func usesResolved(ctx context.Context, h *host.Host) bool {
	if !h.Exists(resolvedConf) {
		return false
	}
	service, err := h.Service(ctx, "systemd-resolved")
	return err == nil && service.Running
}
