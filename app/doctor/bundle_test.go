package doctor

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"strings"
	"testing"

	"slipway/api/output"
)

func TestABundleHasNoSecretThatWasPlanted(t *testing.T) {
	planted := map[string]string{
		"VARIABLE": "correct-horse", "FLAG": "battery-staple", "SIDECAR": "tr0ub4dor", "HEADER": "open-sesame", "STATIC": "swordfish-31",
		"BOOTSTRAP": "0123456789abcdef", "JWT": "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJ4In0.c2ln", "CERTKEY": strings.Repeat("5a", 32),
		"AESKEY": base64.StdEncoding.EncodeToString([]byte("sixteen byte key")), "PEM": "MIIEvQIBADANBg", "DATA": "aHVudGVyMg==", "PROXY": "pr0xy", "OTHER": "bgp-pass",
	}
	var pairs []string
	for name, value := range planted {
		pairs = append(pairs, "$"+name, value)
	}
	var log string
	for _, line := range []string{
		"an ordinary line", "with $VARIABLE and $FLAG", "token $STATIC and key $AESKEY", "abcdef.$BOOTSTRAP", "got $JWT", "--certificate-key $CERTKEY",
		"-----BEGIN PRIVATE KEY-----", "$PEM", "-----END PRIVATE KEY-----", "via http://me:$PROXY@proxy:3128",
		`"Response Body" body="{\"data\":{\"a\":\"$DATA\"}}"`, `{"kind":"Event","apiVersion":"audit.k8s.io/v1","requestObject":{"data":{"a":"$DATA"}}}`,
	} {
		log += "2026-01-01T00:00:00Z stderr F " + line + "\n"
	}
	files := map[string]string{
		"/var/lib/kubelet/config.yaml":       "staticPodURLHeader: {X-Key: [$HEADER]}\nmaxPods: 77",
		"/etc/kubernetes/pki/ca.key":         "$PEM",
		"/etc/kubernetes/in/tokens.csv":      "$STATIC,admin,1",
		"/etc/kubernetes/in/encryption":      "keys:\n- name: one\n  secret: $AESKEY",
		"/etc/kubernetes/manifests/vip.yaml": "metadata: {name: vip}\nspec: {containers: [{name: vip, args: [$OTHER]}]}",
		"/etc/kubernetes/manifests/kube-apiserver.yaml": `metadata: {name: kube-apiserver, annotations: {note: $SIDECAR}}
spec:
  containers:
  - name: kube-apiserver
    command: [kube-apiserver, --oidc-client-secret=$FLAG, --token-auth-file=/in/tokens.csv, --encryption-provider-config=/in/encryption]
    env: [{name: HARMLESS, value: $VARIABLE}]
    volumeMounts: [{name: in, mountPath: /in}]
  - {name: helper, args: [-p, $SIDECAR]}
  volumes: [{name: in, hostPath: {path: /etc/kubernetes/in}}]`,
		"/var/log/pods/kube-system_kube-apiserver-node1_1/kube-apiserver/0.log": log,
	}
	for path, text := range files {
		files[path] = strings.NewReplacer(pairs...).Replace(text)
	}
	var archive bytes.Buffer
	must(t, Bundle(t.Context(), newHost(t, files), "", "v1.2.3", output.DoctorReport{}, &archive))
	unzipped, err := gzip.NewReader(&archive)
	must(t, err)
	content, err := io.ReadAll(unzipped)
	must(t, err)
	for name, value := range planted {
		if bytes.Contains(content, []byte(value)) {
			t.Errorf("the bundle has the secret %s", name)
		}
	}
	for _, useful := range []string{"slipway v1.2.3", "an ordinary line", "--token-auth-file=/in/tokens.csv", "name: HARMLESS", "maxPods: 77"} {
		if !bytes.Contains(content, []byte(useful)) {
			t.Errorf("the bundle lacks %q", useful)
		}
	}
}
