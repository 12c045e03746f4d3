package cmd

import (
	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/app/node/resolve"
	"slipway/phases/reset"
)

func (c *cli) reset() *cobra.Command {
	workflow := &reset.Reset{}
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Take this machine out of its cluster",
		Long: "Take this machine out of its cluster: remove its etcd member, its pods, and what init or join wrote.\n\n" +
			"It never deletes across a mount, nor the data of an etcd that it did not make. The Node object stays; delete it with kubectl.",
		Example: "  slipway reset --force --cleanup-network",
	}
	flags := cmd.PersistentFlags()
	kubeconfigFlag(flags, &workflow.Kubeconfig)
	c.yesFlag(flags)
	flags.BoolVar(&workflow.CleanupNetwork, "cleanup-network", false, "Also remove kube-proxy's rules and the CNI config")
	flags.BoolVar(&workflow.Uninstall, "uninstall", false, "Also remove what prepare has installed, and nothing else")
	s := c.newSettings(flags, api.ResetKind)
	s.dryRunFlag("dryRun", func(c *api.Config) *bool { return &c.Reset.DryRun })
	s.skipFlag("skipPhases", func(c *api.Config) *[]string { return &c.Reset.SkipPhases })
	s.ignoreFlag("ignorePreflightErrors", func(c *api.Config) *[]string { return &c.Reset.IgnorePreflightErrors })
	s.socketFlag("criSocket", func(c *api.Config) *string { return &c.Reset.CRISocket })
	s.text("cert-dir", api.DefaultCertificatesDir, "The directory of keys and certificates to remove", s.own("certificatesDir"),
		func(c *api.Config) *string { return &c.Reset.CertificatesDir })
	s.toggle("force", "f", false, "Do not ask before acting", s.own("force"), func(c *api.Config, on bool) { c.Reset.Force = on })
	s.toggle("cleanup-tmp-dir", "", false, "Also empty /etc/kubernetes/tmp, where upgrades save their backups", s.own("cleanupTmpDir"),
		func(c *api.Config, on bool) { c.Reset.CleanupTmpDir = on })

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := s.load(c.printer.Log(""))
		if err != nil {
			return err
		}
		if err := resolve.Validate(c.host("reset"), cfg); err != nil {
			return err
		}
		workflow.Config, c.dryRun = cfg.Reset, cfg.Reset.DryRun
		return c.reporting(cmd, "reset", &workflow.Workflow, workflow.Run)
	}
	addPhases(cmd, "slipway reset %s", workflow.Phases(), &workflow.Selection)
	return cmd
}
