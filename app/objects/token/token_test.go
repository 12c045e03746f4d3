package token_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/objects/token"
	"slipway/internal/fixture"
)

func tokens(t *testing.T, list string) []api.BootstrapToken {
	t.Helper()
	var parsed []api.BootstrapToken
	fixture.Must(t, yaml.UnmarshalStrict([]byte(list), &parsed))
	for i := range parsed {
		parsed[i].Default()
	}
	return parsed
}

func TestSecretRoundTrip(t *testing.T) {
	now := time.Date(2030, 1, 1, 1, 0, 0, 0, time.FixedZone("", 3600))
	const usual = "[authentication signing] [" + api.NodeTokenGroup + "]"
	for _, c := range []struct{ fields, expiration, read string }{
		{"", "2030-01-02T00:00:00Z", usual},
		{"ttl: 0s", "", usual},
		{"expires: '2031-01-01T02:00:00+02:00'", "2031-01-01T00:00:00Z", usual},
		{"ttl: 1m, description: racks, usages: [signing], groups: [a, b]", "2030-01-01T00:01:00Z", "racks[signing] [a b]"},
	} {
		given := tokens(t, "[{token: aaaaaa.0123456789abcdef, "+c.fields+"}]")[0]
		secret := token.Secret(given, now)
		if secret.Name != "bootstrap-token-aaaaaa" || string(secret.Data["expiration"]) != c.expiration {
			t.Errorf("%s: %s expires at %s", c.fields, secret.Name, secret.Data["expiration"])
		}
		read, err := token.FromSecret(secret)
		fixture.Must(t, err)
		if got := fmt.Sprint(read.Description, read.Usages, read.Groups); got != c.read || read.Token != given.Token || (read.Expires == nil) != (c.expiration == "") {
			t.Errorf("%s: read %s, until %v", c.fields, got, read.Expires)
		}
	}
}

func TestCreateAndList(t *testing.T) {
	h, warnings := fixture.Host(t)
	client, wanted := fixture.API(t, h), tokens(t, "[{token: aaaaaa.0123456789abcdef}, {}]")
	fixture.Must(t, token.Create(t.Context(), h, client, wanted))
	fixture.ExpectError(t, token.Create(t.Context(), h, client, tokens(t, "[{token: aaaaaa.ffffffffffffffff}]")), "already exists")

	broken := token.Secret(tokens(t, "[{token: bbbbbb.0123456789abcdef}]")[0], time.Now())
	broken.Data["token-secret"] = []byte("SECRET")
	fixture.Must(t, client.Ensure(t.Context(), h, broken))
	live, err := token.List(t.Context(), h, client)
	fixture.Must(t, err)
	for i := range wanted {
		if found, _ := token.FindLive(live, wanted[i]); len(live) != 2 || found.IsZero() || found != wanted[i].Token {
			t.Errorf("token %d is not among %v", i, live)
		}
	}
	if !strings.Contains(warnings.String(), broken.Name) || strings.Contains(warnings.String(), "SECRET") {
		t.Errorf("warned %q", warnings)
	}
}

func TestFindLive(t *testing.T) {
	live := tokens(t, "[{token: aaaaaa.0123456789abcdef, description: a}, {token: bbbbbb.0123456789abcdef, description: b}]")
	live[0].Usages, live[1].Usages = []string{"authentication", "signing"}, []string{"authentication", "signing"}
	live[1].Expires = &metav1.Time{Time: time.Now().Add(-time.Second)}
	for fields, want := range map[string]bool{
		"description: a": true, "description: a, token: aaaaaa.0123456789abcdef": true,
		"description: b": false, "description: a, token: aaaaaa.ffffffffffffffff": false,
		"description: a, groups: [other]": false, "description: a, usages: [signing]": false,
	} {
		if _, found := token.FindLive(live, tokens(t, "[{"+fields+"}]")[0]); found != want {
			t.Errorf("%s: found is %v", fields, found)
		}
	}
}

func TestJoinCommand(t *testing.T) {
	const worker = "kubeadm join [2001:db8::1]:6443 --token T --discovery-token-ca-cert-hash A --discovery-token-ca-cert-hash B"
	for _, c := range []struct {
		key          string
		controlPlane bool
		more         string
	}{{"K", false, ""}, {"", true, " --control-plane"}, {"K", true, " --control-plane --certificate-key K"}} {
		invitation := output.Invitation{Endpoint: "[2001:db8::1]:6443", Token: "T", CACertHashes: []string{"A", "B"}, CertificateKey: c.key}
		if got := invitation.Command("kubeadm", " ", c.controlPlane); got != worker+c.more {
			t.Errorf("%v: %s", c, got)
		}
	}
}
