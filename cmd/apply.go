package cmd

import (
	"cmp"
	"context"
	"io"
	"os"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/fleet/session"
	"slipway/phases/apply"
)

// accessFlags returns what completes access once they have been parsed.
func (c *cli) accessFlags(cmd *cobra.Command, access *apply.Access) func() error {
	cmd.Flags().StringVarP(&access.Path, "file", "f", "", "The cluster file")
	cmd.Flags().StringArrayVar(&access.Programs, "binary", nil, "This slipway, built for Linux, for hosts that cannot run this one; give one for each architecture")
	return func() error {
		stdin, isFile := c.Stdin.(*os.File)
		access.Version, access.Asks = Version(), isFile && term.IsTerminal(int(stdin.Fd()))
		own, err := os.Executable()
		if runtime.GOOS == "linux" {
			access.Programs = append([]string{own}, access.Programs...)
		}
		return cmp.Or(required(cmd, "file"), err)
	}
}

func (c *cli) apply() *cobra.Command {
	workflow := &apply.Apply{}
	cmd := &cobra.Command{
		Use:   "apply",
		Short: "Bring a whole cluster to what one file says, over ssh",
		Long: "Look at every host of a cluster file, show a plan, ask, and then create, join, reconfigure, upgrade and remove as needed.\n\n" +
			"It adopts a cluster that kubeadm has made, never makes a second one, and removes only a host that is marked `state: absent`.\n" +
			"It keeps no state: after a kill or a lost connection, run it again.",
		Example: `  slipway apply -f cluster.yaml

  # For scripts: exit with 2 if the cluster differs from the file
  slipway apply -f cluster.yaml --dry-run --exit-code`,
	}
	complete := c.accessFlags(cmd, &workflow.Access)
	c.yesFlag(cmd.Flags())
	c.dryRunFlag(cmd.Flags())
	reportDrift := cmd.Flags().Bool("exit-code", false, "With --dry-run, exit with 2 if anything differs")
	restoreFrom := cmd.Flags().String("restore-from", "", "Rebuild the cluster on blank hosts from this backup, or from the newest intact one in this directory or bucket")
	choose := sourceFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := complete(); err != nil {
			return err
		} else if *reportDrift && !c.dryRun {
			return errExitCodeAlone
		}
		c.shorten(true)
		h := c.host("apply")
		h.AskWith(func(question string) error { return c.confirm(cmd, h, question) })
		if *restoreFrom != "" {
			choice, err := choose(h, *restoreFrom)
			if choice.PassDamaged, workflow.RestoreFrom = true, &choice; err != nil {
				return err
			}
		}
		err := workflow.Run(cmd.Context(), h)
		if result := workflow.Result; result.Hosts != nil {
			result.Header, result.DryRun, result.Changes = output.SlipwayKind("ApplyResult"), c.dryRun, c.changes()
			if err != nil {
				result.Error = new(describeError(classify(cmd.Context(), err)))
			}
			err = cmp.Or(err, show(c, result, ""))
		}
		if err == nil && *reportDrift && workflow.Differs {
			return drifted
		}
		return err
	}
	return cmd
}

// session is what apply and status start on each host.
func (c *cli) session() *cobra.Command {
	run := func(ctx context.Context, on *host.Host, args []string, stdin io.Reader, stdout, stderr io.Writer) {
		Run(ctx, append([]string{"slipway"}, args...), Env{Stdin: stdin, Stdout: stdout, Stderr: stderr, Root: c.Root, staged: on})
	}
	return &cobra.Command{
		Use:     "session",
		Short:   "Serve apply or status on standard input and output",
		Example: "  slipway session",
		Hidden:  true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.printer.KeepStdoutClean()
			return session.Serve(cmd.Context(), c.host("session"), Version(), run, c.Stdin, c.Stdout, c.Stderr)
		},
	}
}
