package upgrade

import (
	"context"
	"slices"
	"strings"
	"time"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/converge"
	"slipway/app/converge/rollout"
	"slipway/app/machine/credential"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/render"
)

// freshFor keeps a run that changes no version from renewing what the run before it has.
const freshFor = 24 * time.Hour

func (s *Upgrade) replacements(ctx context.Context, h *host.Host) ([]converge.Replacement, error) {
	return s.pods.Get(func() ([]converge.Replacement, error) {
		wanted := slices.DeleteFunc(slices.Clone(manifest.Components(s.Node)), func(c release.Component) bool { return c == release.Etcd && !*s.Options.EtcdUpgrade })
		return converge.Replacements(ctx, h, s.Node, s.patches, wanted)
	})
}

func (s *Upgrade) controlPlane(ctx context.Context, h *host.Host) error {
	if !s.Node.ControlPlane {
		return nil
	}
	pods, err := s.replacements(ctx, h)
	if err != nil {
		return err
	}
	// A refusal must come before the checkpoint, whichever checks and phases were skipped.
	if err := converge.Refuse(pods, converge.Data, converge.Start); err != nil {
		return err
	}
	if s.client != nil {
		if err := converge.CheckSecretsStayReadable(ctx, h, s.client, pods); err != nil {
			return err
		}
	}
	manifests, err := converge.ManifestFiles(h, pods)
	if err != nil {
		return err
	}
	renewed, err := s.renewals(h)
	if err != nil {
		return err
	}
	// The swap restarts the kubelet, whose package may have been upgraded already.
	flags, err := render.WithoutRefusedFlags(ctx, h)
	if err != nil {
		return err
	}
	swap := s.Rollout(flags, slices.Concat(renewed, manifests))
	swap.SpareEtcd = !*s.Options.EtcdUpgrade
	if len(rollout.Changed(h, swap.Files)) == 0 {
		h.Log.Infof("The control plane is at %s already", s.Node.Release)
		return nil
	}
	if err := s.checkpoint(ctx, h); err != nil {
		return err
	}
	return s.Apply(ctx, h, swap)
}

// renewals keep each key, so that no kill can part a key from its certificate.
func (s *Upgrade) renewals(h *host.Host) (files []host.File, err error) {
	if !*s.Options.CertificateRenewal {
		return nil, nil
	}
	dir := pki.Dir(s.Node.Cluster.CertificatesDir)
	for _, each := range credential.ControlPlane(&s.Node.Cluster) {
		if credential.External(h, dir, each.Issuer) || strings.HasPrefix(each.Name, "etcd-") && !*s.Options.EtcdUpgrade || s.isFresh(h, each) {
			continue
		}
		ca, err := dir.Authority(h, each.Issuer)
		if err != nil {
			return nil, err
		}
		// Whatever is absent, or is not a certificate from this CA, is somebody else's to look after.
		if cert, _ := each.Read(h); cert == nil || !ca.Signed(cert) {
			continue
		}
		renewed, err := each.Renewed(h, credential.Renewal{CA: ca, Validity: s.Node.Cluster.CertificateValidityPeriod.Duration})
		if err != nil {
			return nil, err
		}
		files = append(files, renewed...)
	}
	return files, nil
}

func (s *Upgrade) isFresh(h *host.Host, each credential.Credential) bool {
	if s.Saved != nil {
		return h.ModTime(each.Path).After(s.Saved.Created)
	}
	cert, _ := each.Read(h)
	return cert != nil && s.before.Release.String() == s.Node.Release.String() && time.Since(cert.NotBefore) < freshFor
}

// kubeletConfig leaves the restart to whoever installs the new kubelet.
func (s *Upgrade) kubeletConfig(ctx context.Context, h *host.Host) error {
	files, _, err := kubelet.ConfigFiles(ctx, h, s.Node, s.patches)
	if err != nil {
		return err
	}
	// The flags come last: one that is dropped has moved to the config.
	if args, err := kubelet.ReadFlags(h); err == nil {
		if args = render.DropRefused(h, args, s.Node.Release); s.Node.Gate(release.NodeLocalCRISocket) {
			args = args.Without(kubelet.SocketFlag)
		} else if !args.Has(kubelet.SocketFlag) {
			args = append(args, api.Arg{Name: kubelet.SocketFlag, Value: s.Node.Registration.CRISocket})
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
	if !s.Node.ControlPlane || !s.Node.Gate(release.ControlPlaneKubeletLocalMode) || !h.Exists(kubeconfig.KubeletPath) {
		return nil
	}
	file, err := kubeconfig.Load(h, kubeconfig.KubeletPath)
	if local := s.Node.LocalEndpoint().URL(); err != nil || file.Cluster.Server != s.Node.ClusterEndpoint().URL() || file.Cluster.Server == local {
		return err
	}
	file.Cluster.Server = s.Node.LocalEndpoint().URL()
	data, err := file.Bytes()
	if err != nil {
		return err
	}
	return s.write(ctx, h, []host.File{{Path: kubeconfig.KubeletPath, Data: data, Mode: host.Private, Opaque: true}})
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
