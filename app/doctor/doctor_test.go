package doctor

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/client/etcd"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/saved/checkpoint"
	"slipway/internal/fixture"
)

// newHost is a root with these files, on which no program can be run.
func newHost(t *testing.T, files map[string]string) *host.Host {
	t.Helper()
	t.Setenv("PATH", "")
	h := host.New(t.TempDir(), report.Discard())
	for path, content := range files {
		must(t, errors.Join(os.MkdirAll(filepath.Dir(h.Path(path)), 0o755), os.WriteFile(h.Path(path), []byte(content), 0o644)))
	}
	return h
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// expect matches each finding, as "status message", with the beginning and the end of a pattern "a*b".
func expect(t *testing.T, findings []output.Finding, patterns ...string) {
	t.Helper()
	matches := slices.EqualFunc(findings, patterns, func(finding output.Finding, pattern string) bool {
		start, later, _ := strings.Cut(pattern, "*")
		rest, starts := strings.CutPrefix(fmt.Sprint(finding.Status, " ", finding.Message), start)
		return starts && strings.Contains(rest, later) && (finding.Fix != "") == (finding.Status == Problem || finding.Status == Warning)
	})
	if !matches {
		t.Errorf("got %+v, want %q", findings, patterns)
	}
}

func TestBlankMachine(t *testing.T) {
	got := Examine(t.Context(), newHost(t, nil), "")
	expect(t, got.Findings, "problem *not a node")
	if got.Problems != 1 || !strings.HasPrefix(Text(got), "PROBLEM  setup") {
		t.Errorf("got %d problems and the text %q", got.Problems, Text(got))
	}
}

func TestSwapAgainstTheKubeletConfig(t *testing.T) {
	for config, want := range map[string]string{"{}": "problem swap is on (/swap)", "failSwapOn: false": "ok swap is on"} {
		h := newHost(t, map[string]string{"/proc/swaps": "Filename\n/swap file\n", "/var/lib/kubelet/config.yaml": config})
		expect(t, newExam(t.Context(), h, "").checkSwap(t.Context()), want)
	}
}

func TestCertificatesAndKubeconfigs(t *testing.T) {
	ctx, h := t.Context(), newHost(t, nil)
	node := &api.Node{Release: release.Newest(), Local: api.APIEndpoint{AdvertiseAddress: "192.0.2.1", BindPort: 6443}}
	node.Registration.Name, node.Cluster.EncryptionAlgorithm = "node1", api.ECDSAP256
	node.Cluster.Default()
	dir := pki.Dir(node.Cluster.CertificatesDir)
	for _, spec := range pki.Specs {
		if spec.File == pki.ClusterCA || spec.File == pki.APIServer {
			must(t, pki.Ensure(ctx, h, node, spec, false))
		}
	}
	for _, spec := range kubeconfig.Specs {
		if spec.File == kubeconfig.Kubelet {
			must(t, kubeconfig.Ensure(ctx, h, node, kubeconfig.Dir, spec, false))
		}
	}
	examAfter := func(d time.Duration) *exam {
		e := newExam(ctx, h, "")
		e.now = e.now.Add(d)
		return e
	}
	const day = 24 * time.Hour
	expect(t, examAfter(0).checkCertificates(ctx), "ok 2 in")
	expect(t, examAfter(0).checkKubeconfigs(ctx), "ok valid: kubelet.conf")
	expect(t, examAfter(350*day).checkCertificates(ctx), "warning *apiserver.crt expires")
	expect(t, examAfter(366*day).checkKubeconfigs(ctx), "problem *kubelet.conf expired")
	if fix := examAfter(366 * day).checkKubeconfigs(ctx)[0].Fix; !strings.Contains(fix, "certs renew all") {
		t.Errorf("a node that has the CA's key is told to %s", fix)
	}
	expect(t, examAfter(-day).checkCertificates(ctx), "problem *ca.crt is not valid before", "problem *apiserver.crt is not valid before")

	file, err := kubeconfig.Load(h, kubeconfig.Path(kubeconfig.Kubelet))
	must(t, err)
	file.Cluster.Server = "https://new.example:6443"
	must(t, file.Write(ctx, h, file.Path))
	must(t, os.Rename(h.Path(dir.Key(pki.ClusterCA)), h.Path(dir.Key(pki.APIServer))))
	expect(t, examAfter(0).checkCertificates(ctx), "problem *is not the key of", "problem *is not valid for new.example")
}

func TestEtcd(t *testing.T) {
	up := etcd.Member{Name: "a", Answers: true}
	down := etcd.Member{Name: "b", Problem: errors.New("silent")}
	leaderless := etcd.Member{Name: "c", Answers: true, Problem: errors.New("no leader")}
	alarmed := etcd.Member{Name: "d", Answers: true, DBSize: 99, Quota: 100, Alarms: []etcd.Alarm{{Kind: etcd.NoSpace, Raiser: "d"}}}
	expect(t, judgeEtcd(etcd.Members{up, up, up}), "ok 3 of 3")
	expect(t, judgeEtcd(etcd.Members{up, up, down}), "problem the member b")
	expect(t, judgeEtcd(etcd.Members{leaderless, down}), "problem etcd has no quorum", "problem the member b")
	expect(t, judgeEtcd(etcd.Members{up, {Name: "e", Learner: true}}), "warning the member e is a learner")
	expect(t, judgeEtcd(etcd.Members{alarmed, alarmed}), "warning the database", "warning the database", "problem *NOSPACE, raised by d")
}

func TestEtcdsDataIsMissed(t *testing.T) {
	pod := cluster.YAML(manifest.Render(fixture.Node(t, "1.34.3", "", ""), release.Etcd, manifest.Facts{}))
	files := map[string]string{manifest.Path(release.Etcd): pod}
	examine := func() []output.Finding { return newExam(t.Context(), newHost(t, files), "").checkEtcdData(t.Context()) }
	expect(t, examine())
	files[kubelet.ClientCert] = ""
	expect(t, examine(), "problem etcd's data is missing")
	files["/var/lib/etcd/member/wal/0.wal"] = ""
	expect(t, examine())
}

func TestAYoungNodeIsSaidToBeYoung(t *testing.T) {
	node := &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionFalse}}}}
	node.Name = "a"
	expect(t, judgeNode(node, 4*time.Second), "warning Node a registered only 4s ago and is not Ready yet")
	expect(t, judgeNode(node, time.Hour), "problem Node a is not Ready")
	node.Status.Conditions, node.Spec.Taints = nil, []corev1.Taint{{Key: cluster.UninitializedTaint}}
	expect(t, judgeNode(node, 4*time.Second), "problem Node a registered only 4s ago and is waiting for an external cloud provider")
	expect(t, judgeNode(node, time.Hour), "problem Node a is waiting")
}

func TestSkew(t *testing.T) {
	expect(t, judgeSkew("v1.34.3", "v1.33.4"), "warning the kubelet (v1.34.3) is newer")
	expect(t, judgeSkew("v1.30.9", "v1.34.3"), "warning the kubelet (v1.30.9) is more than 3 minor")
	expect(t, judgeSkew("v1.34.9", "v1.34.3"))
	expect(t, judgeSkew("v1.31.4", "v1.34.3"))
	expect(t, judgeSkew("v1.34.3", ""))
}

func TestAChangeThatWasCutShort(t *testing.T) {
	ctx, h := t.Context(), newHost(t, map[string]string{"/var/lib/kubelet/config.yaml": "{}"})
	change := checkpoint.Checkpoint{Command: "upgrade node"}
	must(t, change.Save(ctx, h, "upgrade", nil, nil))
	expect(t, newExam(ctx, h, "").checkSetup(ctx), "problem `slipway upgrade node` began*has not finished")
	must(t, change.Mark(ctx, h, checkpoint.Done))
	expect(t, newExam(ctx, h, "").checkSetup(ctx))
}
