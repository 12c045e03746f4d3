package certshare_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/app/client/cluster"
	"slipway/app/objects/certshare"
	"slipway/app/objects/token"
	"slipway/internal/fixture"
)

const caKey, caCert = "/etc/kubernetes/pki/ca.key", "/etc/kubernetes/pki/ca.crt"

var zeroKey = strings.Repeat("00", 32)

// uploaded returns a cluster to which files that hold their own paths were uploaded twice.
func uploaded(t *testing.T, config *api.ClusterConfiguration, without string) *cluster.Client {
	t.Helper()
	h, _ := fixture.Host(t)
	for _, file := range certshare.Files(config) {
		if file.Path != without {
			fixture.Write(t, h, file.Path, file.Path)
		}
	}
	client := fixture.API(t, h)
	fixture.Must(t, certshare.Upload(t.Context(), h, client, config, certshare.NewKey()))
	fixture.Must(t, certshare.Upload(t.Context(), h, client, config, zeroKey))
	return client
}

func TestTheSecretHasKubeadmsFormat(t *testing.T) {
	const common = "front-proxy-ca.crt front-proxy-ca.key sa.key sa.pub"
	for etcd, want := range map[string]string{
		"": "ca.crt ca.key etcd-ca.crt etcd-ca.key " + common,
		"etcd: {external: {endpoints: ['https://a:2379'], caFile: /a, certFile: /b, keyFile: /c}}": "ca.crt ca.key external-etcd-ca.crt external-etcd.crt external-etcd.key " + common,
	} {
		h, _ := fixture.Host(t)
		client := uploaded(t, &fixture.Node(t, "1.34.3", "", etcd).Cluster, "")
		secret := &corev1.Secret{ObjectMeta: cluster.System("kubeadm-certs")}
		_, err := client.Get(t.Context(), h, secret)
		fixture.Must(t, err)
		if got := strings.Join(slices.Sorted(maps.Keys(secret.Data)), " "); got != want {
			t.Fatalf("it holds %s", got)
		}
		block, err := aes.NewCipher(make([]byte, 32))
		fixture.Must(t, err)
		gcm, err := cipher.NewGCM(block)
		fixture.Must(t, err)
		if plain, err := gcm.Open(nil, secret.Data["ca.key"][:12], secret.Data["ca.key"][12:], nil); !bytes.Equal(plain, []byte(caKey)) {
			t.Errorf("decrypted %q, %v", plain, err)
		}
		owners, err := token.List(t.Context(), h, client)
		fixture.Must(t, err)
		if len(owners) != 1 || owners[0].Usages != nil || owners[0].Expires == nil || secret.OwnerReferences[0].Name != token.Stub(owners[0].Token.ID()).Name {
			t.Errorf("it is owned by %v, and the tokens are %v", secret.OwnerReferences, owners)
		}
	}
}

func TestDownload(t *testing.T) {
	config := &fixture.Node(t, "1.34.3", "", "").Cluster
	for name, c := range map[string]struct {
		key, without, present, err string
		writes                     int
	}{
		"writes every file":        {key: zeroKey, writes: 8},
		"leaves an external CA so": {key: zeroKey, without: caKey, writes: 7},
		"keeps the same file":      {key: zeroKey, present: caCert + "\n", writes: 7},
		"refuses a different file": {key: zeroKey, present: "another CA", err: "differs from the cluster's"},
		"refuses a wrong key":      {key: strings.Repeat("11", 32), err: "does not open"},
		"refuses a short key":      {key: "00", err: "not 64 hexadecimal digits"},
	} {
		t.Run(name, func(t *testing.T) {
			h, _ := fixture.Host(t)
			if c.present != "" {
				fixture.Write(t, h, caCert, c.present)
			}
			before := len(h.Changes())
			fixture.ExpectError(t, certshare.Download(t.Context(), h, uploaded(t, config, c.without), config, c.key), c.err)
			written := h.Changes()[before:]
			if len(written) != c.writes {
				t.Errorf("wrote %v", written)
			}
			for _, change := range written {
				info, err := os.Stat(h.Path(change.Target))
				fixture.Must(t, err)
				if fixture.Read(t, h, change.Target) != change.Target || strings.HasSuffix(change.Target, ".key") && info.Mode() != 0o600 {
					t.Errorf("%s has the wrong content or the mode %s", change.Target, info.Mode())
				}
			}
		})
	}
}

func TestDownloadWithoutAnUpload(t *testing.T) {
	h, _ := fixture.Host(t)
	err := certshare.Download(t.Context(), h, fixture.API(t, h), &fixture.Node(t, "1.34.3", "", "").Cluster, zeroKey)
	fixture.ExpectError(t, err, "never uploaded")
}
