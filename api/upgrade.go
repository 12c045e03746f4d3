package api

import corev1 "k8s.io/api/core/v1"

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
