package cmd

import (
	"github.com/spf13/cobra"

	"slipway/phases/prune"
)

func (c *cli) prune() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove what earlier changes have saved and no rollback needs",
		Long: "Remove the files and the copies of etcd's data that earlier changes have saved on this node.\n\n" +
			"It lists them and asks. What the rollback of the last upgrade, restore or recovery needs stays, as does what kubeadm has saved.",
		Example: "  slipway prune --dry-run",
		RunE:    func(cmd *cobra.Command, _ []string) error { return c.changing(cmd, "prune", prune.Run) },
	}
	c.yesFlag(cmd.Flags())
	c.dryRunFlag(cmd.Flags())
	return cmd
}
