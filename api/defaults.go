package api

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Defaults that other packages name.
const (
	DefaultCertificatesDir = "/etc/kubernetes/pki"
	DefaultImageRepository = "registry.k8s.io"
	DefaultServiceSubnet   = "10.96.0.0/12"
	DefaultDNSDomain       = "cluster.local"
	DefaultEtcdDataDir     = "/var/lib/etcd"
	DefaultCRISocket       = "unix:///var/run/containerd/containerd.sock"
	DefaultBindPort        = 6443
	DefaultTokenTTL        = 24 * time.Hour
	DefaultCertValidity    = 365 * 24 * time.Hour
	// NodeTokenGroup is the group whose tokens may join nodes.
	NodeTokenGroup = "system:bootstrappers:kubeadm:default-node-token"
	// ExampleToken is the token of `config print`, which everybody knows.
	ExampleToken = "abcdef.0123456789abcdef"
)

// Default fills in, for each document present, the defaults that do not depend on the machine.
// The node's name, address, CRI socket and Kubernetes version stay empty.
func (c *Config) Default() {
	if c.Cluster != nil {
		c.Cluster.Default()
	}
	if c.Init != nil {
		c.Init.setDefaults()
	}
	if c.Join != nil {
		c.Join.setDefaults()
	}
	if c.Reset != nil {
		c.Reset.TypeMeta = TypeMeta{GroupVersion, ResetKind}
		fill(&c.Reset.CertificatesDir, DefaultCertificatesDir)
		c.Reset.Timeouts.Default()
	}
	if c.Upgrade != nil {
		c.Upgrade.TypeMeta = TypeMeta{GroupVersion, UpgradeKind}
		c.Upgrade.Apply.setDefaults()
		c.Upgrade.Node.setDefaults()
		fill(&c.Upgrade.Plan.EtcdUpgrade, new(true))
		c.Upgrade.Timeouts.Default()
	}
}

// Default fills in everything but the Kubernetes version.
func (c *ClusterConfiguration) Default() {
	c.TypeMeta = TypeMeta{GroupVersion, ClusterKind}
	fill(&c.Networking.ServiceSubnet, DefaultServiceSubnet)
	fill(&c.Networking.DNSDomain, DefaultDNSDomain)
	fill(&c.CertificatesDir, DefaultCertificatesDir)
	fill(&c.ImageRepository, DefaultImageRepository)
	fill(&c.ClusterName, "kubernetes")
	fill(&c.EncryptionAlgorithm, RSA2048)
	fill(&c.CertificateValidityPeriod, duration(DefaultCertValidity))
	fill(&c.CACertificateValidityPeriod, duration(10*DefaultCertValidity))
	if c.Etcd.External == nil {
		fill(&c.Etcd.Local, &LocalEtcd{})
	}
	if c.Etcd.Local != nil {
		fill(&c.Etcd.Local.DataDir, DefaultEtcdDataDir)
	}
}

// Default gives the token a day to live and the rights to join a node.
func (t *BootstrapToken) Default() {
	if t.Expires == nil {
		fill(&t.TTL, duration(DefaultTokenTTL))
	}
	if len(t.Usages) == 0 {
		t.Usages = []string{"signing", "authentication"}
	}
	if len(t.Groups) == 0 {
		t.Groups = []string{NodeTokenGroup}
	}
}

// Default sets every timeout that is not given.
func (t *Timeouts) Default() {
	fill(&t.ControlPlaneComponentHealthCheck, duration(4*time.Minute))
	fill(&t.KubeletHealthCheck, duration(4*time.Minute))
	fill(&t.KubernetesAPICall, duration(time.Minute))
	fill(&t.EtcdAPICall, duration(2*time.Minute))
	fill(&t.TLSBootstrap, duration(5*time.Minute))
	fill(&t.Discovery, duration(5*time.Minute))
	fill(&t.UpgradeManifests, duration(5*time.Minute))
}

func (c *InitConfiguration) setDefaults() {
	c.TypeMeta = TypeMeta{GroupVersion, InitKind}
	if len(c.BootstrapTokens) == 0 {
		c.BootstrapTokens = []BootstrapToken{{}}
	}
	for i := range c.BootstrapTokens {
		c.BootstrapTokens[i].Default()
	}
	fill(&c.LocalAPIEndpoint.BindPort, DefaultBindPort)
	c.NodeRegistration.setDefaults()
	c.Timeouts.Default()
}

func (c *JoinConfiguration) setDefaults() {
	c.TypeMeta = TypeMeta{GroupVersion, JoinKind}
	fill(&c.CACertPath, DefaultCertificatesDir+"/ca.crt")
	if byToken := c.Discovery.BootstrapToken; byToken != nil {
		fill(&c.Discovery.TLSBootstrapToken, byToken.Token)
	}
	if c.ControlPlane != nil {
		fill(&c.ControlPlane.LocalAPIEndpoint.BindPort, DefaultBindPort)
	}
	c.NodeRegistration.setDefaults()
	c.Timeouts.Default()
}

func (r *NodeRegistration) setDefaults() {
	fill(&r.ImagePullPolicy, corev1.PullIfNotPresent)
	fill(&r.SerialByDefault, r.ImagePullSerial == nil)
	fill(&r.ImagePullSerial, new(true))
}

func (u *UpgradeNode) setDefaults() {
	fill(&u.CertificateRenewal, new(true))
	fill(&u.EtcdUpgrade, new(true))
	fill(&u.ImagePullPolicy, corev1.PullIfNotPresent)
	fill(&u.SerialByDefault, u.ImagePullSerial == nil)
	fill(&u.ImagePullSerial, new(true))
}

func fill[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}

func duration(d time.Duration) *metav1.Duration { return &metav1.Duration{Duration: d} }
