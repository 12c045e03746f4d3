package api

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// InitConfiguration holds what only the first control-plane node needs.
type InitConfiguration struct {
	TypeMeta         `json:",inline"`
	BootstrapTokens  []BootstrapToken `json:"bootstrapTokens,omitempty"`
	DryRun           bool             `json:"dryRun,omitempty"`
	NodeRegistration NodeRegistration `json:"nodeRegistration,omitzero"`
	LocalAPIEndpoint APIEndpoint      `json:"localAPIEndpoint,omitzero"`
	CertificateKey   string           `json:"certificateKey,omitempty"`
	SkipPhases       []string         `json:"skipPhases,omitempty"`
	Patches          Patches          `json:"patches,omitzero"`
	Timeouts         Timeouts         `json:"timeouts,omitzero"`
}

// JoinConfiguration describes a node that enters an existing cluster.
type JoinConfiguration struct {
	TypeMeta         `json:",inline"`
	DryRun           bool              `json:"dryRun,omitempty"`
	NodeRegistration NodeRegistration  `json:"nodeRegistration,omitzero"`
	CACertPath       string            `json:"caCertPath,omitempty"`
	Discovery        Discovery         `json:"discovery"`
	ControlPlane     *JoinControlPlane `json:"controlPlane,omitempty"`
	SkipPhases       []string          `json:"skipPhases,omitempty"`
	Patches          Patches           `json:"patches,omitzero"`
	Timeouts         Timeouts          `json:"timeouts,omitzero"`
}

// JoinControlPlane makes the joining node a control-plane node.
type JoinControlPlane struct {
	LocalAPIEndpoint APIEndpoint `json:"localAPIEndpoint,omitzero"`
	CertificateKey   string      `json:"certificateKey,omitempty"`
}

// Discovery says how a joining node comes to trust the cluster, and the cluster the node.
type Discovery struct {
	BootstrapToken    *TokenDiscovery `json:"bootstrapToken,omitempty"`
	File              *FileDiscovery  `json:"file,omitempty"`
	TLSBootstrapToken string          `json:"tlsBootstrapToken,omitempty"`
}

// TokenDiscovery trusts the cluster-info that is signed with Token and whose CA is pinned.
type TokenDiscovery struct {
	Token                    string   `json:"token"`
	APIServerEndpoint        string   `json:"apiServerEndpoint,omitempty"`
	CACertHashes             []string `json:"caCertHashes,omitempty"`
	UnsafeSkipCAVerification bool     `json:"unsafeSkipCAVerification,omitempty"`
}

// FileDiscovery trusts a kubeconfig at a path or an HTTPS URL.
type FileDiscovery struct {
	KubeConfigPath string `json:"kubeConfigPath"`
}

// ResetConfiguration holds the options of reset.
type ResetConfiguration struct {
	TypeMeta              `json:",inline"`
	CleanupTmpDir         bool     `json:"cleanupTmpDir,omitempty"`
	CertificatesDir       string   `json:"certificatesDir,omitempty"`
	CRISocket             string   `json:"criSocket,omitempty"`
	DryRun                bool     `json:"dryRun,omitempty"`
	Force                 bool     `json:"force,omitempty"`
	IgnorePreflightErrors []string `json:"ignorePreflightErrors,omitempty"`
	SkipPhases            []string `json:"skipPhases,omitempty"`
	UnmountFlags          []string `json:"unmountFlags,omitempty"`
	Timeouts              Timeouts `json:"timeouts,omitzero"`
}

// NodeRegistration is how the kubelet presents this machine to the cluster.
type NodeRegistration struct {
	Name      string `json:"name,omitempty"`
	CRISocket string `json:"criSocket,omitempty"`
	// Taints is nil for the default of the node's role, and empty for no taint.
	Taints                []corev1.Taint    `json:"taints,omitzero"`
	KubeletExtraArgs      Args              `json:"kubeletExtraArgs,omitempty"`
	IgnorePreflightErrors []string          `json:"ignorePreflightErrors,omitempty"`
	ImagePullPolicy       corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial       *bool             `json:"imagePullSerial,omitempty"`
	SerialByDefault       `json:"-"`
}

// SerialByDefault marks an imagePullSerial that is kubeadm's default, and nobody's choice. That is printed, but images are pulled side by side.
type SerialByDefault bool

