package output

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
)

// Images is what `config images list` prints.
type Images struct {
	Header
	Images []string `json:"images"`
}

// BootstrapToken is what `token list` prints for each token.
type BootstrapToken struct {
	Header
	api.BootstrapToken
}

// CertificateExpiration is what `certs check-expiration` prints.
type CertificateExpiration struct {
	Header
	Certificates []Expiry `json:"certificates"`
	Authorities  []Expiry `json:"certificateAuthorities"`
	// Kubelet holds the kubelet's certificates that are not among the others. It is slipway's own, as is RenewedBy.
	Kubelet []Expiry `json:"kubeletCertificates,omitempty"`
}

// Expiry is one certificate.
type Expiry struct {
	Name    string      `json:"name"`
	Expires metav1.Time `json:"expirationDate"`
	// Seconds is the time that is left.
	Seconds   int64  `json:"residualTime"`
	External  bool   `json:"externallyManaged"`
	CAName    string `json:"caName,omitempty"`
	Missing   bool   `json:"missing"`
	RenewedBy string `json:"renewedBy,omitempty"`
}

// UpgradePlan is what `upgrade plan` prints.
type UpgradePlan struct {
	Header
	Available      []AvailableUpgrade `json:"availableUpgrades"`
	ConfigVersions []ConfigVersion    `json:"configVersions"`
	// State and NextStep are slipway's own, and set while an earlier upgrade or rollback is half done.
	State    string `json:"state,omitempty"`
	NextStep string `json:"nextStep,omitempty"`
}

// AvailableUpgrade is one possible upgrade.
type AvailableUpgrade struct {
	Description string        `json:"description"`
	Components  []UpgradeStep `json:"components"`
	// Target is for the text form.
	Target release.Release `json:"-"`
}

// UpgradeStep is what happens to one component on one node.
type UpgradeStep struct {
	Name    string `json:"name"`
	Current string `json:"currentVersion"`
	New     string `json:"newVersion"`
	Node    string `json:"nodeName,omitempty"`
}

// ConfigVersion says that a component's config needs no conversion, which holds for every version served.
type ConfigVersion struct {
	Group     string `json:"group"`
	Current   string `json:"currentVersion"`
	Preferred string `json:"preferredVersion"`
	Manual    bool   `json:"manualUpgradeRequired"`
}
