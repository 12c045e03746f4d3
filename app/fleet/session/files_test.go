package session

import (
	"strings"
	"testing"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/internal/fixture"
)

const encryptingServer = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver}
spec:
  containers:
  - name: kube-apiserver
    command: [kube-apiserver, --encryption-provider-config=/keys/config.yaml]
    volumeMounts: [{name: keys, mountPath: /keys}]
  volumes: [{name: keys, hostPath: {path: /etc/keys}}]
`

func TestNoCopyTakesAKeyAway(t *testing.T) {
	config := func(keys string) host.File {
		return host.Secret("/etc/keys/config.yaml", []byte("resources: [{resources: [secrets], providers: [{aescbc: {keys: ["+keys+"]}}]}]"))
	}
	const one, two = "{name: one, secret: MQ==}", "{name: two, secret: Mg==}"
	h, harmless := host.New(t.TempDir(), report.Discard()), host.Secret("/etc/other", []byte("new"))
	fixture.Must(t, h.WriteFiles(t.Context(), []host.File{
		host.Secret("/etc/kubernetes/manifests/kube-apiserver.yaml", []byte(encryptingServer)), config(one), host.Secret("/etc/kubernetes/pki/ca.key", []byte("old")),
	}))
	for want, file := range map[string]host.File{
		"lacks the provider aescbc one": config(two),
		"cannot read yet":               config(two + "," + one),
		"aescbc one, with which":        config("{name: one, secret: Mg==}"),
		"one of the node's own files":   host.Secret("/etc/kubernetes/pki/ca.key", []byte("new")),
	} {
		if _, err := putFiles(t.Context(), h, []host.File{harmless, file}); err == nil || !strings.Contains(err.Error(), want) || h.Holds(file) || h.Exists(harmless.Path) {
			t.Errorf("want %q and no change, got %v", want, err)
		}
	}
	done, err := putFiles(t.Context(), h, []host.File{config(one + "," + two)})
	if earlier, _ := h.ReadFile(replacedDir + "/etc/keys/config.yaml"); err != nil || len(done.replaced) != 1 || string(earlier) != string(config(one).Data) {
		t.Errorf("a further key: %v, with %q saved", err, earlier)
	}
}
