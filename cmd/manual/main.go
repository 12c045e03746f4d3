// Command manual writes the manual pages and shell completions below the directory that it is given,
// laid out as in /usr/share. Its test keeps docs/commands.md fresh.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/cmd"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIRECTORY")
	}
	files, err := render()
	h := host.New("/", report.Discard())
	for path, data := range files {
		err = errors.Join(err, h.WriteFile(context.Background(), host.File{Path: filepath.Join(os.Args[1], path), Data: data, Mode: host.Public}))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func render() (map[string][]byte, error) {
	var bash, zsh, fish bytes.Buffer
	root := cmd.Tree()
	err := errors.Join(root.GenBashCompletionV2(&bash, true), root.GenZshCompletion(&zsh), root.GenFishCompletion(&fish, true))
	files := map[string][]byte{
		"bash-completion/completions/slipway":    bash.Bytes(),
		"zsh/site-functions/_slipway":            zsh.Bytes(),
		"fish/vendor_completions.d/slipway.fish": fish.Bytes(),
	}
	for _, command := range documented(root) {
		var page bytes.Buffer
		// A workflow's page lists its phases, which have no pages of their own.
		if phases := phasesOf(command); phases != nil {
			command.RemoveCommand(phases)
		}
		command.DisableAutoGenTag = true
		if text, overview, found := strings.Cut(command.Long, phaseHeading); found {
			command.Long = text + phaseHeading + "\n```" + overview + "\n```"
		}
		zipped := gzip.NewWriter(&page)
		err = errors.Join(err, doc.GenMan(command, &doc.GenManHeader{Source: "slipway", Manual: "slipway manual"}, zipped), zipped.Close())
		files["man/man1/"+strings.ReplaceAll(command.CommandPath(), " ", "-")+".1.gz"] = page.Bytes()
	}
	return files, err
}

// phaseHeading starts the list of phases in a workflow's help.
const phaseHeading = "\n\nIts phases, in order:\n"

// documented lists a command and those below it, apart from the hidden ones and the phases.
func documented(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, sub := range command.Commands() {
		if sub.IsAvailableCommand() && sub != phasesOf(command) {
			all = append(all, documented(sub)...)
		}
	}
	return all
}

// phasesOf returns a workflow's `phase` command, or nil.
func phasesOf(command *cobra.Command) *cobra.Command {
	return lo.FindOrElse(command.Commands(), nil, func(sub *cobra.Command) bool { return sub.Name() == "phase" })
}
