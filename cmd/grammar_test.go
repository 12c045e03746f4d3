package cmd_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"slipway/api/output"
	"slipway/cmd"
	"slipway/internal/fixture"
)

// eachCommand visits every command that does something itself, with the words that call it.
func eachCommand(parent *cobra.Command, visit func(command *cobra.Command, words []string)) {
	for _, command := range parent.Commands() {
		if command.Annotations["group"] == "" && command.Name() != "completion" {
			visit(command, strings.Fields(command.CommandPath())[1:])
		}
		eachCommand(command, visit)
	}
}

// document is any that a command prints.
type document struct {
	Kind, Output string
	Error        *output.Error
	Changes      []output.Change
}

// runForDocument runs a command on an empty machine, and requires one JSON document and nothing else on standard output.
func runForDocument(ctx context.Context, t *testing.T, args ...string) (printed document, status int) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	status = cmd.Run(ctx, append([]string{"slipway"}, args...), cmd.Env{Stdin: strings.NewReader(""), Stdout: &stdout, Stderr: &stderr, Root: t.TempDir()})
	if err := json.Unmarshal(stdout.Bytes(), &printed); err != nil {
		t.Errorf("%q: %v\n%s%s", args, err, &stdout, &stderr)
	}
	return printed, status
}

func TestEveryCommandHasTheSameGrammar(t *testing.T) {
	t.Setenv("PATH", "")
	t.Setenv("KUBECONFIG", "")
	// With this, a command ends before its first change, wait or call.
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	visited := 0
	eachCommand(cmd.Tree(), func(command *cobra.Command, words []string) {
		visited++
		if yes := command.Flag("yes"); command.Flag("dry-run") != nil && (yes == nil || yes.Shorthand != "y") {
			t.Errorf("%s changes something, and lacks -y", words)
		}
		printed, status := runForDocument(t.Context(), t, append(words, "--no-such-flag", "-o", "json")...)
		if status != 1 || printed.Error == nil || printed.Error.Code != "Usage" || !strings.Contains(printed.Error.Cause, "no-such-flag") || printed.Error.Fix == "" {
			t.Errorf("%s with a bad flag: status %d, %+v", words, status, printed.Error)
		}
		printed, status = runForDocument(interrupted, t, append(words, "-o", "json")...)
		if failure := printed.Error; status != 0 && words[0] != "doctor" && (failure == nil || failure.Code == "" || failure.Cause == "" || failure.Fix == "") {
			t.Errorf("%s on an empty machine: status %d, %+v", words, status, failure)
		}
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "duration" && (flag.Value.Set("30d") != nil || flag.Value.String() != "720h0m0s") {
				t.Errorf("%s: --%s does not take days", words, flag.Name)
			}
		})
	})
	if visited < 100 {
		t.Errorf("only %d commands were visited", visited)
	}
}

func TestADocumentHoldsWhatTheCommandMakesOrWhyItFailed(t *testing.T) {
	if printed, _ := runForDocument(t.Context(), t, "certs", "certificate-key", "-o", "json"); printed.Kind != "Result" || len(printed.Output) != 65 {
		t.Errorf("got %+v", printed)
	}
	config := filepath.Join(t.TempDir(), "cluster.yaml")
	fixture.Must(t, os.WriteFile(config, []byte(clusterDocument+"networking: {podSubnet: wide}\n"), 0o600))
	printed, _ := runForDocument(t.Context(), t, "config", "validate", "--config", config, "-o", "json")
	if failure := printed.Error; printed.Kind != "Failure" || failure.Code != "InvalidConfig" || !strings.Contains(failure.Cause, "podSubnet") || !strings.Contains(failure.Cause, failure.Fix) {
		t.Errorf("got %+v", failure)
	}
}

func TestOnlyAGoodSuggestionIsGiven(t *testing.T) {
	for line, want := range map[string]string{
		"reset --forec":            "write --force",
		"reconfigure -config=x":    "write --config",
		"init --pod-network-cird":  "write --pod-network-cidr",
		"doctor -y":                "see `slipway doctor --help`",
		"reset --keep":             "see `slipway reset --help`",
		"reset --skip-header":      "see `slipway reset --help`",
		"backup create --x backup": "see `slipway backup create --help`",
	} {
		var stderr strings.Builder
		cmd.Run(t.Context(), strings.Fields("slipway "+line), cmd.Env{Stdout: io.Discard, Stderr: &stderr, Root: t.TempDir()})
		if !strings.HasSuffix(stderr.String(), "fix: "+want+"\n") {
			t.Errorf("%s: got %q, want %q", line, &stderr, want)
		}
	}
}
