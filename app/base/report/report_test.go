package report

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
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

func TestALongWaitIsNeverSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stdout, stderr strings.Builder
		log := NewPrinter(&stdout, &stderr).Log("").Held("start").Muted()
		log.Waiting("waiting for nothing").End()
		outer, inner := log.Waiting("working to promote it"), log.Waiting("waiting for etcd")
		inner.Saw(errors.New("token abcdef.0123456789abcdef\nis refused"))
		time.Sleep(37 * time.Second)
		inner.End()
		time.Sleep(5 * time.Second)
		outer.End()
		time.Sleep(time.Hour)
		const seen = "still waiting for etcd; last seen: token abcdef.[hidden] is refused\n"
		if want := "[start] After 5s, " + seen + "[start] After 35s, " + seen + "[start] After 40s, still working to promote it\n"; stderr.String() != want || stdout.Len() > 0 {
			t.Errorf("stderr is %q, and stdout %q", &stderr, &stdout)
		}
	})
}

func TestEveryFixOfAJoinedErrorIsKept(t *testing.T) {
	got := Explain(fmt.Errorf("x: %w", errors.Join(WithFix(errors.New("a"), "one"), Refused.WithFix(errors.New("b"), "two"), Usage.WithFix(errors.New("c"), "one"))))
	if got.Code != Refused || strings.Join(got.Fixes, " ") != "one two" {
		t.Errorf("got %+v", got)
	}
}

func TestShortOutputHasAHeadingInThePlaceOfDetails(t *testing.T) {
	for brief, want := range map[bool]string{
		false: "[certs] Wrote a\n[certs] Wrote b\n[etcd] Wrote c\n[init] Done\n",
		true:  "[certs] Making certificates\n[init] Done\n[init] Next, look\n",
	} {
		var stdout strings.Builder
		printer := NewPrinter(&stdout, &stdout)
		if printer.Shorten(); printer.brief {
			t.Error("output that goes to no terminal is short")
		}
		printer.brief = brief
		one, other, idle := printer.Log("certs"), printer.Log("certs"), printer.Log("addon")
		Heading("Making certificates", one, other)
		Heading("Installing nothing", idle)
		idle.Quiet().Detailf("Wrote a record")
		one.Detailf("Wrote a")
		other.Detailf("Wrote b")
		printer.Log("etcd").Detailf("Wrote c")
		printer.Log("init").Infof("Done")
		printer.Log("init").Brieflyf("Next, look")
		if stdout.String() != want {
			t.Errorf("with brief %t, got %q", brief, &stdout)
		}
	}
}

func TestEachLineOfAFixSaysThatItIsOne(t *testing.T) {
	var stderr strings.Builder
	NewPrinter(&stderr, &stderr).Error(WithFix(errors.New("a"), "run this:\n  command\nor that"))
	if want := "error: a\nfix: run this:\n  command\nfix: or that\n"; stderr.String() != want {
		t.Errorf("got %q", &stderr)
	}
}

func TestAReminderOfAnotherProcessLosesItsDuration(t *testing.T) {
	for line, want := range map[string]string{
		"[start] After 5s, still waiting for etcd; last seen: refused": "waiting for etcd: refused",
		"[certs] Wrote ca.crt": "[certs] Wrote ca.crt",
	} {
		if got := WithoutDuration(line); got != want {
			t.Errorf("got %q from %q", got, line)
		}
	}
}
