package cmd

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/load"
	"slipway/api/output"
	"slipway/api/validate"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/preflight"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/patch"
	"slipway/app/node/resolve"
	"slipway/app/objects/addon"
)

func (c *cli) config() *cobra.Command {
	cmd := group("config", "Check, convert and print config files, and list or pull their images",
		c.configValidate(),
		c.configMigrate(),
		group("print", "Print a config with its defaults, to start from",
			c.printDefaults("init", api.InitKind, api.ClusterKind),
			c.printDefaults("join", api.JoinKind),
			c.printDefaults("reset", api.ResetKind),
			c.printDefaults("upgrade", api.UpgradeKind)),
		group("images", "List or pull the images of a control-plane node", c.imagesList(), c.imagesPull()))
	kubeconfigFlag(cmd.PersistentFlags(), new(string))
	_ = cmd.PersistentFlags().MarkHidden("kubeconfig")
	return cmd
}

// acceptAPIFlags takes kubeadm's flags for API versions that it would otherwise refuse. Here all are read.
func acceptAPIFlags(cmd *cobra.Command) {
	for _, name := range []string{"allow-experimental-api", "allow-deprecated-api"} {
		cmd.Flags().Bool(name, false, "")
		_ = cmd.Flags().MarkHidden(name)
	}
}

func (c *cli) configValidate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "validate",
		Short:   "List everything that is wrong with a config file",
		Long:    "List everything that is wrong with a config file and its patches. It needs no root and no network.",
		Example: "  slipway config validate --config cluster.yaml",
	}
	path := cmd.Flags().String("config", "", "The config file, or - for standard input")
	acceptAPIFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := required(cmd, "config"); err != nil {
			return err
		}
		h := c.host("config")
		cfg, problems := load.File(*path, c.Stdin)
		problems = append(problems, load.Normalize(cfg)...)
		cfg.Default()
		if err := resolve.Report(h.Log, append(problems, validate.Config(cfg, resolve.Machine(h))...), api.Strict); err != nil {
			return err
		}
		for _, dir := range patchDirs(cfg) {
			if !h.Exists(dir) {
				continue
			}
			if _, err := patch.Load(h, dir); err != nil {
				return err
			}
		}
		return c.println("ok")
	}
	return cmd
}

func patchDirs(cfg *api.Config) []string {
	cfg.Add(api.InitKind, api.JoinKind, api.UpgradeKind)
	dirs := []string{cfg.Init.Patches.Directory, cfg.Join.Patches.Directory, cfg.Upgrade.Apply.Patches.Directory, cfg.Upgrade.Node.Patches.Directory}
	return lo.Uniq(dirs)
}

func (c *cli) configMigrate() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "migrate",
		Short:   "Rewrite a config of any version as v1beta4",
		Long:    "Rewrite a config of any version, from v1alpha1 on, as v1beta4. It says what it drops, and invents no value.",
		Example: "  slipway config migrate --old-config old.yaml --new-config cluster.yaml",
	}
	from := cmd.Flags().String("old-config", "", "The config file, or - for standard input")
	to := cmd.Flags().String("new-config", "", "The file to write (default: standard output)")
	acceptAPIFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := required(cmd, "old-config"); err != nil {
			return err
		}
		data, problems := load.Read(*from)
		if problems == nil {
			data, problems = load.Migrate(*from, data)
		}
		h := c.host("config")
		if err := resolve.Report(h.Log, problems, api.Error); err != nil {
			return err
		}
		if *to == "" || *to == "-" || *to == "/dev/stdout" {
			return write(c.Stdout)(data, nil)
		}
		return h.WriteFile(cmd.Context(), host.File{Path: filepath.Clean(*to), Data: data, Mode: host.Private})
	}
	return cmd
}

