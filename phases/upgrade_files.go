package phases

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/credential"
	"slipway/app/host"
	"slipway/app/kubeconfig"
	"slipway/app/kubelet"
	"slipway/app/pki"
	"slipway/app/report"
	"slipway/app/rollout"
)

// freshFor keeps a run that changes no version from renewing what the run before it has.
const freshFor = 24 * time.Hour

func (s *Upgrade) replacements(ctx context.Context, h *host.Host) ([]replacement, error) {
	return s.pods.Get(func() ([]replacement, error) {
		wanted := slices.DeleteFunc(slices.Clone(components(s.node)), func(c release.Component) bool { return c == release.Etcd && !*s.Options.EtcdUpgrade })
		return replacements(ctx, h, s.node, s.patches, wanted)
	})
}

func (s *Upgrade) controlPlane(ctx context.Context, h *host.Host) error {
	if !s.node.ControlPlane {
		return nil
	}
	pods, err := s.replacements(ctx, h)
	if err != nil {
		return err
	}
	// No waiver or choice of phases passes this.
	for _, pod := range pods {
		if losses := pod.losses(); losses != nil {
			return report.WithFix(errors.New(strings.Join(losses, "; ")), keepEditAdvice)
		}
	}
	manifests, err := manifestFiles(h, pods)
	if err != nil {
		return err
	}
	renewed, err := s.renewals(h)
	if err != nil {
		return err
	}
	// The swap restarts the kubelet, whose package may have been upgraded already.
	flags, err := withoutRefusedFlags(ctx, h)
	if err != nil {
		return err
	}
	swap := s.rollout(flags, slices.Concat(renewed, manifests))
	swap.SpareEtcd = !*s.Options.EtcdUpgrade
	if len(rollout.Changed(h, swap.Files)) == 0 {
		h.Log.Infof("The control plane is at %s already", s.node.Release)
		return nil
	}
	if err := s.checkpoint(ctx, h); err != nil {
		return err
	}
	return s.apply(ctx, h, swap)
}

// renewals keep each key, so that no kill can part a key from its certificate.
func (s *Upgrade) renewals(h *host.Host) (files []host.File, err error) {
	if !*s.Options.CertificateRenewal {
		return nil, nil
	}
	dir := pki.Dir(s.node.Cluster.CertificatesDir)
	for _, each := range credential.ControlPlane(&s.node.Cluster) {
		if credential.External(h, dir, each.Issuer) || strings.HasPrefix(each.Name, "etcd-") && !*s.Options.EtcdUpgrade || s.isFresh(h, each) {
			continue
		}
		ca, err := dir.Authority(h, each.Issuer)
		if err != nil {
			return nil, err
		}
		// Whatever is absent, or is not a certificate from this CA, is somebody else's to look after.
		if cert, _ := each.Read(h); cert == nil || !issuedBy(ca, cert) {
			continue
		}
		renewed, err := each.Renewed(h, credential.Renewal{CA: ca, Validity: s.node.Cluster.CertificateValidityPeriod.Duration})
		if err != nil {
			return nil, err
		}
		files = append(files, renewed...)
	}
	return files, nil
}

func (s *Upgrade) isFresh(h *host.Host, each credential.Credential) bool {
	if s.saved != nil {
		return h.ModTime(each.Path).After(s.saved.Created)
	}
	cert, _ := each.Read(h)
	return cert != nil && s.before.Release.String() == s.node.Release.String() && time.Since(cert.NotBefore) < freshFor
}

// withoutRefusedFlags returns the flags file, if the installed kubelet would not start with it as it is.
func withoutRefusedFlags(ctx context.Context, h *host.Host) ([]host.File, error) {
	installed, versionErr := kubelet.Version(ctx, h)
	args, flagsErr := kubelet.ReadFlags(h)
	if versionErr != nil || flagsErr != nil {
		return nil, nil //nolint:nilerr // The kubelet's restart shows whether it can start.
	}
	kept := dropRefused(h, args, installed)
	if len(kept) == len(args) {
		return nil, nil
	}
	file, err := kubelet.EncodeFlags(kept)
	return []host.File{file}, err
}

func dropRefused(h *host.Host, args api.Args, version release.Release) api.Args {
	return slices.DeleteFunc(slices.Clone(args), func(arg api.Arg) bool {
		refused := version.Refuses(release.Kubelet, arg.Name)
		if refused && arg.Name != kubelet.PauseFlag {
			h.Log.Warnf("dropping the kubelet's flag --%s, which %s refuses", arg.Name, version)
		}
		return refused
	})
}

// kubeletConfig leaves the restart to whoever installs the new kubelet.
func (s *Upgrade) kubeletConfig(ctx context.Context, h *host.Host) error {
	files, _, err := kubelet.ConfigFiles(ctx, h, s.node, s.patches)
	if err != nil {
		return err
	}
	// The flags come last: one that is dropped has moved to the config.
	if args, err := kubelet.ReadFlags(h); err == nil {
		if args = dropRefused(h, args, s.node.Release); s.node.Gate(release.NodeLocalCRISocket) {
			args = args.Without(kubelet.SocketFlag)
		} else if !args.Has(kubelet.SocketFlag) {
			args = append(args, api.Arg{Name: kubelet.SocketFlag, Value: s.node.Registration.CRISocket})
		}
		flags, err := kubelet.FlagsFileFor(h, args)
		if err != nil {
			return err
		}
		files = append(files, flags)
	}
	return s.write(ctx, h, files)
}

func (s *Upgrade) pointKubeletAtLocalAPI(ctx context.Context, h *host.Host) error {
	if !s.node.ControlPlane || !s.node.Gate(release.ControlPlaneKubeletLocalMode) || !h.Exists(kubeletKubeconfig) {
		return nil
	}
	file, err := kubeconfig.Load(h, kubeletKubeconfig)
	if local := s.node.LocalEndpoint().URL(); err != nil || file.Cluster.Server != s.node.ClusterEndpoint().URL() || file.Cluster.Server == local {
		return err
	}
	file.Cluster.Server = s.node.LocalEndpoint().URL()
	data, err := file.Bytes()
	if err != nil {
		return err
	}
	return s.write(ctx, h, []host.File{{Path: kubeletKubeconfig, Data: data, Mode: host.Private, Opaque: true}})
}

func (s *Upgrade) write(ctx context.Context, h *host.Host, files []host.File) error {
	if len(rollout.Changed(h, files)) == 0 {
		return nil
	}
	if err := s.checkpoint(ctx, h); err != nil {
		return err
	}
	return h.WriteFiles(ctx, files)
}
