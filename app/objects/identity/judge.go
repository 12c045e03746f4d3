package identity

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/pki"
)

var servingUsages = []certv1.KeyUsage{certv1.UsageDigitalSignature, certv1.UsageKeyEncipherment, certv1.UsageServerAuth}

// claim is a request that agrees with the inventory.
type claim struct {
	request *certv1.CertificateSigningRequest
	entry   api.InventoryEntry
	hosts   []string
}

// standing is what the approval rules need to know of a Node.
type standing struct {
	providerID   string
	controlPlane bool
}

// standingOf trusts the label because the NodeRestriction admission plugin keeps kubelets from setting it.
func standingOf(node *corev1.Node) *standing {
	return &standing{providerID: node.Spec.ProviderID, controlPlane: metav1.HasLabel(node.ObjectMeta, api.ControlPlaneRole)}
}

// judgeRequest applies the rules that need only the inventory. The API server vouches for the
// requester's name and groups. All else is the requester's own word, and is quoted in errors.
func judgeRequest(request *certv1.CertificateSigningRequest, inventory api.Inventory) (claim, error) {
	spec := request.Spec
	name, isNode := strings.CutPrefix(spec.Username, kubeconfig.NodeUserPrefix)
	entry, listed := inventory[name]
	switch {
	case spec.SignerName != certv1.KubeletServingSignerName:
		return claim{}, fmt.Errorf("it is for the signer %q", spec.SignerName)
	case !isNode || !slices.Contains(spec.Groups, kubeconfig.NodeGroup):
		return claim{}, fmt.Errorf("its requester %q is not a node", spec.Username)
	case !listed:
		return claim{}, fmt.Errorf("its requester %q is not in the inventory", name)
	case !slices.Contains(spec.Usages, certv1.UsageServerAuth),
		slices.ContainsFunc(spec.Usages, func(usage certv1.KeyUsage) bool { return !slices.Contains(servingUsages, usage) }):
		return claim{}, fmt.Errorf("its usages %q are not a server's", spec.Usages)
	}
	hosts, err := requestedHosts(spec)
	if err != nil {
		return claim{}, err
	}
	if foreign := lo.Without(hosts, entry.Hosts()...); len(foreign) > 0 {
		return claim{}, fmt.Errorf("%s asks for %.253q, which its inventory entry does not list", name, foreign[:min(len(foreign), 10)])
	}
	return claim{request: request, entry: entry, hosts: hosts}, nil
}

func requestedHosts(spec certv1.CertificateSigningRequestSpec) ([]string, error) {
	block, _ := pem.Decode(spec.Request)
	if block == nil {
		return nil, errors.New("it holds no request in PEM form")
	}
	parsed, err := x509.ParseCertificateRequest(block.Bytes)
	switch {
	case err != nil || parsed.CheckSignature() != nil:
		return nil, errors.New("it is damaged, or not signed by its own key")
	case parsed.Subject.CommonName != spec.Username || !slices.Equal(parsed.Subject.Organization, []string{kubeconfig.NodeGroup}):
		return nil, fmt.Errorf("%s asks for the subject %.253q, which is not its own", spec.Username, parsed.Subject.String())
	case len(parsed.EmailAddresses)+len(parsed.URIs) > 0:
		return nil, errors.New("it asks for an email address or a URI")
	case len(parsed.DNSNames)+len(parsed.IPAddresses) == 0:
		return nil, errors.New("it asks for no name or address")
	}
	requested := pki.IdentityOf(&x509.Certificate{DNSNames: parsed.DNSNames, IPAddresses: parsed.IPAddresses})
	return lo.Map(requested.SANs, func(san string, _ int) string { return pki.CanonicalSAN(san) }), nil
}

// judgeNode applies the rules that need the cluster. node is nil if there is no such Node.
func (c claim) judgeNode(node *standing, reserved Reserved) error {
	if node == nil {
		return fmt.Errorf("there is no Node %s", c.entry.Name)
	}
	if err := compareProviderID(c.entry, node); err != nil || node.controlPlane {
		return err
	}
	return reserved.Check(c.hosts)
}

// compareProviderID accepts any ID for an entry that states none.
func compareProviderID(entry api.InventoryEntry, node *standing) error {
	switch {
	case entry.ProviderID == "" || entry.ProviderID == node.providerID:
		return nil
	case node.providerID == "":
		return fmt.Errorf("the Node %s has no providerID yet, and the inventory says %q", entry.Name, entry.ProviderID)
	}
	return fmt.Errorf("the Node %s has the providerID %.253q, but the inventory says %q", entry.Name, node.providerID, entry.ProviderID)
}
