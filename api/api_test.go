package api

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api/release"
)

var endpoints = map[string]string{
	"LB-Prod.example.com:6443": "lb-prod.example.com:6443",
	" api.example.com. ":       "api.example.com", //nolint:gocritic // The stray space is the case.
	"192.0.2.1:443":            "192.0.2.1:443",
	"[2001:DB8:0::1]":          "2001:db8::1",
	"[2001:db8::1]:6443":       "[2001:db8::1]:6443",
	"2001:db8::1:6443":         "2001:db8::1:6443",
	"":                         "",
	":6443":                    "",
	"lb:":                      "",
	"lb:0":                     "",
	"lb:65536":                 "",
	"lb:https":                 "",
	"https://lb:6443":          "",
	"lb_1:6443":                "",
	"[fe80::1%eth0]:6443":      "",
}

func TestParseEndpoint(t *testing.T) {
	for text, want := range endpoints {
		got, err := ParseEndpoint(text)
		if got.String() != want || (err != nil) != (want == "") {
			t.Errorf("ParseEndpoint(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for text := range endpoints {
		f.Add(text)
	}
	safe := regexp.MustCompile(`^[a-z0-9.:-]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		endpoint, err := ParseEndpoint(text)
		if err != nil {
			return
		}
		if again, err := ParseEndpoint(endpoint.String()); err != nil || again != endpoint || !safe.MatchString(endpoint.Host) {
			t.Errorf("%q gave %#v, which reads back as %#v, %v", text, endpoint, again, err)
		}
	})
}

func FuzzParseToken(f *testing.F) {
	for _, text := range []string{
		"k3x9ab.f00dfeed12345678", " k3x9ab.f00dfeed12345678\n", "K3X9AB.F00DFEED12345678", "k3x9ab:f00dfeed12345678",
		"k3x9ab.f00dfeed1234567", "k3x9ab.f00dfeed12345678.", "k3x9a.bf00dfeed12345678", "", ".",
	} {
		f.Add(text)
	}
	form := regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseToken(text)
		if (err == nil) != form.MatchString(strings.TrimSpace(text)) {
			t.Fatalf("ParseToken(%q): %v", text, err)
		}
		if err != nil {
			if message := err.Error(); message != "the token is malformed; "+tokenForm && message != "the token has capital letters; "+tokenForm {
				t.Errorf("the error depends on the text: %s", message)
			}
			return
		}
		var again Token
		if data, _ := json.Marshal(token); json.Unmarshal(data, &again) != nil || again.Reveal() != strings.TrimSpace(text) {
			t.Errorf("%q does not survive JSON", text)
		}
		if printed := fmt.Sprintf("%v %+v %#v", token, BootstrapToken{Token: token}, token); strings.Contains(printed, token.Secret()) {
			t.Errorf("formatting shows the secret: %s", printed)
		}
	})
}

func TestTokenLifetimeDefaults(t *testing.T) {
	plain, forever, dated := BootstrapToken{}, BootstrapToken{TTL: duration(0)}, BootstrapToken{Expires: &metav1.Time{}}
	plain.Default()
	forever.Default()
	dated.Default()
	if plain.TTL.Duration != 24*time.Hour || forever.TTL.Duration != 0 || dated.TTL != nil {
		t.Errorf("got the lifetimes %v, %v and %v", plain.TTL, forever.TTL, dated.TTL)
	}
}

func TestOverridesKeepTheirOrder(t *testing.T) {
	defaults := ParseArgs([]string{"kube-apiserver", "--v", "2", "--issuer=default", "--allow"})
	got := defaults.Override(Args{{"issuer", "z"}, {"issuer", "a"}})
	if want := []string{"--allow=true", "--v=2", "--issuer=z", "--issuer=a"}; !slices.Equal(got.Strings(), want) {
		t.Errorf("got %v", got.Strings())
	}
	if sorted := got.Sorted(); sorted[1].Value != "z" || sorted.Get("issuer") != "a" {
		t.Errorf("sorting changed the order of a repeated flag: %v", sorted)
	}
}

func TestServiceAddresses(t *testing.T) {
	for subnet, want := range map[string]string{
		"10.96.0.0/12":           "10.96.0.1 10.96.0.10",
		"10.96.3.7/16":           "10.96.0.1 10.96.0.10",
		"fd00::/112,10.0.0.0/16": "fd00::1 fd00::a",
		"10.0.0.0/29":            "10.0.0.1 invalid IP",
	} {
		n := Networking{ServiceSubnet: subnet}
		if got := fmt.Sprint(n.APIServiceIP(), n.DNSServiceIP()); got != want {
			t.Errorf("%s: got %s, want %s", subnet, got, want)
		}
	}
}

func TestNodeEndpointAndImages(t *testing.T) {
	node := Node{Local: APIEndpoint{"2001:db8::5", 8443}}
	node.Release, _ = release.Parse("1.34.3+build")
	node.Cluster.Default()
	check := func(got, want string) {
		t.Helper()
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	check(node.ClusterEndpoint().URL(), "https://[2001:db8::5]:8443")
	check(node.CoreDNSImage(), "registry.k8s.io/coredns/coredns:v1.12.1")
	node.Cluster.ControlPlaneEndpoint, node.Cluster.ImageRepository = "lb", "mirror.example.com:5000/k8s"
	check(node.ClusterEndpoint().URL(), "https://lb:8443")
	check(node.CoreDNSImage(), "mirror.example.com:5000/k8s/coredns:v1.12.1")
	check(ImageTag(node.Image(release.APIServer)+"@sha256:00"), "v1.34.3_build")
}

func TestDocumentKeepsUnknownFields(t *testing.T) {
	merged, err := Document(`{"future":{"a":1},"maxPods":1}`).With(Document(`{"maxPods":2}`))
	if text := merged.YAML(); err != nil || string(text) != "future:\n  a: 1\nmaxPods: 2\n" {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestProblemsTakeTheNearestOrigin(t *testing.T) {
	origins := Origins{{InitKind, "a.b"}: {File: "c.yaml", Line: 4}, {InitKind, "d"}: {Flag: "--d"}}
	problems := Problems{
		{Field: Field{InitKind, "a.b[1].c"}, Message: "wrong", Fix: "fix it"},
		{Severity: Strict, Field: Field{InitKind, "d"}, Message: "odd"},
	}.Locate(origins)
	if want := "the configuration has 2 problems:\n  c.yaml:4: a.b[1].c: wrong; fix it\n  --d: d: odd"; problems.Error() != want {
		t.Errorf("got %s", problems)
	}
	if fatal, warnings := problems.Split(Error); len(fatal) != 1 || len(warnings) != 1 {
		t.Errorf("split into %v and %v", fatal, warnings)
	}
}

func TestNearest(t *testing.T) {
	names := []string{"podSubnet", "serviceSubnet", "dnsDomain", "name"}
	for word, want := range map[string]string{"podSubent": "podSubnet", "servicesubnets": "serviceSubnet", "nxme": "name", "etcd": "", "": ""} {
		if got := Nearest(word, names); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}

func TestConceal(t *testing.T) {
	for text, want := range map[string]string{
		`"K3X9AB.F00DFEED12345678" is odd`: `"K3X9AB.[hidden]" is odd`,
		"https://me:p@ss@etcd:2379":        "https://[hidden]@etcd:2379",
		strings.Repeat("ab", 32):           "[hidden]",
		"two\nlines":                       "two?lines",
		"https://etcd:2379":                "https://etcd:2379",
	} {
		if got := (Problem{Message: text}).Conceal().Message; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
