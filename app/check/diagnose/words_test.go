package diagnose

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLastWords(t *testing.T) {
	const header = "1225 07:00:00.000001       1 run.go:72] "
	for name, test := range map[string]struct{ log, want string }{
		"cobra":                  {"Flag --x has been deprecated, soon\nError: unknown flag: --bogus", "Error: unknown flag: --bogus"},
		"flag before its usage":  {"flag provided but not defined: -bogus\nUsage:\n\n  etcd [flags]\n    Start a server.", "flag provided but not defined: -bogus"},
		"fatal over errors":      {"E" + header + "noise\nF" + header + "no storage\ngoroutine 1 [running]:", "no storage"},
		"command failed":         {"E" + header + "noise\nE" + header + `"command failed" err="open \"/a\": denied"`, `"command failed" err="open "/a": denied"`},
		"value of several lines": {"E" + header + "\"command failed\" err=<\n\tswap is on\n\t/dev/sda2\n >", `"command failed" err=< swap is on /dev/sda2 >`},
		"zap":                    {`{"level":"info","msg":"starting"}` + "\n" + `{"level":"fatal","msg":"no WAL","error":"disk full","stacktrace":"a\nb"}`, "no WAL: disk full"},
		"zap that only warns":    {`{"level":"info","msg":"starting"}` + "\n" + `{"level":"warn","msg":"failed to verify flags","error":"bad URL"}`, "failed to verify flags: bad URL"},
		"Kubernetes JSON":        {`{"v":0,"msg":"starting"}` + "\n" + `{"msg":"command failed","err":"bad range"}`, "command failed: bad range"},
		"logrus":                 {`time="t" level=info msg=up` + "\n" + `time="t" level=fatal msg="bad config"`, `msg="bad config"`},
		"panic":                  {"I" + header + "up\npanic: nil map\n\ngoroutine 1 [running]:\nmain.main()", "panic: nil map"},
		"bare text":              {"exec /bin/x: exec format error", "exec /bin/x: exec format error"},
		"old errors are not why": {"E" + header + "long ago\n" + strings.Repeat("I"+header+"working\n", finalStretch), "working"},
		"secrets and escapes":    {"Error: bad --token=hunter2 \x1b[2J", "Error: bad --token=[hidden]  [2J"},
		"nothing":                {"", ""},
	} {
		if got := strings.Join(lastWords(strings.Split(test.log, "\n")), "\n"); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestLongLineKeepsBothEnds(t *testing.T) {
	got := presentable("subject " + strings.Repeat("é", 5000) + " cause")
	if !strings.HasPrefix(got, "subject") || !strings.HasSuffix(got, "cause") || len([]rune(got)) > maxQuotedLength+len(" ... ") {
		t.Errorf("got %q", got)
	}
}

func TestParseContainerLog(t *testing.T) {
	got := ParseContainerLog("2026-01-01T00:00:00Z stderr P one \n2026-01-01T00:00:00Z stderr F line\n" +
		`{"log":"from docker\n","stream":"stderr"}` + "\n2026-01-01T00:00:00Z stdout P unended")
	if want := []string{"one line", "from docker", "unended"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestParseJournal(t *testing.T) {
	got := parseJournal(`{"__REALTIME_TIMESTAMP":"1100000","MESSAGE":"too early","SYSLOG_IDENTIFIER":"kubelet"}
{"__REALTIME_TIMESTAMP":"1600000","MESSAGE":[255,0],"SYSLOG_IDENTIFIER":"kubelet"}
{"__REALTIME_TIMESTAMP":"1700000","MESSAGE":"Started","SYSLOG_IDENTIFIER":"systemd"}
`, time.UnixMilli(1500))
	if want := []entry{{time.UnixMilli(1700), "Started", true}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestABusyRuntimeIsNotAFailure(t *testing.T) {
	for said, want := range map[string]bool{
		`failed to reserve sandbox name "etcd-node1_0": name "etcd-node1_0" is reserved for "4f2a"`: true,
		`error reserving pod name k8s_etcd-node1_0 for id 4f2a: name is reserved`:                   true,
		`Kubelet may be retrying requests that are timing out in CRI-O due to system load`:          true,
		`runc create failed: expected cgroupsPath to be of format "slice:prefix:name"`:              false,
	} {
		if says([]string{said}, slow) != want {
			t.Errorf("%s: want %t", said, want)
		}
	}
}
