package backup

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
)

const apiServer = `metadata: {name: kube-apiserver}
spec:
  containers:
  - name: kube-apiserver
    command:
    - kube-apiserver
    - --encryption-provider-config=/mounted/encryption.yaml
    - --admission-control-config-file=/mounted/admission.yaml
    - --tls-sni-cert-key=/mounted/sni.crt,/mounted/sni.key:example.test
    - --audit-log-path=/logs/audit.log
    volumeMounts:
    - {name: config, mountPath: /mounted, readOnly: true}
    - {name: logs, mountPath: /logs}
    - {name: zone, mountPath: /etc/localtime, readOnly: true}
  volumes:
  - {name: config, hostPath: {path: /srv/config}}
  - {name: logs, hostPath: {path: /var/log/api}}
  - {name: zone, hostPath: {path: /etc/localtime}}
`

const balancer = `metadata: {name: haproxy}
spec:
  containers:
  - name: haproxy
    volumeMounts: [{name: config, mountPath: /haproxy.cfg, readOnly: true}]
  volumes: [{name: config, hostPath: {path: /etc/haproxy.cfg}}]
`

const kubeletConf = `apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: c, user: node}}]
clusters: [{name: c, cluster: {server: "https://192.0.2.1:6443"}}]
users:
- name: node
  user: {client-certificate: /var/lib/kubelet/pki/kubelet-client-current.pem, client-key: /var/lib/kubelet/pki/kubelet-client-current.pem}
`

const (
	rotatedCert = "-----BEGIN CERTIFICATE-----\nY2VydA==\n-----END CERTIFICATE-----\n"
	rotatedKey  = "-----BEGIN EC PRIVATE KEY-----\na2V5\n-----END EC PRIVATE KEY-----\n"
)

func TestCollect(t *testing.T) {
	taken := map[string]string{
		"/etc/kubernetes/manifests/kube-apiserver.yaml": apiServer,
		"/etc/kubernetes/manifests/haproxy.yaml":        balancer,
		"/etc/kubernetes/kubelet.conf":                  kubeletConf,
		"/etc/kubernetes/pki/ca.key":                    "",
		"/etc/kubernetes/pki/oidc/ca.crt":               "",
		"/etc/haproxy.cfg":                              "",
		"/etc/default/kubelet":                          "",
		"/srv/config/admission.yaml":                    "plugins: [{path: limits.yaml}, {kubeConfigFile: /mounted/hook/kubeconfig}]",
		"/srv/config/limits.yaml":                       "# included by admission.yaml",
		"/srv/config/hook/kubeconfig":                   `client-key: "hook.key"`,
		"/srv/config/hook/hook.key":                     "",
		"/srv/config/sni.crt":                           "",
		"/srv/config/sni.key":                           "",
	}
	left := map[string]string{
		"/etc/kubernetes/manifests/.etcd.yaml.new": "", "/etc/kubernetes/tmp/old": "", "/etc/localtime": "", "/srv/config/unrelated": "",
		"/var/log/api/audit.log": "", "/srv/vault/keys": "the keys", "/var/lib/kubelet/pki/kubelet-client-current.pem": rotatedCert + rotatedKey,
	}
	root := t.TempDir()
	var want []string
	for path := range taken {
		want = append(want, path)
	}
	for _, files := range []map[string]string{taken, left} {
		for path, content := range files {
			if err := errors.Join(os.MkdirAll(filepath.Dir(root+path), 0o755), os.WriteFile(root+path, []byte(content), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
	}
	if err := os.Symlink("../vault/keys", root+"/srv/config/encryption.yaml"); err != nil {
		t.Fatal(err)
	}
	want = append(want, "/srv/config/encryption.yaml")
	slices.Sort(want)

	files, err := Collect(host.New(root, report.Discard()), "/etc/kubernetes/pki")
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, file := range files {
		got = append(got, file.Path)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("took\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	b := Backup{Files: files}
	if linked := b.File("/srv/config/encryption.yaml"); string(linked.Data) != "the keys" || linked.Mode != 0o600 {
		t.Errorf("a link is stored as %+v", linked)
	}
	stored := b.File("/etc/kubernetes/kubelet.conf")
	if conf, err := kubeconfig.Parse(stored.Path, stored.Data); err != nil || string(conf.User.ClientCertificateData) != rotatedCert || string(conf.User.ClientKeyData) != rotatedKey {
		t.Errorf("kubelet.conf does not hold the rotated certificate and its key apart: %v\n%s", err, stored.Data)
	}
}
