package cmd

import (
	"context"

	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/machine/credential"
	"slipway/phases/renew"
)

func (c *cli) renew() *cobra.Command {
	workflow := &renew.Renew{}
	all := &cobra.Command{
		Use:   "all",
		Short: "Renew every certificate of this control-plane node",
		Long: "Renew every certificate of this control-plane node, with new keys and the same names.\n\n" +
			"It works while the API is down, and also renews the kubelet's certificate if that has expired.",
		Example: `  slipway certs renew all --restart

  # From a timer
  slipway certs renew all --if-expiring-within 30d --restart`,
	}
	subs := []*cobra.Command{all}
	for _, each := range credential.ControlPlane(&api.ClusterConfiguration{}) {
		subs = append(subs, &cobra.Command{Use: each.Name, Short: "Renew " + each.Purpose, Example: "  slipway certs renew " + each.Name + " --restart"})
	}
	cmd := group("renew", "Renew certificates", subs...)
	s, flags := newCertSettings(cmd), cmd.PersistentFlags()
	flags.BoolVar(&workflow.Restart, "restart", false, "Restart the components that are older than their certificates, and wait until they are healthy")
	flags.Var((*period)(&workflow.Within), "if-expiring-within", "Renew only what expires within this time, such as 30d")
	c.dryRunFlag(flags)
	for _, sub := range cmd.Commands() {
		sub.RunE = func(sub *cobra.Command, _ []string) error {
			if sub != all {
				workflow.Only = sub.Name()
			}
			workflow.OtherCA = flags.Changed("cert-dir")
			return c.changing(sub, "renew", func(ctx context.Context, h *host.Host) (err error) {
				if workflow.Node, err = s.node(ctx, h); err != nil {
					return err
				}
				return workflow.Run(ctx, h)
			})
		}
	}
	return cmd
}
