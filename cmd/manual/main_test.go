package main

import (
	"bytes"
	"compress/gzip"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"slipway/cmd"
)

var (
	// exampleCall finds the words that follow each mention of the program, up to what the shell would take.
	exampleCall = regexp.MustCompile(`\bslipway ([^|<>)&;#\n]*)`)
	// shellValue is a value that has spaces, or that the shell computes.
	shellValue = regexp.MustCompile(`"[^"]*"|'[^']*'`)
)

func TestEveryCommandHasAnExampleThatParses(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		for _, sub := range command.Commands() {
			visit(sub)
		}
		if !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("`%s` has no example that calls it", command.CommandPath())
		}
		text := shellValue.ReplaceAllString(strings.ReplaceAll(command.Example, "\\\n", ""), "VALUE")
		for line := range strings.Lines(text) {
			line, _, _ = strings.Cut(line, "#")
			for _, call := range exampleCall.FindAllStringSubmatch(line, -1) {
				if err := parseCall(strings.Fields(call[1])); err != nil {
					t.Errorf("the example `%s` of `%s`: %v", call[0], command.CommandPath(), err)
				}
			}
		}
	}
	visit(cmd.Tree())
}

func parseCall(words []string) error {
	called, rest, err := cmd.Tree().Find(words)
	if err == nil {
		err = called.ParseFlags(rest)
	}
	if err != nil {
		return err
	}
	return called.ValidateArgs(called.Flags().Args())
}

func TestManualPages(t *testing.T) {
	files, err := render()
	if err != nil {
		t.Fatal(err)
	}
	zipped, err := gzip.NewReader(bytes.NewReader(files["man/man1/slipway-init.1.gz"]))
	if err != nil {
		t.Fatal(err)
	}
	page, err := io.ReadAll(zipped)
	for _, want := range []string{"--pod-network-cidr", "\n  preflight ", ".SH EXAMPLE"} {
		if !bytes.Contains(page, []byte(want)) {
			t.Errorf("init's page lacks %q (%v)", want, err)
		}
	}
	if bytes.Contains(page, []byte("slipway-init-phase")) {
		t.Error("init's page refers to a page that does not exist")
	}
}
