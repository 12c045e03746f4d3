//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// fault is one way to make init fail. Its config fields are YAML, added to the document of that kind.
type fault struct {
	name                      string
	initial, cluster, kubelet string
	induce                    string
	flags                     []string
	host                      []lab.Option
	// want holds patterns for the cause, the evidence and the fix.
	want []string
}

const faultConfig = "/root/fault.yaml"

// command writes the fault's config to the host, and returns the init that uses it.
func (f fault) command(host *labtest.Host) []string {
	host.WriteFile(faultConfig, fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
timeouts: {controlPlaneComponentHealthCheck: 90s, kubeletHealthCheck: 90s}
%s
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
%s
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
%s
`, f.initial, lab.NewestVersion(), f.cluster, f.kubelet))
	return append([]string{"slipway", "init", "--config", faultConfig}, f.flags...)
}

func (f fault) run(t *testing.T, host *labtest.Host) {
	t.Helper()
	if f.induce != "" {
		host.Shell(f.induce)
	}
	expectDiagnosis(t, host, f.command(host), f.want...)
}

// expectDiagnosis requires a failure that was diagnosed rather than waited out.
func expectDiagnosis(t *testing.T, host *labtest.Host, command []string, want ...string) {
	t.Helper()
	began := time.Now()
	result := host.Run(command...)
	ended := time.Now()
	_, diagnosis, _ := strings.Cut("\n"+result.Stderr, "\nerror:")
	t.Logf("ended after %.1f s, %.1f s after the first sign, with:%s",
		ended.Sub(began).Seconds(), ended.Sub(firstSignOfFault(host, began, want)).Seconds(), diagnosis)
	if result.Code == 0 || strings.Contains(diagnosis, "timed out after") {
		t.Fatalf("the fault was not diagnosed: %s", result)
	}
	for _, pattern := range want {
		if !regexp.MustCompile(pattern).MatchString(diagnosis) {
			t.Errorf("the diagnosis lacks %q", pattern)
		}
	}
}

// firstSignOfFault returns when the journal first showed the expected evidence, or the end of a
// container, whose own log the kubelet soon removes. A fault that shows in neither was there from the start.
func firstSignOfFault(host *labtest.Host, began time.Time, want []string) time.Time {
	signs := []string{"shim disconnected"}
	for _, pattern := range want {
		if evidence, isEvidence := strings.CutPrefix(pattern, `\| .*`); isEvidence {
			signs = append(signs, evidence)
		}
	}
	sign := regexp.MustCompile(strings.Join(signs, "|"))
	for line := range strings.Lines(host.Must("journalctl", "--output=short-unix", "--unit=kubelet", "--unit=containerd").Stdout) {
		stamp, _, _ := strings.Cut(line, " ")
		seconds, _ := strconv.ParseFloat(stamp, 64)
		if at := time.UnixMilli(int64(seconds * 1000)); at.After(began) && sign.MatchString(line) {
			return at
		}
	}
	return began
}

// holdPort listens on the host's port until the host ends.
func holdPort(port int) string {
	return fmt.Sprintf(`systemd-run --quiet socat TCP-LISTEN:%d,fork,reuseaddr /dev/null
for _ in {1..100}; do ss -Hltn sport = :%[1]d | grep -q . && break; sleep 0.1; done`, port)
}

const bogusFlag = "extraArgs: [{name: bogus, value: x}]"

var (
	kubeletFlagFault = fault{
		name:    "bad kubelet flag",
		initial: "nodeRegistration: {kubeletExtraArgs: [{name: bogus, value: x}]}",
		want:    []string{"The kubelet is not running", `\| .*unknown flag: --bogus`, "fix: .*kubeletExtraArgs"},
	}
	etcdFlagFault = fault{
		name:    "bad etcd flag",
		cluster: "etcd: {local: {" + bogusFlag + "}}",
		want:    []string{"etcd exits", `\| .*not defined: -bogus`, "fix: .*etcd.local.extraArgs"},
	}
	apiServerFlagFault = fault{
		name:    "bad API server flag",
		cluster: "apiServer: {" + bogusFlag + "}",
		want:    []string{"kube-apiserver exits", `\| .*unknown flag: --bogus`, "fix: .*apiServer.extraArgs"},
	}
)

// Each init here corrects the one before, so what an earlier fault left behind must not be blamed.
func TestFaultsAreNamedAndThenMended(t *testing.T) {
	host := labtest.New(t).Node(1)
	for _, f := range []fault{kubeletFlagFault, etcdFlagFault, apiServerFlagFault} {
		t.Run(f.name, func(t *testing.T) { f.run(t, host.For(t)) })
	}
	host.Must(fault{}.command(host)...)
}
