package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"slipway/test/lab"
)

const (
	inventoryFile   = "/root/nodes.yaml"
	loneClusterFile = "/root/hosts.yaml"
	// pendingRequests is how many of the Nodes ask for a serving certificate, at each size.
	pendingRequests = 100
	// The Nodes have no kubelets, so the controllers that would fill the API with their pods and taints are off.
	paperClusterConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v` + oldVersion + `
controllerManager:
  extraArgs: [{name: controllers, value: "*,bootstrapsigner,tokencleaner,-daemonset,-nodelifecycle,-ttl"}]
`
)

var (
	joinedRow = row{name: "Workers joining at once, until the last `join` returns", unit: inSeconds}
	readyRow  = row{name: "Workers joining at once, until all are Ready and run kube-proxy", unit: inSeconds}

	clusterSizes = []int{500, 5000}
	// readers are the commands that read a large cluster. Each has a proof, in what it prints, that it has read all.
	readers = []struct {
		name, args string
		readAll    func(printed string, size int) bool
	}{
		{"upgrade plan", "v" + newVersion + " -o json", namesEach(`"paper-`)},
		{"node approve", "--inventory " + inventoryFile, func(printed string, _ int) bool {
			return strings.Contains(printed, fmt.Sprintf("Requests: %d approved, 0 left", pendingRequests))
		}},
		{"token list", "", namesEach("paper-")},
		{"doctor", "", func(printed string, size int) bool {
			return strings.Contains(printed, fmt.Sprintf("%s and %d more", paperName(9), size-10))
		}},
		{"status", "-f " + loneClusterFile, namesEach("\npaper-")},
	}
)

func namesEach(mark string) func(string, int) bool {
	return func(printed string, size int) bool { return strings.Count(printed, mark) == size }
}

func readerRows(name string, size int) (duration, memory row) {
	return gaugedRows(fmt.Sprintf("`%s` with %d Nodes", name, size))
}

func scaleRows() []row {
	list := []row{joinedRow, readyRow}
	for _, reader := range readers {
		for _, size := range clusterSizes {
			duration, memory := readerRows(reader.name, size)
			list = append(list, duration, memory)
		}
	}
	return list
}

func manyWorkers(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 1+*workers, newVersion)
	if err != nil {
		return err
	}
	printed, _, err := t.run(ctx, hosts[0], initArgs(newVersion)...)
	if err != nil {
		return err
	}
	join, err := lab.JoinArgs(printed)
	if err := errors.Join(err, awaitNodes(ctx, hosts[0], hosts[0])); err != nil {
		return err
	}
	started := time.Now()
	var joins errgroup.Group
	for _, worker := range hosts[1:] {
		joins.Go(func() error {
			_, _, err := t.run(ctx, worker, join...)
			return err
		})
	}
	if err := joins.Wait(); err != nil {
		return err
	}
	t.record(joinedRow, time.Since(started).Seconds())
	if err := awaitNodes(ctx, hosts[0], hosts...); err != nil {
		return err
	}
	t.record(readyRow, time.Since(started).Seconds())
	return nil
}

// manyNodes fills a real API server with Node objects, and a bootstrap token for each.
func manyNodes(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 1, oldVersion)
	if err != nil {
		return err
	}
	host := hosts[0]
	file := "apiVersion: cluster.slipway/v1\nkind: Cluster\nhosts: [{ssh: root@10.77.0.1, role: control-plane}]\n---\n" + paperClusterConfig
	if err := errors.Join(host.WriteFile("/root/cluster.yaml", []byte(paperClusterConfig), 0o600), host.WriteFile(loneClusterFile, []byte(file), 0o600)); err != nil {
		return err
	}
	if _, _, err := t.run(ctx, host, "init", "--config", "/root/cluster.yaml"); err != nil {
		return err
	}
	if _, err := host.Output(ctx, "kubectl", "wait", "--for=condition=Ready", "--timeout=5m", "node/"+host.Name()); err != nil {
		return err
	}
	made := 0
	for _, size := range clusterSizes {
		if err := t.populate(ctx, host, made, size); err != nil {
			return err
		}
		made = size
		for _, reader := range readers {
			duration, memory := readerRows(reader.name, size)
			printed, err := t.gauged(ctx, host, duration, memory, strings.Fields(t.tool+" "+reader.name+" "+reader.args)...)
			if err != nil {
				return err
			}
			if !reader.readAll(printed, size) {
				return fmt.Errorf("%s has missed some of %d: %.2000s", reader.name, size, printed)
			}
		}
	}
	return nil
}

func paperName(number int) string { return fmt.Sprintf("paper-%05d", number) }

// populate adds the Nodes from one number up to another, and writes the inventory of all.
func (t *trial) populate(ctx context.Context, host *lab.Host, from, to int) error {
	config, err := t.adminConfig(host)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	inventory := []byte("nodes:\n")
	for number := range to {
		inventory = fmt.Appendf(inventory, "- {name: %s, providerID: \"lab://%[1]s\"}\n", paperName(number))
	}
	creates, ctx := errgroup.WithContext(ctx)
	creates.SetLimit(16)
	for number := from; number < to; number++ {
		creates.Go(func() error {
			_, nodeErr := client.CoreV1().Nodes().Create(ctx, paperNode(paperName(number)), metav1.CreateOptions{})
			_, err := client.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, paperToken(number), metav1.CreateOptions{})
			if number >= to-pendingRequests {
				err = errors.Join(err, requestServingCertificate(ctx, config, paperName(number)))
			}
			return errors.Join(nodeErr, err)
		})
	}
	return errors.Join(creates.Wait(), host.WriteFile(inventoryFile, inventory, 0o600))
}

// paperNode has the 50 images at which a kubelet cuts its list, which make up most of a real Node's size.
func paperNode(name string) *corev1.Node {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}},
		Spec:       corev1.NodeSpec{ProviderID: "lab://" + name, Unschedulable: true},
		Status: corev1.NodeStatus{
			NodeInfo:   corev1.NodeSystemInfo{KubeletVersion: "v" + oldVersion},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	for i := range 50 {
		image := fmt.Sprintf("lab.test/team/service-%d", i)
		node.Status.Images = append(node.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1"}, SizeBytes: 1 << 26,
		})
	}
	return node
}

func paperToken(number int) *corev1.Secret {
	id := fmt.Sprintf("%06d", number)
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{
			"token-id": id, "token-secret": strings.ToLower(rand.Text()[:16]), "description": paperName(number), "usage-bootstrap-authentication": "true",
		},
	}
}

// requestServingCertificate asks as the Node's kubelet would.
func requestServingCertificate(ctx context.Context, admin *rest.Config, name string) error {
	config := rest.CopyConfig(admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + name, Groups: []string{"system:nodes"}}
	client, clientErr := kubernetes.NewForConfig(config)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := errors.Join(clientErr, err); err != nil {
		return err
	}
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: config.Impersonate.UserName, Organization: config.Impersonate.Groups}, DNSNames: []string{name},
	}, key)
	if err != nil {
		return err
	}
	_, err = client.CertificatesV1().CertificateSigningRequests().Create(ctx, &certv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: certv1.CertificateSigningRequestSpec{
			Request:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request}),
			SignerName: certv1.KubeletServingSignerName,
			Usages:     []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageServerAuth},
		},
	}, metav1.CreateOptions{})
	return err
}
