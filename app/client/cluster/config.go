package cluster

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/clientcmd"
	clientapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/retry"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/token/jws"
	"sigs.k8s.io/yaml"

	"slipway/api"
	"slipway/api/load"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

// The ConfigMaps in kube-system that hold the cluster's configuration, and their keys.
const (
	ConfigName  = "kubeadm-config"
	KubeletName = "kubelet-config"
	ProxyName   = "kube-proxy"
	ProxyKey    = "config.conf"
	configKey   = "ClusterConfiguration"
	kubeletKey  = "kubelet"
)

// generatedAnnotation marks a component's ConfigMap as made from defaults alone.
const generatedAnnotation = "kubeadm.kubernetes.io/component-config.hash"

// StoreConfig saves the ClusterConfiguration where joining nodes can read it.
func (c *Client) StoreConfig(ctx context.Context, h *host.Host, cluster *api.ClusterConfiguration) error {
	text, err := yaml.Marshal(cluster)
	if err != nil {
		return err
	}
	// The ConfigMap comes last: other tools take it as the sign that the cluster is initialised.
	if err := c.Ensure(ctx, h, AllowGet(System("kubeadm:nodes-kubeadm-config"), "configmaps", ConfigName, JoiningNodes, Nodes)...); err != nil {
		return err
	}
	return c.replaceConfig(ctx, h, &corev1.ConfigMap{ObjectMeta: System(ConfigName), Data: map[string]string{configKey: string(text)}}, configKey)
}

// StoreKubeletConfig saves the configuration that all kubelets share.
func (c *Client) StoreKubeletConfig(ctx context.Context, h *host.Host, shared api.Document, generated bool) error {
	configMap := &corev1.ConfigMap{ObjectMeta: System(KubeletName), Data: map[string]string{kubeletKey: string(shared.YAML())}}
	if generated {
		MarkGenerated(configMap)
	}
	if err := c.Ensure(ctx, h, AllowGet(System("kubeadm:kubelet-config"), "configmaps", KubeletName, Nodes, JoiningNodes)...); err != nil {
		return err
	}
	return c.replaceConfig(ctx, h, configMap, kubeletKey)
}

// MarkGenerated tells kubeadm that it may make the ConfigMap anew when its format changes.
func MarkGenerated(configMap *corev1.ConfigMap) {
	hash := sha256.New()
	for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
		hash.Write([]byte(configMap.Data[key]))
	}
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, generatedAnnotation, fmt.Sprintf("sha256:%x", hash.Sum(nil)))
}

// StoredConfig returns the cluster's ClusterConfiguration, with defaults, and its kubelet document.
// From then on, this client refuses to store either over a change that somebody else has made.
func (c *Client) StoredConfig(ctx context.Context, h *host.Host) (*api.Config, error) {
	text, found, err := c.configText(ctx, h, ConfigName, configKey)
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, report.WithFix(fmt.Errorf("the cluster has no ConfigMap kube-system/%s with the key %s", ConfigName, configKey),
			"on a control-plane node, run `slipway init phase upload-config all --config FILE`")
	}
	c.seen.Store(ConfigName, text)
	stored, problems := load.Bytes("ConfigMap kube-system/"+ConfigName, []byte(text))
	fatal, warnings := append(problems, load.Normalize(stored)...).Split(api.Error)
	if fatal != nil {
		return nil, fatal
	}
	for _, warning := range warnings {
		h.Log.Warnf("%s", warning)
	}
	if stored.Cluster == nil {
		return nil, fmt.Errorf("ConfigMap kube-system/%s holds no %s", ConfigName, api.ClusterKind)
	}
	stored.Default()
	if stored.Kubelet, err = c.document(ctx, h, KubeletName, kubeletKey); err == nil && stored.Kubelet == nil {
		h.Log.Warnf("the cluster has no ConfigMap kube-system/%s; using the kubelet's defaults", KubeletName)
	}
	return stored, err
}

// StoredProxyConfig returns kube-proxy's document, or nil in a cluster that has none.
func (c *Client) StoredProxyConfig(ctx context.Context, h *host.Host) (api.Document, error) {
	return c.document(ctx, h, ProxyName, ProxyKey)
}

// PublishInfo makes cluster-info, from which anybody can learn the endpoint and the CA of the kubeconfig at path.
// It is signed with the tokens, as the controller manager would do some seconds later.
func (c *Client) PublishInfo(ctx context.Context, h *host.Host, path string, tokens []api.Token) error {
	admin, err := kubeconfig.Load(h, path)
	if err != nil {
		return err
	}
	authorities, caErr := admin.Authorities(h)
	text, err := clientcmd.Write(clientapi.Config{Clusters: map[string]*clientapi.Cluster{
		"": {Server: admin.Cluster.Server, CertificateAuthorityData: pki.EncodeCerts(authorities...)},
	}})
	if err = cmp.Or(caErr, err); err != nil {
		return err
	}
	info := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: bootstrapapi.ConfigMapClusterInfo, Namespace: metav1.NamespacePublic}}
	if _, err := c.Get(ctx, h, info); err != nil {
		return err
	}
	// The signatures that the controller manager has added stay while they are valid.
	if info.Data[bootstrapapi.KubeConfigKey] != string(text) {
		info.Data = map[string]string{bootstrapapi.KubeConfigKey: string(text)}
	}
	if err := sign(info.Data, tokens...); err != nil {
		return err
	}
	role := metav1.ObjectMeta{Name: "kubeadm:bootstrap-signer-clusterinfo", Namespace: metav1.NamespacePublic}
	return c.Ensure(ctx, h, append([]Object{info}, AllowGet(role, "configmaps", info.Name, user("system:anonymous"))...)...)
}

