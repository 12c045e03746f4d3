package load

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"slipway/api"
)

// move is a field that had another place up to some version.
type move struct {
	until    version
	kind     api.Kind
	from, to string
}

// moves drive the conversion, and the advice for an old name in a newer document.
var moves = []move{
	{v1alpha1, api.InitKind, "nodeName", "nodeRegistration.name"},
	{v1alpha1, api.InitKind, "criSocket", "nodeRegistration.criSocket"},
	{v1alpha2, api.InitKind, "api.advertiseAddress", "localAPIEndpoint.advertiseAddress"},
	{v1alpha2, api.InitKind, "api.bindPort", "localAPIEndpoint.bindPort"},
	{v1alpha3, api.InitKind, "apiEndpoint", "localAPIEndpoint"},

	{v1alpha2, api.ClusterKind, "api.controlPlaneEndpoint", "controlPlaneEndpoint"},
	{v1alpha3, api.ClusterKind, "apiServerCertSANs", "apiServer.certSANs"},
	{v1alpha3, api.ClusterKind, "apiServerExtraArgs", "apiServer.extraArgs"},
	{v1alpha3, api.ClusterKind, "apiServerExtraVolumes", "apiServer.extraVolumes"},
	{v1alpha3, api.ClusterKind, "controllerManagerExtraArgs", "controllerManager.extraArgs"},
	{v1alpha3, api.ClusterKind, "controllerManagerExtraVolumes", "controllerManager.extraVolumes"},
	{v1alpha3, api.ClusterKind, "schedulerExtraArgs", "scheduler.extraArgs"},
	{v1alpha3, api.ClusterKind, "schedulerExtraVolumes", "scheduler.extraVolumes"},

	{v1alpha1, api.JoinKind, "nodeName", "nodeRegistration.name"},
	{v1alpha1, api.JoinKind, "criSocket", "nodeRegistration.criSocket"},
	{v1alpha3, api.JoinKind, "discoveryFile", "discovery.file.kubeConfigPath"},
	{v1alpha3, api.JoinKind, "discoveryToken", "discovery.bootstrapToken.token"},
	{v1alpha3, api.JoinKind, "discoveryTokenCACertHashes", "discovery.bootstrapToken.caCertHashes"},
	{v1alpha3, api.JoinKind, "discoveryTokenUnsafeSkipCAVerification", "discovery.bootstrapToken.unsafeSkipCAVerification"},
	{v1alpha3, api.JoinKind, "tlsBootstrapToken", "discovery.tlsBootstrapToken"},
	{v1alpha3, api.JoinKind, "discoveryTimeout", "timeouts.discovery"},
	{v1beta3, api.JoinKind, "discovery.timeout", "timeouts.discovery"},
}

// removal is a field that no version after until has.
type removal struct {
	until         version
	kind          api.Kind
	path, instead string
}

var removals = []removal{
	{v1alpha1, api.ClusterKind, "privilegedPods", "set a securityContext with a patch"},
	{v1alpha1, api.ClusterKind, "imagePullPolicy", "set the pods' pull policy with a patch"},
	{v1alpha1, api.ClusterKind, "etcd.selfHosted", "etcd runs as a static pod"},
	{v1alpha3, api.ClusterKind, "auditPolicy", "give the API server the audit-policy-file and audit-log-path flags, and volumes for them"},
	{v1alpha3, api.ClusterKind, "unifiedControlPlaneImage", "each component has its own image, under imageRepository"},
	{v1beta2, api.ClusterKind, "useHyperKubeImage", "each component has its own image, under imageRepository"},
	{v1beta2, api.ClusterKind, "dns.type", "CoreDNS is the only DNS add-on"},
	{v1alpha3, api.JoinKind, "clusterName", "a joining node takes the name from the cluster"},
	{v1alpha3, api.JoinKind, "featureGates", "a joining node takes the gates from the cluster"},
}

// retiredGates were gone before the oldest Kubernetes version that slipway serves.
var retiredGates = []string{
	"Auditing", "CoreDNS", "DynamicKubeletConfig", "HighAvailability", "IPv6DualStack", "SelfHosting",
	"StoreCertsInSecrets", "SupportIPVSProxyMode", "UnversionedKubeletConfigMap", "UpgradeAddonsBeforeControlPlane",
}

// convert rearranges an old document into the v1beta4 documents that it stands for.
func (s *source) convert(doc *document) []*document {
	if doc.kind == statusKind {
		s.report(api.Warning, doc.root.line, api.Field{}, "dropped the ClusterStatus, which nothing reads any more", "")
		return nil
	}
	if doc.version == v1beta4 {
		return []*document{doc}
	}
	if !s.migrating {
		s.report(api.Warning, doc.root.lineOf("apiVersion"), api.Field{Kind: doc.kind},
			fmt.Sprintf("this %s is %s, and was converted to v1beta4", doc.kind, doc.version), "`slipway config migrate` rewrites the file")
	}
	documents := []*document{doc}
	switch doc.kind {
	case masterKind:
		documents = s.splitMaster(doc)
	case nodeKind:
		doc.kind = api.JoinKind
	}
	for _, part := range documents {
		s.rearrange(part)
	}
	return documents
}

