package cmd

import (
	"fmt"

	"github.com/spf13/cobra"

	"slipway/app/base/report"
)

func (c *cli) completion() *cobra.Command {
	return &cobra.Command{
		Use:       "completion SHELL",
		Short:     "Print the completion script for bash, zsh or fish",
		Example:   "  source <(slipway completion bash)",
		ValidArgs: []string{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch args[0] {
			case "bash":
				return cmd.Root().GenBashCompletionV2(c.Stdout, true)
			case "zsh":
				return cmd.Root().GenZshCompletion(c.Stdout)
			case "fish":
				return cmd.Root().GenFishCompletion(c.Stdout, true)
			}
			return report.Usage.WithFix(fmt.Errorf("there is no completion for %q", args[0]), "choose bash, zsh or fish")
		},
	}
}
