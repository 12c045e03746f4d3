package discovery

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/cluster-bootstrap/token/jws"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

const (
	tokenID, tokenSecret = "abcdef", "0123456789abcdef"
	advertised           = "https://api.example.com:6443"
	// patient is never used up by a case that passes, and hasty always.
	patient, hasty = time.Minute, 3 * time.Second
)

// identity is a CA and a certificate from it for 127.0.0.1.
type identity struct {
	serving tls.Certificate
	ca      *x509.Certificate
}

func newIdentity(t *testing.T) identity {
	t.Helper()
	chainPEM, keyPEM, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	serving, pairErr := tls.X509KeyPair(chainPEM, keyPEM)
	chain, parseErr := pki.ParseCerts(chainPEM)
	if err := errors.Join(err, pairErr, parseErr); err != nil {
		t.Fatal(err)
	}
	return identity{serving: serving, ca: chain[1]}
}

func (i identity) serve(t *testing.T, handler http.HandlerFunc) (address string) {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{i.serving}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func describeCluster(server string, authorities ...*x509.Certificate) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Config\nclusters:\n- name: ''\n  cluster:\n    server: %s\n    certificate-authority-data: %s\n",
		server, base64.StdEncoding.EncodeToString(pki.EncodeCerts(authorities...)))
}

// clusterInfo serves text with a signature over signed, made with secret. With no secret there is none.
func clusterInfo(t *testing.T, text, signed, secret string) http.HandlerFunc {
	data := map[string]string{"kubeconfig": text}
	if secret != "" {
		signature, err := jws.ComputeDetachedSignature(signed, tokenID, secret)
		if err != nil {
			t.Fatal(err)
		}
		data["jws-kubeconfig-"+tokenID] = signature
	}
	return func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(corev1.ConfigMap{Data: data})
	}
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

// atFirst answers the first request with one handler, and the rest with another.
func atFirst(first, later http.HandlerFunc) http.HandlerFunc {
	var asked atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if asked.Swap(true) {
			later(w, r)
		} else {
			first(w, r)
		}
	}
}

func checkOutcome(t *testing.T, found *kubeconfig.File, err error, wantServer, wantErr string, timeout time.Duration) {
	t.Helper()
	switch {
	case wantErr == "" && err != nil:
		t.Fatal(err)
	case wantErr == "" && (found.Cluster.Server != wantServer || found.User.Token != "bootstrap"):
		t.Errorf("found the server %s and the token %q", found.Cluster.Server, found.User.Token)
	case wantErr == "":
	case err == nil || found != nil || !strings.Contains(err.Error(), wantErr):
		t.Errorf("want an error with %q, got %v", wantErr, err)
	case errors.Is(err, wait.ErrTimeout) != (timeout == hasty):
		t.Errorf("retried what cannot pass, or gave up on what may: %v", err)
	case strings.Contains(err.Error(), tokenSecret):
		t.Errorf("the error shows the secret: %v", err)
	}
}