// PullsSerially reports whether the user has asked for one pull at a time.
func (r *NodeRegistration) PullsSerially() bool {
	return *r.ImagePullSerial && !bool(r.SerialByDefault)
}

// PullsSerially reports whether the user has asked for one pull at a time.
func (u *UpgradeNode) PullsSerially() bool { return *u.ImagePullSerial && !bool(u.SerialByDefault) }

// APIEndpoint is where one node's API server listens.
type APIEndpoint struct { //nolint:revive // The name is kubeadm's, and Endpoint is another type.
	AdvertiseAddress string `json:"advertiseAddress,omitempty"`
	BindPort         int32  `json:"bindPort,omitempty"`
}

// Patches names a directory of patches for the generated files.
type Patches struct {
	Directory string `json:"directory,omitempty"`
	// Drop is the flag --drop-patches. It has no field, since kubeadm must read every config.
	Drop bool `json:"-"`
}

// Timeouts bound each kind of wait. None is nil once defaults are applied.
type Timeouts struct {
	ControlPlaneComponentHealthCheck *metav1.Duration `json:"controlPlaneComponentHealthCheck,omitempty"`
	KubeletHealthCheck               *metav1.Duration `json:"kubeletHealthCheck,omitempty"`
	KubernetesAPICall                *metav1.Duration `json:"kubernetesAPICall,omitempty"`
	EtcdAPICall                      *metav1.Duration `json:"etcdAPICall,omitempty"`
	TLSBootstrap                     *metav1.Duration `json:"tlsBootstrap,omitempty"`
	Discovery                        *metav1.Duration `json:"discovery,omitempty"`
	UpgradeManifests                 *metav1.Duration `json:"upgradeManifests,omitempty"`
}

// UpgradeConfiguration holds the options of the four upgrade commands.
type UpgradeConfiguration struct {
	TypeMeta `json:",inline"`
	Apply    UpgradeApply `json:"apply,omitzero"`
	Diff     UpgradeDiff  `json:"diff,omitzero"`
	Node     UpgradeNode  `json:"node,omitzero"`
	Plan     UpgradePlan  `json:"plan,omitzero"`
	Timeouts Timeouts     `json:"timeouts,omitzero"`
}

// UpgradeNode holds the options of upgrade node, which upgrade apply has too.
type UpgradeNode struct {
	CertificateRenewal    *bool             `json:"certificateRenewal,omitempty"`
	DryRun                bool              `json:"dryRun,omitempty"`
	EtcdUpgrade           *bool             `json:"etcdUpgrade,omitempty"`
	IgnorePreflightErrors []string          `json:"ignorePreflightErrors,omitempty"`
	SkipPhases            []string          `json:"skipPhases,omitempty"`
	Patches               Patches           `json:"patches,omitzero"`
	ImagePullPolicy       corev1.PullPolicy `json:"imagePullPolicy,omitempty"`
	ImagePullSerial       *bool             `json:"imagePullSerial,omitempty"`
	SerialByDefault       `json:"-"`
}

// UpgradeTarget is the version to reach, and which unstable versions may be named.
type UpgradeTarget struct {
	KubernetesVersion         string `json:"kubernetesVersion,omitempty"`
	AllowExperimentalUpgrades bool   `json:"allowExperimentalUpgrades,omitempty"`
	AllowRCUpgrades           bool   `json:"allowRCUpgrades,omitempty"`
}

// UpgradeApply holds the options of upgrade apply.
type UpgradeApply struct {
	UpgradeTarget `json:",inline"`
	UpgradeNode   `json:",inline"`
	ForceUpgrade  bool `json:"forceUpgrade,omitempty"`
	PrintConfig   bool `json:"printConfig,omitempty"`
}

// UpgradeDiff holds the options of upgrade diff.
type UpgradeDiff struct {
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`
	ContextLines      int    `json:"contextLines,omitempty"`
}

// UpgradePlan holds the options of upgrade plan.
type UpgradePlan struct {
	UpgradeTarget         `json:",inline"`
	DryRun                bool     `json:"dryRun,omitempty"`
	EtcdUpgrade           *bool    `json:"etcdUpgrade,omitempty"`
	IgnorePreflightErrors []string `json:"ignorePreflightErrors,omitempty"`
	PrintConfig           bool     `json:"printConfig,omitempty"`
}