func (c *cli) printDefaults(name string, kinds ...api.Kind) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name + "-defaults",
		Short:   "Print the default config of " + name,
		Example: "  slipway config print " + name + "-defaults > " + name + ".yaml",
	}
	var components []string
	if name == "init" {
		cmd.Flags().StringSliceVar(&components, "component-configs", nil, "Also print these: KubeletConfiguration, KubeProxyConfiguration")
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg := exampleConfig()
		if err := addComponents(cmd.Context(), c.host("config"), cfg, components); err != nil {
			return err
		}
		cfg.Drop(lo.Without(api.Kinds, append(kinds, api.KubeletKind, api.ProxyKind)...)...)
		return write(c.Stdout)(load.Marshal(cfg))
	}
	return cmd
}

// exampleConfig has kubeadm's placeholders, which scripts replace.
func exampleConfig() *api.Config {
	cfg := &api.Config{}
	cfg.Add(api.Kinds...)
	// The example is well-formed.
	firstToken(cfg).Token, _ = api.ParseToken(api.ExampleToken)
	cfg.Init.LocalAPIEndpoint.AdvertiseAddress = "1.2.3.4"
	cfg.Init.NodeRegistration = api.NodeRegistration{Name: "node", CRISocket: api.DefaultCRISocket}
	hostname, _ := kubelet.Hostname()
	cfg.Join.NodeRegistration = api.NodeRegistration{Name: cmp.Or(hostname, "node"), CRISocket: api.DefaultCRISocket}
	cfg.Join.Discovery.BootstrapToken = &api.TokenDiscovery{Token: api.ExampleToken, APIServerEndpoint: "kube-apiserver:6443", UnsafeSkipCAVerification: true}
	cfg.Reset.CRISocket = api.DefaultCRISocket
	cfg.Default()
	return cfg
}

func addComponents(ctx context.Context, h *host.Host, cfg *api.Config, kinds []string) error {
	version, err := resolve.Installed(ctx, h)
	if err != nil {
		return err
	}
	node := cfg.Node(version)
	cfg.Cluster.KubernetesVersion = strings.TrimPrefix(version.String(), "v")
	for _, kind := range kinds {
		switch api.Kind(kind) {
		case api.KubeletKind:
			cfg.Kubelet = kubelet.Shared(node)
		case api.ProxyKind:
			cfg.Proxy = addon.ProxyConfig(node)
		default:
			return report.WithFix(fmt.Errorf("--component-configs: there is no %q", kind), "choose %s or %s", api.KubeletKind, api.ProxyKind)
		}
	}
	return nil
}

func (c *cli) imagesList() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the images of a control-plane node",
		Example: "  slipway config images list --kubernetes-version 1.37.2",
	}
	s := c.newSettings(cmd.Flags(), initKinds...)
	s.imageFlags()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		node, err := s.firstNode(cmd.Context(), c.host("images"), false)
		if err != nil {
			return err
		}
		return show(c, output.Images{Header: output.KubeadmKind("Images"), Images: node.Images()}, strings.Join(node.Images(), "\n")+"\n")
	}
	return cmd
}

func (c *cli) imagesPull() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pull",
		Short:   "Pull those images of a control-plane node that the runtime lacks",
		Example: "  slipway config images pull --config cluster.yaml",
	}
	s := c.newSettings(cmd.Flags(), initKinds...)
	s.imageFlags()
	s.socketFlag("nodeRegistration.criSocket", func(c *api.Config) *string { return &c.Init.NodeRegistration.CRISocket })
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h := c.host("images")
		node, err := s.firstNode(cmd.Context(), h, false)
		if err != nil {
			return err
		}
		// Never is for init, on a node whose images this command has pulled.
		registration, policy := node.Registration, corev1.PullIfNotPresent
		if registration.ImagePullPolicy == corev1.PullAlways {
			policy = corev1.PullAlways
		}
		if err := preflight.Images(cmd.Context(), h, registration.CRISocket, node.Images(), policy, registration.PullsSerially(), nil); err != nil {
			return err
		}
		h.Log.Infof("The runtime has all %d images", len(node.Images()))
		return nil
	}
	return cmd
}
