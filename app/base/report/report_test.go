package report

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"token abcdef.0123456789abcdef is wrong":                          "token abcdef.[hidden] is wrong",
		"https://user:p@ss@proxy:3128/x":                                  "https://user:[hidden]@proxy:3128/x",
		"--oidc-client-secret=hunter2 --v=2":                              "--oidc-client-secret=[hidden] --v=2",
		"- name: DB_PASSWORD\n  value: hunter2":                           "- name: DB_PASSWORD\n  value: [hidden]",
		"-----BEGIN EC PRIVATE KEY-----\nx\n-----END EC PRIVATE KEY-----": "[hidden]",
		"--token-auth-file=/etc/tokens.csv":                               "--token-auth-file=/etc/tokens.csv",
		"server.0123456789abcdef.example.com":                             "server.0123456789abcdef.example.com",
	} {
		if got := Redact(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestStreamsAndOrder(t *testing.T) {
	var stdout, stderr strings.Builder
	printer := NewPrinter(&stdout, &stderr)
	first := printer.Log("first")
	second := first.Held("second")
	second.Infof("two")
	first.Infof("one")
	first.Debugf("unseen")
	first.Quiet().Infof("unseen")
	first.Warnf("careful")
	second.Release()
	printer.Error(fmt.Errorf("phase x: %w", &Failure{Err: errors.New("it exits"), Evidence: []string{"bad flag"}, Fix: "remove it"}))

	if want := "[first] one\n[second] two\n"; stdout.String() != want {
		t.Errorf("stdout is %q", stdout.String())
	}
	if want := "[first] WARNING: careful\nerror: phase x: it exits\n  | bad flag\nfix: remove it\n"; stderr.String() != want {
		t.Errorf("stderr is %q", stderr.String())
	}
}