// SignInfo lets nodes join with a new token at once, although a new cluster's controller manager takes some seconds to sign anything.
func (c *Client) SignInfo(ctx context.Context, h *host.Host, token api.Token) error {
	return c.EditConfigMap(ctx, h, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, func(info map[string]string) error { return sign(info, token) })
}

func sign(info map[string]string, tokens ...api.Token) (err error) {
	for _, token := range tokens {
		if info[bootstrapapi.JWSSignatureKeyPrefix+token.ID()], err = jws.ComputeDetachedSignature(info[bootstrapapi.KubeConfigKey], token.ID(), token.Secret()); err != nil {
			return err
		}
	}
	return nil
}

// EditConfigMap applies edit to the data of a ConfigMap, if there is one. It starts again if somebody else writes meanwhile.
func (c *Client) EditConfigMap(ctx context.Context, h *host.Host, namespace, name string, edit func(data map[string]string) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		live := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace}}
		if found, err := c.Get(ctx, h, live); !found || live.Data == nil {
			return err
		}
		edited := live.DeepCopy()
		if err := edit(edited.Data); err != nil || maps.Equal(edited.Data, live.Data) {
			return report.Wrap(err, "ConfigMap %s/%s", namespace, name)
		}
		if metav1.HasAnnotation(live.ObjectMeta, generatedAnnotation) && isGenerated(live) {
			MarkGenerated(edited)
		}
		return c.update(ctx, h, Generic(edited), Generic(live))
	})
}

func isGenerated(configMap *corev1.ConfigMap) bool {
	marked := configMap.DeepCopy()
	MarkGenerated(marked)
	return maps.Equal(marked.Annotations, configMap.Annotations)
}

// EditInfo applies edit to the cluster that cluster-info describes. The controller manager then signs it again.
func (c *Client) EditInfo(ctx context.Context, h *host.Host, edit func(*clientapi.Cluster) error) error {
	return c.EditConfigMap(ctx, h, metav1.NamespacePublic, bootstrapapi.ConfigMapClusterInfo, func(data map[string]string) error {
		file, err := kubeconfig.Parse(bootstrapapi.ConfigMapClusterInfo, []byte(data[bootstrapapi.KubeConfigKey]))
		if err != nil {
			return err
		}
		before := file.Bytes()
		if err := edit(file.Cluster); err != nil || bytes.Equal(before, file.Bytes()) {
			return err
		}
		clear(data)
		data[bootstrapapi.KubeConfigKey] = string(file.Bytes())
		return nil
	})
}

func (c *Client) document(ctx context.Context, h *host.Host, name, key string) (api.Document, error) {
	text, found, err := c.configText(ctx, h, name, key)
	if err != nil || !found {
		return nil, err
	}
	c.seen.Store(name, text)
	doc, err := api.ParseDocument([]byte(text))
	return doc, report.Wrap(err, "ConfigMap kube-system/%s, key %s", name, key)
}

func (c *Client) configText(ctx context.Context, h *host.Host, name, key string) (string, bool, error) {
	configMap := &corev1.ConfigMap{ObjectMeta: System(name)}
	_, err := c.Get(ctx, h, configMap)
	text, found := configMap.Data[key]
	return text, found, err
}

// outdated is false for a config that was never read.
func (c *Client) outdated(name, liveText string) bool {
	text, seen := c.seen.Load(name)
	return seen && text != liveText
}

// CheckConfigUnchanged fails if somebody has changed the stored config since this client read it.
func (c *Client) CheckConfigUnchanged(ctx context.Context, h *host.Host) error {
	for name, key := range map[string]string{ConfigName: configKey, KubeletName: kubeletKey} {
		text, found, err := c.configText(ctx, h, name, key)
		if err != nil {
			return err
		}
		if found && c.outdated(name, text) {
			return changedMeanwhile(name)
		}
	}
	return nil
}

// replaceConfig is Ensure for a ConfigMap whose content was derived from what it held before.
func (c *Client) replaceConfig(ctx context.Context, h *host.Host, configMap *corev1.ConfigMap, key string) error {
	wanted := Generic(configMap)
	live, err := c.get(ctx, h, wanted)
	if err != nil {
		return err
	}
	if live == nil {
		return c.create(ctx, h, wanted)
	}
	liveText, _, _ := unstructured.NestedString(live.Object, "data", key)
	if liveText != configMap.Data[key] && c.outdated(configMap.Name, liveText) {
		return changedMeanwhile(configMap.Name)
	}
	// Keys that somebody has added stay.
	data, _, _ := unstructured.NestedStringMap(live.Object, "data")
	configMap.Data = lo.Assign(data, configMap.Data)
	wanted = Generic(configMap)
	wanted.SetResourceVersion(live.GetResourceVersion())
	if err = c.update(ctx, h, wanted, live); apierrors.IsConflict(err) {
		return changedMeanwhile(configMap.Name)
	}
	if err == nil && !h.DryRun() {
		c.seen.Store(configMap.Name, configMap.Data[key])
	}
	return err
}

func changedMeanwhile(name string) error {
	return report.WithFix(fmt.Errorf("ConfigMap kube-system/%s has been changed since this command read it, and stays as it is", name),
		"run the command again, so that it starts from the present config")
}
