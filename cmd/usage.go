package cmd

import (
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
		if meant := meantFlag(cmd, unknown); meant != "" {
			return report.Usage.WithFix(err, "write --%s", meant)
		}
	}
	return report.Usage.WithFix(err, "see `%s --help`", cmd.CommandPath())
}

// meantFlag returns "" unless there is little doubt. One letter is as near to any other, and a word with another initial is mostly another word.
func meantFlag(cmd *cobra.Command, unknown *pflag.NotExistError) string {
	word := strings.ToLower(unknown.GetSpecifiedName())
	if afterOneDash := unknown.GetSpecifiedShortnames(); afterOneDash != "" {
		word, _, _ = strings.Cut(afterOneDash, "=")
	}
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden && len(word) > 2 && len(flag.Name) > 2 && flag.Name[0] == word[0] {
			names = append(names, flag.Name)
		}
	})
	return api.Nearest(word, names)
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
		return report.Usage.WithFix(errors.New("an argument is missing"), "write `%s`", cmd.UseLine())
	case len(args) > most && !strings.HasSuffix(operand, "..."):
		return report.Usage.WithFix(fmt.Errorf("unexpected argument %q", api.Problem{Message: args[most]}.Conceal().Message), "write `%s`", cmd.UseLine())
	}
	return nil
}

// required checks flags that must have a value.
func required(cmd *cobra.Command, names ...string) error {
	if name, found := lo.Find(names, func(name string) bool { return cmd.Flag(name).Value.String() == "" }); found {
		return report.Usage.WithFix(fmt.Errorf("--%s is required", name), "see `%s --help`", cmd.CommandPath())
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
	return report.NotConfirmed.WithFix(errors.New("not confirmed; "+outcome), "answer y, or pass --yes")
}
