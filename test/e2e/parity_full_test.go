//go:build e2e && full

package e2e

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// parityCertificateKey is the one in live.yaml.
const parityCertificateKey = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

func TestParityOfClusters(t *testing.T) {
	l := labtest.New(t)
	for _, version := range lab.Versions() {
		made := map[string]meaning{}
		for _, tool := range []string{"kubeadm", "slipway"} {
			host := l.Node(1, lab.WithVersion(version))
			installParityConfig(t, host, "live", version)
			host.Init(tool, "--config", parityConfig, "--upload-certs")
			files, err := meaningOfArchive(host.Shell("tar -cP /etc/kubernetes/* /var/lib/kubelet/*.{yaml,env}").Stdout)
			if err != nil {
				t.Fatal(err)
			}
			files.addObjects(t, tool, host.Must("kubectl", "get", "--all-namespaces", "--show-managed-fields", "--output=json",
				"configmaps,secrets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,deployments,daemonsets,services,nodes").Stdout)
			files.addControllersWork(t, host)
			made[tool] = files
			host.Destroy()
		}
		expectParity(t, version+" live", made["kubeadm"], made["slipway"])
	}
}

const rootCA = "kube-root-ca.crt"

// addControllersWork adds the ServiceAccounts and the root CA of kube-system once every controller runs, whoever has made them.
func (m meaning) addControllersWork(t *testing.T, host *labtest.Host) {
	t.Helper()
	awaitKubectl(t, host, "--namespace=kube-system", "get", "serviceaccount/default")
	for name := range strings.FieldsSeq(host.Must("kubectl", "--namespace=kube-system", "get", "serviceaccounts", "--output=name").Stdout) {
		m[name] = "present"
	}
	awaitKubectl(t, host, "--namespace=kube-system", "wait", "configmap/"+rootCA, "--for=jsonpath={.metadata.annotations.kubernetes\\.io/description}")
	m.addPEM(rootCA, []byte(host.Must("kubectl", "--namespace=kube-system", "get", "configmap", rootCA, "--output=jsonpath={.data.ca\\.crt}").Stdout))
}

// notTheTools matches the paths that the API server, the controllers and the kubelet fill in their own time.
var notTheTools = regexp.MustCompile(` \.status\.| \.metadata\.(uid|resourceVersion|generation|creationTimestamp|managedFields|ownerReferences\[0\]\.(uid|name))|` +
	`\.jws-kubeconfig-|deployment\.kubernetes\.io/revision|node\.alpha\.kubernetes\.io/ttl|^Node .* \.spec\.`)

// addObjects adds those objects of a list that the tool has written to.
func (m meaning) addObjects(t *testing.T, tool, text string) {
	t.Helper()
	var list struct{ Items []json.RawMessage }
	decodeObject(t, []byte(text), &list)
	for _, item := range list.Items {
		var object metav1.PartialObjectMetadata
		decodeObject(t, item, &object)
		// An object that is only a name has no managed fields.
		isAddon := object.Name == "coredns" || object.Name == "kube-proxy"
		if object.Name == rootCA || !isAddon && !slices.ContainsFunc(object.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == tool }) {
			continue
		}
		path, fields := fmt.Sprintf("%s %s/%s ", object.Kind, object.Namespace, object.Name), meaning{}
		switch object.Kind {
		case "Secret":
			fields.addSecret(t, item)
		case "Node":
			var node corev1.Node
			decodeObject(t, item, &node)
			for _, taint := range node.Spec.Taints {
				if !strings.HasPrefix(taint.Key, "node.kubernetes.io/") {
					fields[path+"taint "+taint.ToString()] = "present"
				}
			}
			fallthrough
		default:
			fields.addJSON(path, item)
		}
		for path, value := range fields {
			if !notTheTools.MatchString(path) {
				m[path] = value
			}
		}
	}
}

func (m meaning) addSecret(t *testing.T, item json.RawMessage) {
	t.Helper()
	var secret corev1.Secret
	decodeObject(t, item, &secret)
	data := secret.Data
	if id := string(data["token-id"]); id != "" && !strings.HasPrefix(id, "live") {
		secret.Name, data["token-id"], data["token-secret"] = "random-token", nil, nil
	}
	path := "Secret " + secret.Namespace + "/" + secret.Name + " "
	for key, value := range data {
		switch expires, err := time.Parse(time.RFC3339, string(value)); {
		case err == nil:
			m[path+key] = expires.Sub(secret.CreationTimestamp.Time).Round(time.Hour).String()
		case secret.Name == "kubeadm-certs":
			m.addPEM(path+key, openShared(t, value))
		default:
			m[path+key] = string(value)
		}
	}
	secret.Data = nil
	rest, err := json.Marshal(secret)
	if err != nil {
		t.Fatal(err)
	}
	m.addJSON(path, rest)
}

func openShared(t *testing.T, sealed []byte) []byte {
	t.Helper()
	// The key is well-formed, and AES has GCM's block size.
	key, _ := hex.DecodeString(parityCertificateKey)
	block, _ := aes.NewCipher(key)
	gcm, _ := cipher.NewGCMWithRandomNonce(block)
	plain, err := gcm.Open(nil, nil, sealed, nil)
	if err != nil {
		t.Errorf("the certificate key does not open kubeadm-certs: %v", err)
	}
	return plain
}

func decodeObject[T any](t *testing.T, data []byte, into *T) {
	t.Helper()
	if err := json.Unmarshal(data, into); err != nil {
		t.Fatal(err)
	}
}
