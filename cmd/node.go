package cmd

import (
	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"slipway/app/client/cluster"
	"slipway/app/objects/identity"
)

func (c *cli) node() *cobra.Command {
	return group("node", "Give kubelets the certificates that an inventory bears out", c.nodeIssue(), c.nodeApprove())
}

func (c *cli) nodeApprove() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve",
		Short: "Approve kubelets' requests for serving certificates",
		Long: "Approve the requests that kubelets make with serverTLSBootstrap: true.\n\n" +
			"A request must come from that very node, be for a server, and ask only for what the node's inventory entry lists.\n" +
			"Any other stays pending, and the reason is printed.",
		Example: "  slipway node approve --inventory nodes.yaml --watch",
	}
	var file inventoryFile
	cmd.Flags().StringVar(&file.path, "inventory", "", inventoryUsage)
	watch := cmd.Flags().Bool("watch", false, "Go on until interrupted, and follow changes to the inventory")
	c.dryRunFlag(cmd.Flags())
	kubeconfigFlag(cmd.Flags(), new(string))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := required(cmd, "inventory"); err != nil {
			return err
		}
		inventory, err := file.load()
		if err != nil {
			return err
		}
		h, outcome := c.host("approve"), lo.Ternary(c.dryRun, "would be approved", "approved")
		client, err := cluster.Open(h, findKubeconfig(cmd, h), apiTimeout)
		if err != nil {
			return err
		}
		approver, err := identity.NewApprover(h, client)
		if err != nil {
			return err
		}
		approved, left, err := approver.Once(cmd.Context(), inventory)
		if err != nil {
			return err
		}
		h.Log.Infof("Requests: %d %s, %d left pending", approved, outcome, left)
		if *watch {
			h.Log.Infof("Watching for more")
			approver.Watch(cmd.Context(), file.load)
		}
		return nil
	}
	return cmd
}
