package cmd

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"slipway/phases"
)

// phaseAliases are the other names that kubeadm has for some phases.
var phaseAliases = map[string][]string{
	"bootstrap-token": {"bootstraptoken"}, "cleanup-node": {"cleanupnode"}, "preflight": {"pre-flight"}, "upload-config": {"uploadconfig"},
}

// addPhases gives a workflow's command its `phase` subcommands, each of which sets selection and
// then runs that command's own code. It returns their parent. example is how a user calls the workflow.
func addPhases(workflow *cobra.Command, example string, list []phases.Phase, selection *phases.Selection) *cobra.Command {
	_, operands, _ := strings.Cut(workflow.Use, " ")
	leaf := func(name, summary, path string) *cobra.Command {
		words := strings.ReplaceAll(path, "/", " ")
		if name == "all" {
			words += " all"
		}
		return &cobra.Command{
			Use: strings.TrimSpace(name + " " + operands), Short: summary,
			Example: "  " + fmt.Sprintf(example, "phase "+words),
			RunE: func(cmd *cobra.Command, args []string) error {
				selection.Only = path
				return workflow.RunE(cmd, args)
			},
		}
	}
	var commands []*cobra.Command
	overview := "\n\nIts phases, in order:\n"
	for _, phase := range list {
		if phase.Hidden {
			continue
		}
		overview += fmt.Sprintf("\n  %-32s%s", phase.Name, phase.Summary)
		if phase.Sub == nil {
			commands = append(commands, leaf(phase.Name, phase.Summary, phase.Name))
			continue
		}
		subs := []*cobra.Command{leaf("all", "Run every phase below", phase.Name)}
		for _, sub := range phase.Sub {
			overview += fmt.Sprintf("\n    /%-29s%s", sub.Name, sub.Summary)
			command := leaf(sub.Name, sub.Summary, phase.Name+"/"+sub.Name)
			command.Aliases = sub.Aliases
			subs = append(subs, command)
		}
		commands = append(commands, group(phase.Name, phase.Summary, subs...))
	}
	for _, command := range commands {
		command.Aliases = phaseAliases[command.Name()]
	}
	parent := group("phase", "Run one phase of "+workflow.Name(), commands...)
	workflow.Long += overview
	workflow.AddCommand(parent)
	return parent
}
