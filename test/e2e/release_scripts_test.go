//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/yaml"

	"slipway/test/labtest"
)

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z][\w-]*) {1,}\S`)
	helpFlag    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \w+)?`)
	helpAliases = regexp.MustCompile(`Aliases:\n +(.*)`)
)

// readReleasedCommands adds what the release's help shows of the command at path, and of all below it.
func readReleasedCommands(host *labtest.Host, path string, commands map[string]commandLine, aliases map[string]string) {
	help := host.Must(slices.Concat([]string{released}, strings.Fields(path), []string{"--help"})...).Stdout
	_, usage, _ := strings.Cut(help, "Usage:")
	above, flags, _ := strings.Cut(usage, "\nFlags:")
	commands[path] = commandLine{map[string]bool{}, map[string]string{}}
	for _, flag := range helpFlag.FindAllStringSubmatch(flags, -1) {
		if commands[path].flags[flag[2]] = flag[3] != ""; flag[1] != "" {
			commands[path].shorthands[flag[1]] = flag[2]
		}
	}
	if names := helpAliases.FindStringSubmatch(above); names != nil {
		for alias := range strings.SplitSeq(names[1], ", ") {
			aliases[path[:strings.LastIndex(path, " ")+1]+alias] = path
		}
	}
	_, list, _ := strings.Cut(above, "Available Commands:")
	for _, below := range helpCommand.FindAllStringSubmatch(list, -1) {
		if below[1] != "help" {
			readReleasedCommands(host, path+" "+below[1], commands, aliases)
		}
	}
}

// jsonCalls holds, for each command that takes -o, arguments with which it can run twice on the first node.
var jsonCalls = map[string]string{
	"version": "", "config images list": "", "certs check-expiration": "", "token list": "", "token create": "", "doctor": "",
	"etcd member list": "", "upgrade plan": killTo, "backup verify": backupPath,
	"upgrade apply": killTo + " --dry-run", "upgrade node": "--dry-run", "backup restore": backupPath + " --dry-run --roll-back",
	// These two run before there is a cluster.
	"init": "", "join": "",
}

func TestWhatWorkedWithAReleaseStillDoes(t *testing.T) {
	forEachRelease(t, func(t *testing.T, node func(int) *labtest.Host) {
		first, worker := node(1), node(2)
		commands, aliases := map[string]commandLine{}, map[string]string{}
		readReleasedCommands(first, "", commands, aliases)
		if commands[" reset"].shorthands["-f"] != "--force" || !commands[" init phase certs ca"].flags["--cert-dir"] || aliases[" certificates"] != " certs" {
			t.Fatalf("the help was misread: %v", commands)
		}
		wantCommands(t, first, commands, aliases)
		for path, command := range commands {
			if _, called := jsonCalls[strings.TrimSpace(path)]; command.flags["--output"] && !called && !strings.Contains(path, " phase") {
				t.Errorf("jsonCalls lacks%s", path)
			}
		}

		for _, kind := range []string{"init", "join", "reset", "upgrade"} {
			first.WriteFile("/root/printed.yaml", first.Must(released, "config", "print", kind+"-defaults").Stdout)
			// The defaults name places that no real machine has, so they are only read.
			wantSameFields(t, first, "config", "migrate", "--old-config", "/root/printed.yaml")
		}

		// These find a problem, and changes to make.
		wantSameFields(t, first, "doctor", "-o", "json")
		create := first.InitCommand(released, "--upload-certs")[1:]
		wantSameFields(t, first, append(create, "--dry-run", "-o", "json")...)
		cluster := first.Init(released, "--upload-certs")
		join := cluster.WorkerCommand(released)
		wantSameFields(t, worker, append(join[1:], "--dry-run", "-o", "json")...)
		first.AwaitReady("node1")
		awaitDoctor(t, first)
		first.Must(released, "backup", "create", backupPath)
		for _, command := range slices.Sorted(maps.Keys(jsonCalls)) {
			if command != "init" && command != "join" {
				wantSameFields(t, first, strings.Fields(command+" "+jsonCalls[command]+" -o json")...)
			}
		}
	})
}

// wantSameFields requires the release's exit code, and each field that it prints, with the same type.
func wantSameFields(t *testing.T, host *labtest.Host, args ...string) {
	t.Helper()
	old, now := host.Run(append([]string{released}, args...)...), host.Run(append([]string{"slipway"}, args...)...)
	want, got := fieldsOf(t, old), fieldsOf(t, now)
	if len(want) == 0 || old.Code != now.Code {
		t.Errorf("%s\n%s", old, now)
	}
	for field := range want {
		if !got[field] {
			t.Errorf("slipway %s no longer prints %s", strings.Join(args, " "), field)
		}
	}
}

// fieldsOf returns the paths in what a command printed as JSON or YAML, each with the type of its value.
func fieldsOf(t *testing.T, result labtest.Result) map[string]bool {
	t.Helper()
	fields := map[string]bool{}
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(result.Stdout), len(result.Stdout)); ; {
		var document json.RawMessage
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return fields
		} else if err != nil {
			t.Fatalf("%v: %s", err, result)
		}
		addFields(fields, "", document)
	}
}

func addFields(fields map[string]bool, path string, value json.RawMessage) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case len(value) == 0:
	case json.Unmarshal(value, &object) == nil:
		for name, member := range object {
			// A script tells documents apart by these two, so their values count.
			if name == "kind" || name == "apiVersion" {
				name += "=" + string(member)
			}
			addFields(fields, path+"."+name, member)
		}
	case json.Unmarshal(value, &list) == nil:
		fields[path+" as a list"] = true
		for _, item := range list {
			addFields(fields, path+"[]", item)
		}
	case value[0] == '"':
		fields[path+" as a string"] = true
	case value[0] == 't' || value[0] == 'f':
		fields[path+" as a boolean"] = true
	default:
		fields[path+" as a number"] = true
	}
}
