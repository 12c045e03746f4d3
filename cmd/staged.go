package cmd

import (
	"context"
	"runtime"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/converge/staged"
	"slipway/app/fleet"
	"slipway/phases/apply"
)

const byHandOrFile = "\n\nRun it on a control-plane node, and then on each node that it names, until it says that it is done. With -f it does all that over ssh.\n" +
	"After a kill, run it again."

// reach is where a command works: on this node, or on the hosts of a cluster file.
type reach struct {
	access   apply.Access
	complete func() error
}

func (c *cli) reachFlags(cmd *cobra.Command) *reach {
	r := &reach{}
	r.complete = c.accessFlags(cmd, &r.access)
	cmd.Flags().Lookup("file").Usage = "Work on the hosts of this cluster file, over ssh"
	return r
}

// hasFile is true where no machine can be a node, so that the missing flag is named.
func (r *reach) hasFile() bool { return r.access.Path != "" || runtime.GOOS != "linux" }

// across runs work on the hosts of the file.
func (c *cli) across(cmd *cobra.Command, r *reach, name string, work func(context.Context, *host.Host, *fleet.Cluster) error) error {
	if err := r.complete(); err != nil {
		return err
	}
	c.shorten(true)
	h := c.host(name)
	h.AskWith(func(question string) error { return c.confirm(cmd, h, question) })
	return r.access.Across(cmd.Context(), h, func(cluster *fleet.Cluster) error { return work(cmd.Context(), h, cluster) })
}

// inStages completes a command that works in stages. prepare makes run whole once the flags are parsed, and after, unless nil, follows on the hosts of a file.
func (c *cli) inStages(cmd *cobra.Command, run *staged.Run, prepare func(args []string) error, after func(*fleet.Cluster, context.Context, *host.Host) error) *cobra.Command {
	flags, name := cmd.Flags(), strings.Fields(run.Work.Command())[0]
	cmd.Long += byHandOrFile
	flags.BoolVar(&run.OnlyResume, "resume", false, "Only continue work that has begun, and start none")
	// The flags so far mean the same on each host.
	passed := pflag.NewFlagSet("", pflag.ContinueOnError)
	passed.AddFlagSet(flags)
	where := c.reachFlags(cmd)
	c.yesFlag(flags)
	c.dryRunFlag(flags)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := prepare(args); err != nil {
			return err
		}
		if where.hasFile() {
			err = c.across(cmd, where, name, func(ctx context.Context, h *host.Host, cluster *fleet.Cluster) (err error) {
				line := append(append(strings.Fields(run.Work.Command()), args...), given(passed)...)
				run.Unfinished, err = cluster.Drive(ctx, h, line)
				if run.Notes = cluster.Notes; err != nil || after == nil {
					return err
				}
				return after(cluster, ctx, h)
			})
		} else {
			err = c.changing(cmd, name, run.Run)
		}
		if err != nil {
			return err
		}
		return c.showStaged(output.StagedResult{Question: run.Question, Notes: run.Notes, Unfinished: run.Unfinished})
	}
	return cmd
}

func (c *cli) showStaged(result output.StagedResult) error {
	result.Header, result.DryRun, result.Changes = output.SlipwayKind("StagedResult"), c.dryRun, c.changes()
	return show(c, result, "")
}

// given returns the flags that the command line has set, as it could have set them.
func given(flags *pflag.FlagSet) (words []string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			value = strings.Join(list.GetSlice(), ",")
		}
		if flag.Changed && flag.Value.Type() == "bool" && value == "true" {
			words = append(words, "--"+flag.Name)
		} else if flag.Changed {
			words = append(words, "--"+flag.Name+"="+value)
		}
	})
	return words
}

func leaveOutFlag(flags *pflag.FlagSet, run *staged.Run) {
	flags.StringSliceVar(&run.LeaveOut, "leave-out", nil, "Do not wait for these workers, as for one that is off")
}
