//go:build e2e && conformance

package e2e

import (
	"encoding/json"
	"flag"
	"slices"
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

var conformanceFocus = flag.String("conformance.focus", `\[Conformance\]`, "picks Kubernetes' tests by name")

// needsAlpine names the test that looks for Alpine Linux in an image, which the lab cannot build.
const needsAlpine = "ImageVolume should succeed with pod and pull policy of Always"

// TestUpstreamSuites runs Kubernetes' own tests against a control plane and two workers that slipway has made.
func TestUpstreamSuites(t *testing.T) {
	l := labtest.New(t)
	hosts := []*labtest.Host{l.Node(1, lab.WithConformance()), l.Node(2), l.Node(3)}
	registry := l.Registry()
	if err := registry.AddConformanceImages(t.Context(), lab.NewestVersion()); err != nil {
		t.Fatal(err)
	}
	for _, host := range hosts {
		host.UseMirror(registry)
	}
	first := hosts[0]
	cluster := first.Init("slipway", "--upload-certs")
	for _, worker := range hosts[1:] {
		cluster.JoinWorker("slipway", worker)
	}
	first.AwaitReady("node1", "node2", "node3")
	hosts[1].AwaitDNS("10.96.0.10")

	t.Run("e2e_kubeadm", func(t *testing.T) { runSuite(t, first, "e2e_kubeadm.test", ".") })
	t.Run("conformance", func(t *testing.T) {
		runSuite(t, first, "e2e.test", *conformanceFocus, "--procs=12", "--skip", needsAlpine)
	})
}

// specReport is the part of ginkgo's report that tells how a test ended.
type specReport struct {
	ContainerHierarchyTexts           []string
	LeafNodeType, LeafNodeText, State string
	Failure                           struct{ Message string }
}

// runSuite fails for each test that failed, and logs the counts and the reason for each skip.
func runSuite(t *testing.T, host *labtest.Host, suite, focus string, flags ...string) {
	dir, report := lab.ConformanceDir(lab.NewestVersion()), suite+".json"
	args := slices.Concat([]string{dir + "/ginkgo", "--no-color", "--silence-skips", "--timeout=2h", "--focus", focus, "--output-dir=/root", "--json-report", report},
		flags, []string{dir + "/" + suite, "--", "--kubeconfig", lab.AdminKubeconfig})
	// The command goes to the lab directly, since it takes longer than labtest allows one.
	_, runErr := host.Output(t.Context(), append([]string{"sh", "-c", `"$@" >/root/` + suite + `.log 2>&1`, "sh"}, args...)...)
	var reports []struct{ SpecReports []specReport }
	if err := json.Unmarshal([]byte(host.For(t).ReadFile("/root/"+report)), &reports); err != nil || len(reports) != 1 {
		t.Fatalf("no report (%v) after: %v", err, runErr)
	}
	counts := map[string]int{}
	for _, spec := range reports[0].SpecReports {
		name := strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " ")
		switch {
		case spec.State == "skipped" && spec.Failure.Message == "", spec.State == "passed" && spec.LeafNodeType != "It":
			// It is outside the focus, or no test.
			continue
		case spec.State == "skipped":
			t.Logf("skipped %s: %s", name, spec.Failure.Message)
		case spec.State != "passed":
			t.Errorf("%s %s: %.1500s", spec.State, name, spec.Failure.Message)
		}
		counts[spec.State]++
	}
	t.Log(counts)
	if counts["passed"] == 0 || runErr != nil {
		t.Errorf("%v\n%s", runErr, host.For(t).Must("tail", "-n", "40", "/root/"+suite+".log").Stdout)
	}
}
