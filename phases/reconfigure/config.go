package reconfigure

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/converge"
	"slipway/app/machine/encryption"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/node/resolve"
)

// merge lays each document of the file over the stored one. What a file leaves to the machine stays as it is.
func (s *Reconfigure) merge(h *host.Host) error {
	cfg, node := s.Config, *s.stored
	s.Node, node.Patches, node.Timeouts = &node, cfg.Init.Patches, cfg.Init.Timeouts
	if err := s.checkFlags(h); err != nil {
		return err
	}
	if (s.fromFile() || cfg.Origins.Has(api.InitKind)) && !node.ControlPlane {
		return report.WithFix(errors.New("only a control-plane node takes a config file"), "run this there, and then `slipway reconfigure` here")
	}
	if cfg.Origins.Has(api.ClusterKind) {
		node.Cluster = *cfg.Cluster
		if version := node.Cluster.KubernetesVersion; version == "" || release.IsLabel(version) || "v"+version == s.stored.Release.String() {
			node.Cluster.KubernetesVersion = s.stored.Release.String()
		}
		// `secrets encrypt` has set this flag, of which a file from before knows nothing.
		if encryption.IsManaged(&s.stored.Cluster) && !node.Cluster.APIServer.ExtraArgs.Has(encryption.Flag) {
			if err := encryption.Manage(&node.Cluster); err != nil {
				return err
			}
		}
		// An add-on that init was told to skip is somebody else's, unless the file asks for it.
		if !cfg.Origins.Names(api.ClusterKind, "dns.disabled") {
			node.Cluster.DNS.Disabled = s.stored.Cluster.DNS.Disabled
		}
		if !cfg.Origins.Names(api.ClusterKind, "proxy.disabled") {
			node.Cluster.Proxy.Disabled = s.stored.Cluster.Proxy.Disabled
		}
	}
	if cfg.Kubelet != nil {
		node.Kubelet = cfg.Kubelet
	}
	node.Proxy = cfg.Proxy
	own := cfg.Init
	own.NodeRegistration.Name = cmp.Or(own.NodeRegistration.Name, node.Registration.Name)
	own.NodeRegistration.CRISocket = cmp.Or(own.NodeRegistration.CRISocket, node.Registration.CRISocket)
	if slices.Contains([]string{"", "0.0.0.0", "::"}, own.LocalAPIEndpoint.AdvertiseAddress) {
		own.LocalAPIEndpoint.AdvertiseAddress = node.Local.AdvertiseAddress
	}
	if !cfg.Origins.Names(api.InitKind, "localAPIEndpoint.bindPort") {
		own.LocalAPIEndpoint.BindPort = cmp.Or(node.Local.BindPort, api.DefaultBindPort)
	}
	if cfg.Origins.Has(api.InitKind) {
		// These say who the node is, and may have come from the flags of init or join.
		identity := slices.DeleteFunc(slices.Clone(node.Registration.KubeletExtraArgs), func(arg api.Arg) bool { return !slices.Contains(identityFlags, arg.Name) })
		node.Registration, node.Local = own.NodeRegistration, own.LocalAPIEndpoint
		node.Registration.KubeletExtraArgs = identity.Override(own.NodeRegistration.KubeletExtraArgs)
	}
	if !s.fromFile() && !cfg.Origins.Has(api.InitKind) {
		return nil
	}
	// The tokens are init's business.
	own.BootstrapTokens = nil
	return resolve.Validate(h, &api.Config{Init: own, Cluster: &node.Cluster, Kubelet: node.Kubelet, Proxy: node.Proxy, Origins: cfg.Origins})
}

var identityFlags = []string{
	kubelet.NameFlag, "node-ip", "provider-id", "cloud-provider", "tls-cert-file", "tls-private-key-file", "rotate-server-certificates",
}

// fixed is a setting that cannot change on a running cluster, and the reason.
type fixed struct {
	path, reason string
	of           func(*api.Node) string
}

var fixedSettings = []fixed{
	{"kubernetesVersion", "that is what `slipway upgrade` is for", func(n *api.Node) string { return n.Cluster.KubernetesVersion }},
	{"networking.serviceSubnet", "every Service has its address from it", func(n *api.Node) string { return n.Cluster.Networking.ServiceSubnet }},
	{"networking.podSubnet", "every Node has taken its pod range from it, and that cannot change", func(n *api.Node) string { return n.Cluster.Networking.PodSubnet }},
	{"networking.dnsDomain", "it is in every service account token and every pod's resolver", func(n *api.Node) string { return n.Cluster.Networking.DNSDomain }},
	{"controlPlaneEndpoint", "that is what `slipway move endpoint` is for", func(n *api.Node) string { return n.Cluster.ControlPlaneEndpoint }},
	{"certificatesDir", "the keys would not move with it", func(n *api.Node) string { return n.Cluster.CertificatesDir }},
	{"etcd.local.dataDir", "etcd would find no data there", (*api.Node).EtcdDataDir},
	{"etcd.external", "the data would not move with it", func(n *api.Node) string { return strconv.FormatBool(n.Cluster.Etcd.External != nil) }},
	{"localAPIEndpoint", "the certificates, the kubeconfigs and etcd's peers name it; `slipway move address` changes the address", func(n *api.Node) string { return n.LocalEndpoint().String() }},
	{"nodeRegistration.name", "it is the name of the Node, and is in its credentials", func(n *api.Node) string { return n.Registration.Name }},
	{"nodeRegistration.criSocket", "the running pods belong to that runtime", func(n *api.Node) string { return n.Registration.CRISocket }},
}

// refuse lists every change that the cluster cannot follow, whether a field, a flag or a patch makes it.
func (s *Reconfigure) refuse(h *host.Host, plan *converge.Plan) error {
	var reasons []string
	for _, setting := range fixedSettings {
		if now, next := setting.of(s.stored), setting.of(s.Node); now != next {
			reasons = append(reasons, fmt.Sprintf("%s cannot change from %q to %q: %s", setting.path, now, next, setting.reason))
		}
	}
	objections := plan.Objections(converge.Address, converge.Data, converge.Start)
	// The other reasons bring their own fix.
	keepsValue := len(reasons) > 0 || slices.ContainsFunc(objections, func(each converge.Objection) bool { return each.Fix == "" })
	if running, err := manifest.Release(h); err == nil && running.String() != s.stored.Release.String() {
		reasons = append(reasons, fmt.Sprintf("this node runs %s and the cluster's config says %s: finish the upgrade or its rollback first, as with `slipway upgrade node`", running, s.stored.Release))
	}
	if reasons = append(reasons, lo.Map(objections, func(each converge.Objection, _ int) string { return each.String() })...); len(reasons) == 0 {
		return nil
	}
	return report.Refused.WithFix(errors.New("cannot reconfigure, and nothing was changed:\n  "+strings.Join(reasons, "\n  ")), "%s",
		lo.Ternary(keepsValue, "keep the present values in the config; `kubectl -n kube-system get configmap kubeadm-config -o yaml` shows them", "do what each line says, and run this again"))
}
