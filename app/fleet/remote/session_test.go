package remote

import (
	"slices"
	"strings"
	"testing"

	"slipway/api"
)

func TestALoginBecomesNoOptionAndNoShellSyntax(t *testing.T) {
	for text, want := range map[string]string{
		"node_1":                    "-- node_1",
		"root@192.0.2.1":            "-l root -- 192.0.2.1",
		"a@example.test@node1:2222": "-l a@example.test -p 2222 -- node1",
		"root@2001:db8::1":          "-l root -- 2001:db8::1",
		"root@[2001:db8::1]:22":     "-l root -p 22 -- 2001:db8::1",
	} {
		login, err := api.ParseLogin(text)
		args := sshArgs(login, false, "COMMAND")
		if got := strings.Join(args[slices.Index(args, "BatchMode=yes")+1:], " "); err != nil || got != want+" COMMAND" {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "-oProxyCommand=x", "-l@node1", "root@-node1", "root@", "@node1", "node1 -v", "$(x)@node1", "root@`x`", "node1:0", "node1:-1", "node1\n", "ssh://node1", "fe80::1%$(x)"} {
		if login, err := api.ParseLogin(text); err == nil {
			t.Errorf("%q passes as %+v", text, login)
		}
	}
}