func TestByToken(t *testing.T) {
	ours, other := newIdentity(t), newIdentity(t)
	text, bundle := describeCluster(advertised, ours.ca), describeCluster(advertised, other.ca, ours.ca)
	good, unsigned := clusterInfo(t, text, text, tokenSecret), clusterInfo(t, text, "", "")
	pins := []string{pki.Pin(ours.ca)}
	for _, c := range []struct {
		name    string
		server  identity
		handler http.HandlerFunc
		pins    []string
		timeout time.Duration
		wantErr string
	}{
		{"pinned", ours, good, pins, patient, ""},
		{"one of two hashes, in upper case", ours, good, []string{pki.Pin(other.ca), strings.ToUpper(pins[0])}, patient, ""},
		{"verification skipped", ours, good, nil, patient, ""},
		{"a CA in rotation", ours, clusterInfo(t, bundle, bundle, tokenSecret), pins, patient, ""},
		{"published late", ours, atFirst(status(http.StatusForbidden), good), pins, patient, ""},
		{"signed late", ours, atFirst(unsigned, good), pins, patient, ""},
		{"wrong hash", ours, good, []string{pki.Pin(other.ca)}, patient, "none of the hashes"},
		{"wrong secret", ours, clusterInfo(t, text, text, "ffffffffffffffff"), pins, patient, "signature"},
		{"content changed after signing", ours, clusterInfo(t, bundle, text, tokenSecret), nil, patient, "signature"},
		{"right content from another server", other, good, pins, patient, "not from the pinned CA"},
		{"the server's CA bundled with the pinned one", other, clusterInfo(t, bundle, bundle, tokenSecret), pins, patient, "not from the pinned CA"},
		{"never signed", ours, unsigned, pins, hasty, "signed"},
		{"never signed, verification skipped", ours, unsigned, nil, hasty, "not signed"},
		{"not an API server", ours, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") }, pins, hasty, "like a Kubernetes API server"},
		{"oversized reply", ours, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxReply+1)) }, pins, patient, "over the limit"},
		{"redirect to plain HTTP", ours, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "http://"+r.Host, http.StatusFound) }, pins, patient, "away from HTTPS"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			address := c.server.serve(t, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "" && (c.server.ca != ours.ca || c.pins == nil) {
					t.Error("the token went to a server that had not proved who it is")
				}
				c.handler(w, r)
			})
			found, err := Discover(t.Context(), host.New(t.TempDir(), report.Discard()), api.Discovery{
				TLSBootstrapToken: "bootstrap",
				BootstrapToken: &api.TokenDiscovery{
					APIServerEndpoint: address, Token: tokenID + "." + tokenSecret, CACertHashes: c.pins, UnsafeSkipCAVerification: c.pins == nil,
				},
			}, c.timeout)
			checkOutcome(t, found, err, advertised, c.wantErr, c.timeout)
		})
	}
}

func TestByFile(t *testing.T) {
	ours, other := newIdentity(t), newIdentity(t)
	open := "https://" + ours.serve(t, clusterInfo(t, describeCluster(advertised, ours.ca), "", ""))
	closed := "https://" + ours.serve(t, status(http.StatusForbidden))
	for _, c := range []struct{ name, file, token, wantServer, wantErr string }{
		{"the cluster's own endpoint wins", describeCluster(open, ours.ca), "bootstrap", advertised, ""},
		{"anonymous access is off", describeCluster(closed, ours.ca), "bootstrap", closed, ""},
		{"another CA", describeCluster(open, other.ca), "bootstrap", "", "unknown authority"},
		{"no CA", describeCluster(open), "bootstrap", "", "no valid CA"},
		{"plain HTTP", describeCluster(strings.Replace(open, "https", "http", 1), ours.ca), "bootstrap", "", "cannot prove"},
		{"no credentials", describeCluster(open, ours.ca), "", "", "no credentials"},
		{"empty", "", "bootstrap", "", "empty"},
	} {
		t.Run(c.name, func(t *testing.T) {
			root := t.TempDir()
			if err := os.WriteFile(filepath.Join(root, "found.conf"), []byte(c.file), 0o600); err != nil {
				t.Fatal(err)
			}
			config := api.Discovery{TLSBootstrapToken: c.token, File: &api.FileDiscovery{KubeConfigPath: "/found.conf"}}
			found, err := Discover(t.Context(), host.New(root, report.Discard()), config, patient)
			checkOutcome(t, found, err, c.wantServer, c.wantErr, patient)
		})
	}
	t.Run("URL of an untrusted server", func(t *testing.T) {
		found, err := ReadFile(t.Context(), host.New(t.TempDir(), report.Discard()), open, patient)
		checkOutcome(t, found, err, "", "certificate", patient)
	})
}

func TestVerify(t *testing.T) {
	ours, other := newIdentity(t), newIdentity(t)
	address := ours.serve(t, status(http.StatusForbidden))
	if err := Verify(t.Context(), address, []*x509.Certificate{ours.ca}); err != nil {
		t.Error(err)
	}
	if Verify(t.Context(), address, []*x509.Certificate{other.ca}) == nil {
		t.Error("a server with another CA passed")
	}
}
