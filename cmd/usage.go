package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

func flagError(cmd *cobra.Command, err error) error {
	if unknown, isUnknown := errors.AsType[*pflag.NotExistError](err); isUnknown {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
		if nearest := api.Nearest(unknown.GetSpecifiedName(), names); nearest != "" {
			return report.WithFix(err, "write --%s", nearest)
		}
	}
	return report.WithFix(err, "see `%s --help`", cmd.CommandPath())
}

// dashes reads an underscore in a flag's name as a dash.
func dashes(_ *pflag.FlagSet, name string) pflag.NormalizedName {
	return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
}

// acceptLogFlags takes the flags of kubeadm's logger, which have nothing to set here.
func acceptLogFlags(flags *pflag.FlagSet) {
	flags.String("vmodule", "", "Accepted for kubeadm's sake; use -v")
	for _, name := range []string{"log-file", "log-file-max-size", "log-dir", "stderrthreshold"} {
		flags.String(name, "", "")
		_ = flags.MarkDeprecated(name, "logs always go to standard error")
	}
	for _, name := range []string{"add-dir-header", "skip-headers", "skip-log-headers", "one-output", "logtostderr", "alsologtostderr"} {
		flags.Bool(name, false, "")
		_ = flags.MarkHidden(name)
	}
}

// checkArguments accepts what the command's usage line names: NAME, [OPTIONAL] or SEVERAL..., or else nothing.
func checkArguments(cmd *cobra.Command, args []string) error {
	_, operand, _ := strings.Cut(cmd.Use, " ")
	switch most := min(len(operand), 1); {
	case len(args) == 0 && operand != "" && operand[0] != '[':
		return report.WithFix(errors.New("an argument is missing"), "write `%s`", cmd.UseLine())
	case len(args) > most && !strings.HasSuffix(operand, "..."):
		return report.WithFix(fmt.Errorf("unexpected argument %q", api.Problem{Message: args[most]}.Conceal().Message), "write `%s`", cmd.UseLine())
	}
	return nil
}

// required checks flags that must have a value.
func required(cmd *cobra.Command, names ...string) error {
	if name, found := lo.Find(names, func(name string) bool { return cmd.Flag(name).Value.String() == "" }); found {
		return report.WithFix(fmt.Errorf("--%s is required", name), "see `%s --help`", cmd.CommandPath())
	}
	return nil
}

// confirm asks on standard input, unless --yes was given.
func (c *cli) confirm(cmd *cobra.Command, h *host.Host, question string) error {
	if c.yes {
		return nil
	}
	fmt.Fprintf(c.Stderr, "%s [y/N]: ", question)
	answer := make(chan string, 1)
	go func() {
		// It reads no further than its own line, which leaves the next answer for the next question.
		var word string
		if _, err := fmt.Fscanln(c.Stdin, &word); err != nil {
			word = ""
		}
		answer <- strings.ToLower(word)
	}()
	select {
	case <-cmd.Context().Done():
		return context.Cause(cmd.Context())
	case said := <-answer:
		if said == "y" || said == "yes" {
			return nil
		}
	}
	outcome := lo.Ternary(len(h.Changes()) == 0, "nothing was changed", "nothing more was changed")
	return report.WithFix(errors.New("not confirmed; "+outcome), "answer y, or pass --%s", cmp.Or(cmd.Flag("yes"), cmd.Flag("force")).Name)
}
