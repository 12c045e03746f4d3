//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/labtest"
)

const unfinishedMarker = "/var/lib/kubelet/slipway-unfinished.json"

// kubeadmDocument is one v1beta4 document, to which others can be appended.
func kubeadmDocument(kind, body string) string {
	return "---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: " + kind + "\n" + body + "\n"
}

// allowCgroupV1 is the document with which kubelets from 1.35 start on cgroup v1.
const allowCgroupV1 = "---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfailCgroupV1: false\n"

// matchText is wantText for a condition that is still awaited.
func matchText(text, pattern string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("no match for %q in:\n%s", pattern, text)
	}
	return nil
}

// wantText requires every pattern in the text.
func wantText(t *testing.T, what, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if err := matchText(text, pattern); err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
}

// wantSuccess requires exit code 0, and every pattern on standard output.
func wantSuccess(t *testing.T, result labtest.Result, patterns ...string) {
	t.Helper()
	if result.Code != 0 {
		t.Error(result)
		return
	}
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(result.Stdout) {
			t.Errorf("want %q on standard output: %s", pattern, result)
		}
	}
}

// wantRefusal requires exit code 1, and every pattern on standard error.
func wantRefusal(t *testing.T, result labtest.Result, patterns ...string) {
	t.Helper()
	if result.Code != 1 {
		t.Errorf("want exit code 1: %s", result)
		return
	}
	wantText(t, "the error of "+result.Command, result.Stderr, patterns...)
}

// wantOutput requires every pattern on one of the two streams.
func wantOutput(t *testing.T, result labtest.Result, patterns ...string) {
	t.Helper()
	wantText(t, "the output of "+result.Command, result.Stdout+result.Stderr, patterns...)
}

// wantExit is wantOutput that also requires an exit code.
func wantExit(t *testing.T, result labtest.Result, code int, patterns ...string) {
	t.Helper()
	if result.Code != code {
		t.Errorf("want exit code %d: %s", code, result)
	}
	wantOutput(t, result, patterns...)
}

// wantPresence requires that all the paths exist, or that none does.
func wantPresence(t *testing.T, host *labtest.Host, present bool, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if host.Exists(path) != present {
			t.Errorf("%s: %s exists: %t", host.Name(), path, !present)
		}
	}
}

// wantUntouched requires that act writes none of the node's files and starts or stops none of its components.
func wantUntouched(t *testing.T, host *labtest.Host, act func()) {
	t.Helper()
	wantUntouchedOf(t, host, "etcd|kube-(apiserver|controller|scheduler)", act)
}

// wantUntouchedOf is for a node on which the kubelet restarts some components by itself. The pattern matches the
// process names of the others.
func wantUntouchedOf(t *testing.T, host *labtest.Host, pattern string, act func()) {
	t.Helper()
	state := func() []string {
		return strings.Split(host.Must("bash", "-c", `find /etc/kubernetes /etc/cni -printf '%p %i %m %T@\n'
			find /var/lib/kubelet/{*.yaml,*.env,slipway*} -printf '%p %i %m %T@\n'
			ls -d /var/lib/etcd /var/lib/etcd/member
			systemctl show --property=ExecMainStartTimestampMonotonic,SubState kubelet
			grep -xE "$0" /proc/[0-9]*/comm
			true`, pattern).Stdout, "\n")
	}
	before := state()
	act()
	after := state()
	only := func(a, b []string) []string {
		return slices.DeleteFunc(slices.Clone(a), func(line string) bool { return slices.Contains(b, line) })
	}
	if !slices.Equal(before, after) {
		t.Errorf("%s changed from %q to %q", host.Name(), only(before, after), only(after, before))
	}
}

// awaitPrinted returns soon after a running command has printed the text.
func awaitPrinted(t *testing.T, process *labtest.Process, text string) {
	t.Helper()
	for !strings.Contains(process.Stdout()+process.Stderr(), text) {
		select {
		case <-process.Done():
			t.Fatalf("ended before it could be stopped at %q: %s", text, process.Wait())
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// printedResult is what init, join and token create print with -o json.
type printedResult struct {
	Kind, Endpoint, Token, CertificateKey string
	CACertHashes                          []string
	DryRun                                bool
	Changes                               []struct{ Phase, Action, Target string }
}

func decodeResult(t *testing.T, result labtest.Result) (printed printedResult) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &printed); err != nil || result.Code != 0 || printed.Kind != "Result" {
		t.Fatalf("want one Result (%v): %s", err, result)
	}
	return printed
}

// askLocalEtcd calls the JSON gateway of the host's own member.
func askLocalEtcd(host *labtest.Host, path, body string) labtest.Result {
	const certs = "/etc/kubernetes/pki/etcd/"
	return host.Run("curl", "-fsS", "--max-time", "5", "--cacert", certs+"ca.crt", "--cert", certs+"healthcheck-client.crt",
		"--key", certs+"healthcheck-client.key", "--data", body, "https://localhost:2379/v3/"+path)
}

// awaitEtcdVoters waits until the host's member knows exactly these voters, and no learner.
func awaitEtcdVoters(t *testing.T, host *labtest.Host, want ...string) {
	t.Helper()
	labtest.Eventually(t, 30*time.Second, fmt.Sprint("etcd to have the members ", want), func() error {
		result := askLocalEtcd(host, "cluster/member/list", "{}")
		var list struct {
			Members []struct {
				Name      string
				IsLearner bool
			}
		}
		if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
			return fmt.Errorf("%w: %s", err, result)
		}
		var names []string
		for _, member := range list.Members {
			if member.IsLearner {
				member.Name += " (learner)"
			}
			names = append(names, member.Name)
		}
		if slices.Sort(names); !slices.Equal(names, want) {
			return fmt.Errorf("it has %q", names)
		}
		return nil
	})
}
