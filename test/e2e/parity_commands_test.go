//go:build e2e

package e2e

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"slipway/test/labtest"
)

// commandLine is what some version's help shows of one command.
type commandLine struct {
	// flags says whether each takes a value, and shorthands names the flag of each.
	flags      map[string]bool
	shorthands map[string]string
}

var completionEntry = regexp.MustCompile(`^\s*(last_command=|flags\+=\(|aliashash\[)"([^"]+)"(?:\]="(.+)")?`)

// readKubeadmCommands adds to commands and aliases from the completion script, which is generated
// from the same tree as the help and shows all of it in one run.
func readKubeadmCommands(script string, commands map[string]commandLine, aliases map[string]string) {
	var path, flag string
	for line := range strings.Lines(script) {
		switch entry := completionEntry.FindStringSubmatch(line); {
		case entry == nil:
		case entry[1] == "last_command=":
			path = strings.ReplaceAll(strings.TrimPrefix(entry[2], "kubeadm"), "_", " ")
			if _, known := commands[path]; !known {
				commands[path] = commandLine{map[string]bool{}, map[string]string{}}
			}
		case entry[1] == "aliashash[":
			aliases[path+" "+entry[2]] = path + " " + entry[3]
		case strings.HasPrefix(entry[2], "--"):
			flag = strings.TrimSuffix(entry[2], "=")
			commands[path].flags[flag] = flag != entry[2]
		default:
			commands[path].shorthands[entry[2]] = flag
		}
	}
}

func TestParityOfCommands(t *testing.T) {
	host := labtest.New(t).Node(1, withTestedVersions())
	commands, aliases := map[string]commandLine{}, map[string]string{}
	for _, version := range testedVersions {
		host.SetVersion(version)
		// The script names the shorthand of a flag with a value only in two_word_flags.
		script := regexp.MustCompile(`two_word_(flags\+=\("-\w")`).ReplaceAllString(host.Must("kubeadm", "completion", "bash").Stdout, "$1")
		readKubeadmCommands(script, commands, aliases)
	}
	if commands[" reset"].shorthands["-f"] != "--force" || commands[" version"].shorthands["-o"] != "--output" || aliases[" certificates"] != " certs" {
		t.Fatalf("the completion script was misread: %v", commands)
	}
	wantCommands(t, host, commands, aliases)
}

// wantCommands requires that slipway has each command, with its flags, and each alias.
func wantCommands(t *testing.T, host *labtest.Host, commands map[string]commandLine, aliases map[string]string) {
	t.Helper()
	// An unknown flag is refused before help is shown, and an unknown command shows its parent's help.
	help := func(typed, path string, flags ...string) string {
		result := host.Run(slices.Concat([]string{"slipway"}, strings.Fields(typed), flags, []string{"--help"})...)
		name := path[strings.LastIndex(path, " ")+1:]
		if result.Code != 0 {
			t.Errorf("slipway%s: %s", typed, result.Stderr)
		} else if !regexp.MustCompile(`Usage:\n  slipway` + path + ` |Aliases:\n.*, ` + name + `[,\n]`).MatchString(result.Stdout) {
			t.Errorf("slipway%s is missing", typed)
		}
		return result.Stdout
	}
	for _, path := range slices.Sorted(maps.Keys(commands)) {
		var flags []string
		for flag, takesValue := range commands[path].flags {
			if flags = append(flags, flag); strings.HasSuffix(flag, "-within") {
				flags = append(flags, "1h")
			} else if takesValue {
				flags = append(flags, "0")
			}
		}
		text := help(path, path, flags...)
		for shorthand, flag := range commands[path].shorthands {
			// The flag -o has been --output since 1.31, where help still shows it with its older name.
			if text != "" && !strings.Contains(text, shorthand+", "+strings.Replace(flag, "experimental-", "", 1)) {
				t.Errorf("slipway%s has no %s for %s", path, shorthand, flag)
			}
		}
	}
	for alias, path := range aliases {
		help(alias, path)
	}
	t.Logf("checked %d commands and %d aliases", len(commands), len(aliases))
}
