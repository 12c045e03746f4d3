package load

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"sigs.k8s.io/yaml"

	"slipway/api"
)

// Each header takes two lines.
const (
	cluster   = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"
	first     = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n"
	joining   = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n"
	kubeletOf = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
)

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// read returns a config as it would be written, and its problems.
func read(t *testing.T, text string) (written, problems string) {
	t.Helper()
	cfg, found := Bytes("c.yaml", []byte(text))
	found = append(found, Normalize(cfg)...)
	data, err := Marshal(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return string(data), listed(found)
}

func listed(problems api.Problems) string {
	var lines []string
	for _, problem := range problems {
		lines = append(lines, []string{"error", "strict", "warning"}[problem.Severity]+" "+problem.String())
	}
	return strings.Join(lines, "\n")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := sample(t, "init.yaml")
	encoded := func(e encoding.Encoding, text string) string {
		text, _ = e.NewEncoder().String(text)
		return text
	}
	var asJSON []string
	for document := range strings.SplitSeq(clean, "---\n") {
		data, _ := yaml.YAMLToJSON([]byte(document))
		asJSON = append(asJSON, string(data))
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	want, _ := read(t, clean)
	for name, text := range map[string]string{
		"comment above the first separator": "# by hand\n---\n" + clean,
		"empty documents":                   "---\n---\n# none\n---\nnull\n---\n" + clean + "---\n\n---",
		"directive and end markers":         "%YAML 1.2\n---\n" + strings.ReplaceAll(clean, "---\n", "...\n--- # next\n"),
		"UTF-16 from PowerShell":            encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16 with no mark":               encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), clean),
		"UTF-32":                            encoded(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), clean),
		"Windows-1252":                      encoded(charmap.Windows1252, crlf),
		"joined files, each with a mark":    "\ufeff" + strings.ReplaceAll(clean, "---\n", "---\n\ufeff"),
		"CR":                                strings.ReplaceAll(clean, "\n", "\r"),
		"trailing spaces and tabs":          strings.ReplaceAll(clean, "\n", " \t\n\t\n"),
		"indented as a whole":               "\t" + strings.ReplaceAll(clean, "\n", "\n\t"),
		"no-break spaces":                   strings.ReplaceAll(clean, "  ", "\u00a0\u00a0"),
		"JSON documents":                    strings.Join(asJSON, "\n---\n"),
		"JSON stream":                       strings.ReplaceAll(strings.Join(asJSON, "\n"), "/", `\/`),
		"anchors":                           strings.Replace(strings.Replace(clean, "- name: service-account-issuer", "- &first\n      name: service-account-issuer", 1), "- name: service-account-issuer", "- <<: *first", 1),
		"YAML 1.1 boolean":                  strings.Replace(clean, "Serial: false", "Serial: No", 1),
	} {
		if got, problems := read(t, text); got != want || problems != "" {
			t.Errorf("%s: %s\n%s", name, problems, got)
		}
	}
}

func TestReadAsMeant(t *testing.T) {
	const flag = "apiServer: {extraArgs: [{name: v, value: '600'}]}"
	for _, c := range []struct{ header, text, meant, warning string }{
		{cluster, "apiServer: {certSans: [a]}", "apiServer: {certSANs: [a]}", "c.yaml:3: apiServer.certSans: read as certSANs"},
		{cluster, "networking: {pod_subnet: 10.0.0.0/16}", "networking: {podSubnet: 10.0.0.0/16}", "read as podSubnet"},
		{cluster, "apiServer: {extraArgs: {v: '600'}}", flag, "is a mapping"},
		{cluster, "apiServer: {extraArgs: [{name: v, value: 600}]}", flag, "extraArgs[0].value: is a number"},
		{cluster, "apiServer: {extraArgs: [--v=600]}", flag, "name and value"},
		{cluster, "apiServer: {extraArgs: [{v: '600'}]}", flag, "name and value"},
		{cluster, "apiServer: {extraArgs: {name: v, value: '600'}}", flag, "list of one"},
		{cluster, "apiServer: {extraArgs: [{name: --v, value: '600'}]}", flag, "without its dashes"},
		{cluster, "apiServer: {certSANs: a}", "apiServer: {certSANs: [a]}", "list of one"},
		{cluster, "apiServer: {certSANs: [a, null]}", "apiServer: {certSANs: [a]}", "empty entry"},
		{cluster, "dns: {imageTag: 1.10}", "dns: {imageTag: '1.10'}", "read as text"},
		{cluster, "dns: {disabled: 'true'}", "dns: {disabled: true}", "remove the quotes"},
		{cluster, "clusterName: “prod”", "clusterName: prod", "typographic"},
		{first, "localAPIEndpoint: {bindPort: '8443'}", "localAPIEndpoint: {bindPort: 8443}", "remove the quotes"},
		{kubeletOf, "cgroupdriver: systemd", "cgroupDriver: systemd", "read as cgroupDriver"},
		{joining, "controlPlane:", "", "joins as a worker"},
		{"", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: clusterconfiguration", cluster, "read as ClusterConfiguration"},
		{"", strings.Replace(cluster, "kind", "Kind", 1), cluster, "read as kind"},
		{cluster, "---\napiVersion: v1\nkind: ConfigMap", "", "not for slipway"},
		{cluster, "controlPlaneEndpoint: '2001:db8::1:6443'", "controlPlaneEndpoint: '[2001:db8::1:6443]'", `c.yaml:3: controlPlaneEndpoint: 2001:db8::1:6443 was read as an IPv6 address with no port; if 6443 is the port, write "[2001:db8::1]:6443"`},
	} {
		got, problems := read(t, c.header+c.text)
		want, none := read(t, c.header+c.meant)
		if got != want || none != "" || !strings.HasPrefix(problems, "warning") || !strings.Contains(problems, c.warning) || strings.Contains(problems, "\n") {
			t.Errorf("%s:\n%s\n%s\n%s", c.text, problems, none, got)
		}
	}
}

var faulty = []struct{ text, want string }{
	{"# nothing\n", "error c.yaml: the file holds no kubeadm"},
	{"\x7fELF\x02\x01", "error c.yaml:1: the line holds the control character 0x7f"},
	{"- a\n", "error c.yaml:1: the document is a list"},
	{first + "dryRun: true\n" + cluster, "error c.yaml:4: a second document starts here"},
	{first + "dryRun: true\napiServer: {}\n" + cluster, "error c.yaml:4: a second document starts here"},
	{cluster + "---\n" + cluster, "error c.yaml:4: a second ClusterConfiguration; the first is at line 1"},
	{cluster + "clusterName: a\nclusterName: b", "strict c.yaml:4: clusterName: is given twice, and the one at line 3 is lost"},
	{cluster + "kind: ClusterConfiguration", "strict c.yaml:3: kind: is given twice"},
	{cluster + "networking:\n  podSubent: x", "strict c.yaml:4: networking.podSubent: unknown field; did you mean podSubnet?"},
	{cluster + "podSubnet: x", "strict c.yaml:3: podSubnet: unknown field; check its indentation: it belongs at networking.podSubnet"},
	{first + "networking: {}", "strict c.yaml:3: networking: unknown field; it belongs in the ClusterConfiguration"},
	{cluster + "apiServer: {timeoutForControlPlane: 10m}", "strict c.yaml:3: apiServer.timeoutForControlPlane: unknown field; set timeouts.controlPlaneComponentHealthCheck"},
	{cluster + "apiServerCertSANs: [a]", "strict c.yaml:3: apiServerCertSANs: unknown field; it is now apiServer.certSANs"},
	{cluster + "dns: {type: CoreDNS}", "strict c.yaml:3: dns.type: unknown field; it was removed after v1beta2"},
	{kubeletOf + "maxPod: 1", "warning c.yaml:3: maxPod: unknown field, passed on as it is; did you mean maxPods?"},
	{kubeletOf + "maxPods: many", "error c.yaml:3: maxPods: must be a whole number"},
	{cluster + "networking: [a]", "error c.yaml:3: networking: is a list, but must be a mapping"},
	{cluster + "clusterName: [a]", "error c.yaml:3: clusterName: is a list, but must be text"},
	{cluster + "apiServer:\n  certSANs: a, b", "error c.yaml:4: apiServer.certSANs: is a single value, but must be a list"},
	{cluster + "featureGates: {A: maybe}", "error c.yaml:3: featureGates.A: must be true or false"},
	{cluster + "certificateValidityPeriod: 365d", "error c.yaml:3: certificateValidityPeriod: is not a duration; the largest unit is the hour, so write 8760h"},
	{first + "timeouts: {discovery: 300}", "error c.yaml:3: timeouts.discovery: is not a duration; write a number and a unit"},
	{first + "localAPIEndpoint: {bindPort: 99999999999}", "error c.yaml:3: localAPIEndpoint.bindPort: the number is out of range"},
	{first + "bootstrapTokens: [{expires: 2030-01-01}]", "error c.yaml:3: bootstrapTokens[0].expires: is not a time with a zone"},
	{first + "bootstrapTokens: [{token: K3X9AB.F00DFEED12345678}]", "error c.yaml:3: bootstrapTokens[0].token: the token has capital letters"},
	{first + "bootstrapTokens: [k3x9ab.f00dfeed12345678]", "error c.yaml:3: bootstrapTokens[0]: is a single value"},
	{first + "bootstrapTokens: [{token:k3x9ab.f00dfeed12345678}]", "strict c.yaml:3: bootstrapTokens[0].token:k3x9ab.[hidden]: unknown field"},
	{first + "certificateKey: *f00dfeed12345678", "error c.yaml:3: a value starts with *"},
	{cluster + "apiServer:\n  certSANs:\n  - *.example.com", "error c.yaml:5: a value starts with *"},
	{cluster + "networking:\n\tpodSubnet: x", "error c.yaml:4: the line is indented with a tab"},
	{cluster + "networking:\n    podSubnet: x\n\n  dnsDomain: y\ndns: {}", "error c.yaml:6: not valid YAML"},
	{cluster + "clusterName:prod\ndns: {}", "error c.yaml:3: not valid YAML: could not find expected ':'; put a space after the colon"},
	{cluster + "clusterName: {{ name }}", "error c.yaml:3: the line holds a template placeholder"},
	{cluster + "// note\ndns: {}", "error c.yaml:3: not valid YAML: could not find expected ':'; a comment starts with #"},
	{"// note\n{\n\"kind\": \"a\"}", "error c.yaml:1: not valid YAML: mapping values are not allowed in this context; a comment starts with #"},
	{" " + cluster, "error c.yaml:2: not valid YAML"},
	{strings.Replace(cluster, "Configuration", "Config", 1), `error c.yaml:2: kind: unknown kind "ClusterConfig"; did you mean ClusterConfiguration?`},
	{strings.Replace(cluster, "v1beta4", "v1", 1), `error c.yaml:1: apiVersion: "kubeadm.k8s.io/v1" is not a version of ClusterConfiguration that slipway reads; write kubeadm.k8s.io/v1beta4`},
	{strings.Replace(cluster, "Cluster", "Kubelet", 1), "error c.yaml:1: apiVersion: "},
	{strings.Replace(cluster, "Cluster", "Master", 1), "error c.yaml:2: kind: v1beta4 has no MasterConfiguration"},
	{"kind: InitConfiguration", "error c.yaml:1: the InitConfiguration has no apiVersion"},
	{"controlPlaneEndpoint: lb", "error c.yaml:1: the document has no kind; its fields suggest `apiVersion: kubeadm.k8s.io/v1beta4` and `kind: ClusterConfiguration`"},
}

func TestEachFaultIsNamed(t *testing.T) {
	for _, c := range faulty {
		if _, got := read(t, c.text); !strings.HasPrefix(got, c.want) || strings.Contains(got, "\n") || strings.Contains(strings.ToLower(got), "f00dfeed") {
			t.Errorf("%q:\n got %s\nwant %s", c.text, got, c.want)
		}
	}
}

func TestAllProblemsAtOnce(t *testing.T) {
	cfg, problems := Bytes("c.yaml", []byte(first+"a: [\n---\n"+cluster+"dns: 1\nclusterName: kept\nproxi: {}\n"))
	var lines []int
	for _, problem := range problems {
		lines = append(lines, problem.Origin.Line)
	}
	if fmt.Sprint(lines) != "[3 7 9]" || cfg.Cluster.ClusterName != "kept" {
		t.Errorf("got %s", listed(problems))
	}
}

func TestUnknownComponentFieldsPassThrough(t *testing.T) {
	cfg, _ := Bytes("c.yaml", []byte(kubeletOf+"clusterDNS: null\nlater: {a: [1, 2.5, yes, '3', null], B: 9007199254740993}"))
	if want := `{"later":{"a":[1,2.5,true,"3",null],"B":9007199254740993},"apiVersion":"kubelet.config.k8s.io/v1beta1","kind":"KubeletConfiguration"}`; string(cfg.Kubelet) != want {
		t.Errorf("got %s", cfg.Kubelet)
	}
}

func TestSizeLimit(t *testing.T) {
	laughs := kubeletOf + "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("a%d: &a%d [%s]\n", i+1, i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	padded := cluster + "#" + strings.Repeat("x", MaxSize-len(cluster)-1)
	for name, text := range map[string]string{
		"size":            padded + "x",
		"aliases":         laughs,
		"long alias":      kubeletOf + "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [*a, *a, *a, *a]",
		"alias to itself": kubeletOf + "a: &a [*a, *a]",
		"nesting":         kubeletOf + "a: " + strings.Repeat("[", 500) + strings.Repeat("]", 500),
		"endless nesting": kubeletOf + "a: " + strings.Repeat("[", 1<<20),
	} {
		if _, got := read(t, text); !strings.HasPrefix(got, "error") || !strings.Contains(got, "4 MiB") {
			t.Errorf("%s: got %.200s", name, got)
		}
	}
	if _, problems := read(t, padded); problems != "" {
		t.Errorf("a file at the limit: %s", problems)
	}
	if _, problems := File("/dev/zero", nil); !strings.Contains(listed(problems), "4 MiB") {
		t.Errorf("an endless file: %s", problems)
	}
}

func TestAFloodOfWarningsHidesNoError(t *testing.T) {
	text := kubeletOf
	for i := range 1000 {
		text += fmt.Sprintf("field%d: 1\n", i)
	}
	_, problems := Bytes("c.yaml", []byte(text+"maxPods: x"))
	if fatal, warnings := problems.Split(api.Error); len(fatal) != 1 || len(warnings) != maxProblems+1 {
		t.Errorf("got %d errors and %d warnings", len(fatal), len(warnings))
	}
}

func TestFile(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	written := make(chan error)
	go func() { written <- os.WriteFile(pipe, []byte(cluster+"clusterName: piped"), 0) }()
	if cfg, problems := File(pipe, nil); <-written != nil || problems != nil || cfg.Cluster.ClusterName != "piped" {
		t.Errorf("a pipe: %v", problems)
	}
	for path, want := range map[string]string{"absent.yaml": "no such file", "testdata": "is a directory"} {
		if cfg, problems := File(path, nil); cfg == nil || !strings.Contains(listed(problems), "error "+path+": cannot read the file: "+want) {
			t.Errorf("%s: %v", path, problems)
		}
	}
}

func TestNormalize(t *testing.T) {
	for _, c := range []struct{ header, text, want string }{
		{cluster, "controlPlaneEndpoint: LB-Prod.example.com:6443", "controlPlaneEndpoint: lb-prod.example.com:6443\n"},
		{cluster, "controlPlaneEndpoint: api.example.com.", "controlPlaneEndpoint: api.example.com\n"},
		{cluster, "controlPlaneEndpoint: '[2001:db8::1]'", "controlPlaneEndpoint: 2001:db8::1\n"},
		{cluster, "apiServer: {certSANs: [' API.example.com. ', '*.K8s.io', '[2001:DB8:0::1]']}", "  - api.example.com\n  - '*.k8s.io'\n  - 2001:db8::1\n"},
		{cluster, "etcd: {local: {serverCertSANs: [E1.], peerCertSANs: [P1]}}", "peerCertSANs:\n    - p1\n    serverCertSANs:\n    - e1\n"},
		{cluster, "networking: {podSubnet: '10.0.0.0/16, FD00:0::/56,'}", "podSubnet: 10.0.0.0/16,fd00::/56\n"},
		{cluster, "kubernetesVersion: 1.34.3", "kubernetesVersion: v1.34.3\n"},
		{cluster, "kubernetesVersion: Stable-1.34", "kubernetesVersion: stable-1.34\n"},
		{cluster, "imageRepository: mirror.example.com/k8s/", "imageRepository: mirror.example.com/k8s\n"},
		{cluster, "encryptionAlgorithm: ecdsa-p256", "encryptionAlgorithm: ECDSA-P256\n"},
		{first, "nodeRegistration: {name: CP-1., criSocket: /run/crio.sock}", "criSocket: unix:///run/crio.sock\n  name: cp-1\n"},
		{first, "nodeRegistration: {criSocket: 'unix:/run/crio.sock'}", "criSocket: unix:///run/crio.sock\n"},
		{first, "bootstrapTokens: [{expires: '2030-01-31T12:00:00+0100'}]", "2030-01-31T11:00:00Z"},
		{first, "bootstrapTokens: [{ttl: 0}]", "ttl: 0s\n"},
		{joining, "discovery: {bootstrapToken: {apiServerEndpoint: 'LB:6443'}}", "apiServerEndpoint: lb:6443\n"},
	} {
		if got, problems := read(t, c.header+c.text); !strings.Contains(got, c.want) || problems != "" {
			t.Errorf("%s: %s\n%s", c.text, problems, got)
		}
	}
}

// FuzzBytes holds that no input panics, and that what loads is written in a form that loads the same.
func FuzzBytes(f *testing.F) {
	for _, name := range []string{"init.yaml", "join.json", "v1alpha1.yaml"} {
		f.Add(sample(f, name))
	}
	for _, c := range faulty {
		f.Add(c.text)
	}
	for _, c := range conversions {
		f.Add(c.old)
	}
	f.Fuzz(func(t *testing.T, text string) {
		migrated, problems := Migrate("c.yaml", []byte(text))
		if fatal, _ := problems.Split(api.Error); (migrated == nil) != (fatal != nil) {
			t.Fatalf("got %q with %v", migrated, fatal)
		}
		for _, problem := range problems {
			if strings.Contains(problem.String(), "\n") {
				t.Errorf("a problem spans lines: %q", problem)
			}
		}
		if migrated == nil {
			return
		}
		cfg, problems := Bytes("new.yaml", migrated)
		if fatal, _ := problems.Split(api.Strict); fatal != nil {
			t.Fatalf("%v in\n%s", fatal, migrated)
		}
		_ = Normalize(cfg)
		once, _ := Marshal(cfg)
		_ = Normalize(cfg)
		if twice, _ := Marshal(cfg); string(once) != string(twice) {
			t.Errorf("normalising changed\n%s\ninto\n%s", once, twice)
		}
	})
}
