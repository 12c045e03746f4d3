package cmd

import (
	"context"

	"github.com/spf13/cobra"

	"slipway/app/base/host"
	"slipway/app/machine/credential"
	"slipway/app/machine/kubeconfig"
	"slipway/app/objects/certshare"
)

func (c *cli) certs() *cobra.Command {
	cmd := group("certs", "Check, renew and request certificates", c.checkExpiration(), c.renew(), c.generateCSR(), c.certificateKey())
	cmd.Aliases = []string{"certificates"}
	return cmd
}

func (c *cli) generateCSR() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "generate-csr",
		Short: "Write keys and signing requests, for an external CA to sign",
		Long: "Write a key and a signing request for each certificate and kubeconfig of a control-plane node.\n\n" +
			"Put each signed certificate beside its request as NAME.crt, and into each kubeconfig together with the CA. Keys that exist are kept.",
		Example: "  slipway certs generate-csr --config cluster.yaml",
	}
	s := newSettings(cmd.Flags(), initKinds...)
	s.certDirFlag()
	dir := cmd.Flags().String("kubeconfig-dir", kubeconfig.Dir, "The directory to write kubeconfigs to")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.changing(cmd, "certs", func(ctx context.Context, h *host.Host) error {
			node, err := s.firstNode(ctx, h, true)
			if err != nil {
				return err
			}
			return credential.WriteRequests(ctx, h, node, *dir)
		})
	}
	return cmd
}

func (c *cli) certificateKey() *cobra.Command {
	return &cobra.Command{
		Use:     "certificate-key",
		Short:   "Print a random key for --certificate-key",
		Example: `  slipway init --upload-certs --certificate-key "$(slipway certs certificate-key)"`,
		RunE:    func(*cobra.Command, []string) error { return c.println(certshare.NewKey()) },
	}
}
