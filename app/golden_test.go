// Package app_test pins what each Kubernetes minor gets. After an intended change, run
// `go test ./app -update` and read the diff.
package app_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/manifest"
	nodes "slipway/app/node"
	"slipway/app/objects/addon"
	"slipway/internal/fixture"
)

var update = flag.Bool("update", false, "rewrite the golden files")

const goldenCluster = `
networking: {podSubnet: 10.244.0.0/16}
apiServer:
  extraArgs:
  - {name: profiling, value: "false"}
  - {name: audit-log-maxage, value: "7"}`

func TestGolden(t *testing.T) {
	for _, known := range release.Known() {
		minor := fmt.Sprintf("1.%d", known.Version.Minor())
		t.Run(minor, func(t *testing.T) {
			// No machine has this name, so the kubelet's flags do not depend on the test's.
			node := fixture.Node(t, known.String(), "nodeRegistration: {name: first.invalid}", goldenCluster)
			expectGolden(t, minor+"/manifests.yaml", manifests(t, node))
			expectGolden(t, minor+"/kubelet.txt", kubeletFiles(t, node))
			expectGolden(t, minor+"/addons.yaml", addons(t, node))
		})
	}
}

func manifests(t *testing.T, node *api.Node) string {
	h, _ := fixture.Host(t)
	var texts []string
	for _, component := range manifest.All {
		file, err := manifest.File(h, component, manifest.Render(node, component, manifest.Facts{TrustDirs: []string{"/etc/ca-certificates"}}))
		fixture.Must(t, err)
		texts = append(texts, string(file.Data))
	}
	return strings.Join(texts, "---\n")
}

func kubeletFiles(t *testing.T, node *api.Node) string {
	h, _ := fixture.Host(t)
	files, err := converge.Render(t.Context(), h, nodes.Description{Node: node}, release.Kubelet)
	fixture.Must(t, err)
	var text strings.Builder
	for _, file := range files {
		fmt.Fprintf(&text, "-- %s %o --\n%s", file.Path, file.Mode, file.Data)
	}
	return text.String()
}

func addons(t *testing.T, node *api.Node) string {
	h, _ := fixture.Host(t)
	dns, err := addon.DNSObjects(h, node, nil, addon.LiveDNS{})
	fixture.Must(t, err)
	config := addon.ProxyConfigMap(node)
	proxy, err := addon.ProxyObjects(h, node, nil, nil)
	fixture.Must(t, err)
	var texts []string
	for _, object := range append(append(dns, config), proxy...) {
		text := cluster.YAML(object)
		texts = append(texts, text)
	}
	return strings.Join(texts, "---\n")
}

func expectGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("..", "testdata", "golden", name)
	if *update {
		fixture.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		fixture.Must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	fixture.Must(t, err)
	if got != string(want) {
		t.Errorf("if this is intended, run `go test ./app -update`:\n%s", report.Diff(path, string(want), got, report.DiffContext))
	}
}