func (s *source) rearrange(doc *document) {
	for _, m := range moves {
		if m.kind == doc.kind && doc.version <= m.until {
			if value := doc.root.take(m.from); !value.isEmpty() {
				doc.root.set(m.to, value)
			}
		}
	}
	for _, r := range removals {
		if r.kind == doc.kind && doc.version <= r.until {
			s.drop(doc, r.path, r.instead)
		}
	}
	if doc.version <= v1alpha2 && doc.root.get("api").isEmpty() {
		doc.root.take("api")
	}
	switch {
	case doc.kind == api.ClusterKind:
		s.convertCluster(doc)
	case doc.kind == api.JoinKind && doc.version <= v1alpha3:
		s.convertAlphaJoin(doc)
	}
	for _, taint := range doc.root.get("nodeRegistration.taints").items() {
		if key := taint.get("key"); doc.version <= v1beta2 && key.value() == "node-role.kubernetes.io/master" {
			s.replace(doc, "nodeRegistration.taints", key, api.ControlPlaneRole)
		}
	}
}

func (s *source) convertCluster(doc *document) {
	for _, gate := range retiredGates {
		s.drop(doc, "featureGates."+gate, "the gate is gone")
	}
	if repository := doc.root.get("imageRepository"); doc.version <= v1beta2 &&
		slices.Contains([]string{"k8s.gcr.io", "gcr.io/google_containers", "gcr.io/google-containers"}, repository.value()) {
		s.replace(doc, "imageRepository", repository, api.DefaultImageRepository)
	}
	if doc.version > v1alpha3 {
		return
	}
	for _, component := range []string{"apiServer", "controllerManager", "scheduler"} {
		for _, volume := range doc.root.get(component + ".extraVolumes").items() {
			if line := volume.lineOf("writable"); !volume.take("writable").isTrue() && volume.get("readOnly") == nil {
				volume.set("readOnly", boolean("true", line))
			}
		}
	}
	if image := doc.root.take("etcd.local.image"); !image.isEmpty() {
		slash := strings.LastIndex(image.value(), "/")
		tag, isEtcd := strings.CutPrefix(image.value()[slash+1:], "etcd:")
		if slash <= 0 || !isEtcd || tag == "" {
			s.report(api.Error, image.line, api.Field{Kind: doc.kind, Path: "etcd.local.image"},
				"cannot be split into imageRepository and imageTag", "write it as REPOSITORY/etcd:TAG, or remove it")
			return
		}
		doc.root.set("etcd.local.imageRepository", text(image.value()[:slash], image.line))
		doc.root.set("etcd.local.imageTag", text(tag, image.line))
	}
}

// drop removes a field, and says so unless it was empty.
func (s *source) drop(doc *document, path, reason string) {
	if value := doc.root.take(path); !value.isEmpty() {
		s.report(api.Warning, value.line, api.Field{Kind: doc.kind, Path: path}, "dropped in the conversion to v1beta4", reason)
	}
}

func (s *source) replace(doc *document, path string, old *node, successor string) {
	s.report(api.Warning, old.line, api.Field{Kind: doc.kind, Path: path}, fmt.Sprintf("%s is out of use, and was replaced by %s", old.value(), successor), "")
	old.text = successor
}

const (
	oldHealthTimeout = "apiServer.timeoutForControlPlane"
	healthTimeout    = "timeouts.controlPlaneComponentHealthCheck"
)

// shareTimeout moves an old ClusterConfiguration's timeout to the documents that now hold it.
// One that is not the default gets an InitConfiguration, if the file has none.
func shareTimeout(documents []*document) []*document {
	find := func(kind api.Kind) *document {
		return lo.FindOrElse(documents, nil, func(doc *document) bool { return doc.kind == kind })
	}
	cluster := find(api.ClusterKind)
	if cluster == nil || cluster.version == v1beta4 {
		return documents
	}
	timeout := cluster.root.take(oldHealthTimeout)
	if timeout == nil {
		return documents
	}
	var defaults api.Timeouts
	defaults.Default()
	if length, _ := time.ParseDuration(timeout.value()); find(api.InitKind) == nil && length != defaults.ControlPlaneComponentHealthCheck.Duration {
		documents = append(documents, &document{api.InitKind, cluster.version, &node{shape: mapping, line: timeout.line}})
	}
	for _, doc := range []*document{find(api.InitKind), find(api.JoinKind)} {
		if doc != nil {
			doc.root.set(healthTimeout, cmp.Or(doc.root.take(healthTimeout), timeout.copy()))
		}
	}
	return documents
}
