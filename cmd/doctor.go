package cmd

import (
	"github.com/spf13/cobra"

	"slipway/app/doctor"
)

func (c *cli) doctor() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what is wrong with this node, and how to fix it",
		Long:  "Say what is wrong with this node, and how to fix it.\n\nIt changes nothing, works while the API is down, and exits with 1 if it finds a problem.",
		Example: `  slipway doctor
  slipway doctor -o json`,
	}
	socket := cmd.Flags().String("cri-socket", "", "The container runtime's socket (default: the kubelet's)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		findings := doctor.Examine(cmd.Context(), c.host("doctor"), *socket)
		err := show(c, findings, doctor.Text(findings))
		if err == nil && findings.Problems > 0 {
			return exitCode(1)
		}
		return err
	}
	return cmd
}
