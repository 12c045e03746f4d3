package patch

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/load"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

const staticPod = `
apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: api:v1
    command: [kube-apiserver]
    resources: {requests: {cpu: 250m}}
    ports: [{name: probe-port, containerPort: 6443}]
    livenessProbe: {httpGet: {port: probe-port}}
    volumeMounts: [{name: certs, mountPath: /pki}]
  volumes: [{name: certs, hostPath: {path: /pki}}]
`

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

type fixture struct {
	log            *report.Log
	stdout, stderr bytes.Buffer
}

func (f *fixture) load(t *testing.T, files map[string]string) (*Set, error) {
	t.Helper()
	root := t.TempDir()
	if err := os.MkdirAll(filepath.Join(root, "p", "etcd.yaml.d"), 0o755); err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(root, "p", name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	f.log = report.NewPrinter(&f.stdout, &f.stderr).Log("")
	return Load(host.New(root, f.log), "/p")
}

func (f *fixture) pod(t *testing.T, files map[string]string) (*corev1.Pod, error) {
	t.Helper()
	set, err := f.load(t, files)
	if err != nil {
		return nil, err
	}
	pod := parse[corev1.Pod](t, staticPod)
	patched, err := set.Pod(f.log, release.APIServer, pod)
	if !reflect.DeepEqual(pod, parse[corev1.Pod](t, staticPod)) {
		t.Error("the argument was changed")
	}
	return patched, err
}

func TestNamesTypesAndOrder(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("metadata:\r\n  labels: {saved: windows}\r\n")
	var f fixture
	got, err := f.pod(t, map[string]string{
		"kube-apiserver.yml":             "# two\n---\nmetadata: {labels: {a: first, b: gone}}\n---\nspec: {containers: [{name: kube-apiserver, volumeMounts: [{name: x, mountPath: /x}]}]}",
		"kube-apiserver0+strategic.yaml": "spec: {volumes: [{name: x, emptyDir: {}}, {name: certs, $patch: delete}], containers: [{name: kube-apiserver, volumeMounts: [{mountPath: /pki, $patch: delete}]}]}",
		"kube-apiserver1+merge.json":     `{"metadata": {"labels": {"a": "second", "b": null}}}`,
		"kube-apiserver2+json.yaml":      "- {op: add, path: /spec/containers/0/command/-, value: --v=2}",
		"kube-apiserver3.yaml":           utf16,
		"etcd.yaml":                      "metadata: {labels: {other: pod}}",
		".kube-apiserver.yaml.swp":       "\x00",
	})
	want := parse[corev1.Pod](t, staticPod)
	want.Labels = map[string]string{"a": "second", "saved": "windows"}
	want.Spec.Containers[0].Command = []string{"kube-apiserver", "--v=2"}
	want.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "x", MountPath: "/x"}}
	want.Spec.Volumes = []corev1.Volume{{Name: "x", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if strings.Count(f.stdout.String(), "Applied") != 6 || f.stderr.Len() > 0 {
		t.Errorf("printed %s%s", &f.stdout, &f.stderr)
	}
}

func TestWarnings(t *testing.T) {
	for _, c := range [][3]string{
		{"apiserver.yaml", "spec: {}", "with one of the targets corednsdeployment, etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubeletconfiguration, kubeproxydaemonset"},
		{"kube-apiserver.yaml.bak", "spec: {}", "does not end in .yaml"},
		{"kube-apiserver.yaml", "# later", "it is empty"},
		{"kube-apiserver.yaml", "spec:\n  containers:\n  - name: kube-apiserver\n    resouces: {}", "/p/kube-apiserver.yaml:4: spec.containers[0].resouces: unknown field; did you mean resources?"},
		{"kube-apiserver+json.yaml", "- {op: add, path: /spec/priorty, value: 1}", "spec.priorty: unknown field; did you mean priority?"},
		{"kube-apiserver+json.yaml", "- {op: add, path: /spec/containers/0/resources, value: {request: {}}}", "did you mean requests?"},
		{"kube-apiserver.yaml", "metadata: {annotations: {scrape: true}}", "read as text"},
		{"kubeletconfiguration.yaml", "maxPod: 1", "did you mean maxPods?"},
	} {
		var f fixture
		if _, err := f.pod(t, map[string]string{c[0]: c[1]}); err != nil || !strings.Contains(f.stderr.String(), c[2]) || strings.Count(f.stderr.String(), "\n") != 1 {
			t.Errorf("%s: %v, %s", c[1], err, &f.stderr)
		}
	}
}

func TestErrorsNameTheFile(t *testing.T) {
	container := func(fields string) string { return "spec: {containers: [{name: kube-apiserver, " + fields + "}]}" }
	for _, c := range [][3]string{
		{"+jason", "[]", "unknown patch type"},
		{"", "spec: [", "not valid YAML"},
		{"", "#" + strings.Repeat("x", load.MaxSize), "4 MiB"},
		{"", "- {op: remove, path: /spec}", "needs +json"},
		{"+json", "spec: {}", "not a list of operations"},
		{"+json", "- {op: append, path: /spec}", "no valid op"},
		{"+json", "- {op: add, path: /spec/priority}", "has no value"},
		{"+json", "- {op: add, path: /spec/containers/0/env/-, value: {name: A, value: hunter2}}", "cannot apply"},
		{"+json", "- {op: add, path: /x, value: []}\n" + strings.Repeat("- {op: copy, from: /x, path: /x/-}\n", 40), "limit"},
		{"+json", "- {op: replace, path: /spec/containers/0/name, value: api}", `no container is named "kube-apiserver"`},
		{"+json", "- {op: remove, path: /spec/containers/0/ports}", `names the port "probe-port"`},
		{"+merge", container("command: [a]"), "+merge patch replaces the whole list"},
		{"", "spec: {containers: [{name: apiserver}]}", `has no image; to change the existing one, name it "kube-apiserver"`},
		{"", "spec: {containers: [{env: [{name: A, value: hunter2}]}]}", "has no name"},
		{"", "spec: {hostNetwork: false}", "hostNetwork"},
		{"", "metadata: {name: api}", "must stay kube-apiserver"},
		{"", "spec: {volumes: [{name: s, secret: {secretName: s}}]}", "refers to an API object"},
		{"", "spec: {serviceAccountName: s}", "refers to an API object"},
		{"", container("volumeMounts: [{name: x, mountPath: /x}]"), `mounts "x", but no volume`},
		{"", container("command: [--v=2]"), "starts with a flag"},
		{"", container("resources: {limits: {cpu: 100m}}"), "250m, is above its limit of 100m"},
		{"", container("resources: {limits: {memory: 1GB}}"), "is not a quantity"},
		{"", container("livenessProbe: {tcpSocket: {port: 1}}"), "two handlers"},
	} {
		var f fixture
		name := "kube-apiserver5" + c[0] + ".yaml"
		const harmless = "metadata: {labels: {a: b}}"
		_, err := f.pod(t, map[string]string{"kube-apiserver0.yaml": harmless, name: c[1], "kube-apiserver9.yaml": harmless})
		if err == nil || !strings.HasPrefix(err.Error(), "/p/"+name) || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") || f.stdout.Len() > 0 {
			t.Errorf("%.80s: got %v, want %s", c[1], err, c[2])
		}
	}
}

func TestDirectory(t *testing.T) {
	h := host.New(t.TempDir(), report.Discard())
	if _, err := Load(h, "/absent"); err == nil || !strings.Contains(err.Error(), "/absent") {
		t.Errorf("got %v", err)
	}
	set, _ := Load(h, "")
	pod := parse[corev1.Pod](t, staticPod)
	if got, err := set.Pod(h.Log, release.APIServer, pod); got != pod || err != nil {
		t.Errorf("the empty set gave %v, %v", got, err)
	}
}

func TestKubeletKeepsUnknownFields(t *testing.T) {
	var f fixture
	set, _ := f.load(t, map[string]string{"kubeletconfiguration.yaml": "maxPods: 9\nlater: {b: [2]}\nevictionHard: {pid.available: 5%}"})
	doc := api.Document(`{"evictionHard":{"memory.available":"1Gi"},"later":{"a":1,"b":[1]},"maxPods":1,"other":9007199254740993}`)
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			const want = `{"evictionHard":{"memory.available":"1Gi","pid.available":"5%"},"later":{"a":1,"b":[2]},"maxPods":9,"other":9007199254740993}`
			if got, err := set.Kubelet(f.log, doc); err != nil || string(got) != want {
				t.Errorf("got %s, %v", got, err)
			}
		})
	}
	group.Wait()
	set, _ = f.load(t, map[string]string{"kubeletconfiguration+merge.yaml": "cgroupDriver: none"})
	if _, err := set.Kubelet(f.log, doc); err == nil || !strings.Contains(err.Error(), "kubeletconfiguration+merge.yaml:1: with this patch kubeletconfiguration could not start: cgroupDriver") {
		t.Errorf("got %v", err)
	}
}

func TestAddOns(t *testing.T) {
	workload := func(name string) string {
		return "spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: " + name + ", image: i}]}}}"
	}
	var f fixture
	set, _ := f.load(t, map[string]string{
		"corednsdeployment.yaml":  "spec: {replicas: 3, template: {spec: {volumes: [{name: zones, configMap: {name: zones}}]}}}",
		"kubeproxydaemonset.yaml": "spec: {template: {metadata: {labels: {app: b}}}}",
	})
	if got, err := set.CoreDNS(f.log, parse[appsv1.Deployment](t, workload("coredns"))); err != nil || *got.Spec.Replicas != 3 {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := set.Proxy(f.log, parse[appsv1.DaemonSet](t, workload("kube-proxy"))); err == nil || !strings.Contains(err.Error(), "selector does not match") {
		t.Errorf("got %v", err)
	}
}

// FuzzPod holds that no patch panics, and that every error names the file.
func FuzzPod(f *testing.F) {
	f.Add("spec: {$setElementOrder/containers: [{name: kube-apiserver}], $retainKeys: [containers, volumes]}")
	f.Add("spec: {containers: [{name: {}, $patch: replace}], $deleteFromPrimitiveList/x: [1]}")
	f.Add("[{op: move, from: /spec, path: ''}, {op: test, path: /volumes/-1, value: null}]")
	f.Add("[{op: replace, path: '', value: null}, {op: add, path: /a, value: [null]}]")
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"kube-apiserver.yaml", "kube-apiserver+merge.yaml", "kube-apiserver+json.yaml"} {
			if _, err := new(fixture).pod(t, map[string]string{name: text}); err != nil && !strings.Contains(err.Error(), name) {
				t.Errorf("got %v", err)
			}
		}
	})
}
