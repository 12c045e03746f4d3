package load

import (
	"slices"
	"strings"

	"slipway/api"
)

// v1alpha1Fields are the top-level fields by which a document with no kind is recognised.
var v1alpha1Fields = map[api.Kind][]string{
	masterKind: {
		"api", "apiServerCertSANs", "apiServerExtraArgs", "apiServerExtraVolumes", "auditPolicy", "authorizationModes",
		"certificatesDir", "cloudProvider", "clusterName", "controllerManagerExtraArgs", "controllerManagerExtraVolumes",
		"criSocket", "etcd", "featureGates", "imagePullPolicy", "imageRepository", "kubeProxy", "kubeletConfiguration",
		"kubernetesVersion", "networking", "noTaintMaster", "nodeName", "privilegedPods", "schedulerExtraArgs",
		"schedulerExtraVolumes", "token", "tokenGroups", "tokenTTL", "tokenUsages", "unifiedControlPlaneImage",
	},
	nodeKind: {
		"caCertPath", "clusterName", "criSocket", "discoveryFile", "discoveryTimeout", "discoveryToken",
		"discoveryTokenAPIServers", "discoveryTokenCACertHashes", "discoveryTokenUnsafeSkipCAVerification",
		"featureGates", "nodeName", "tlsBootstrapToken", "token",
	},
}

func fitsV1alpha1(root *node, kind api.Kind) bool {
	return !slices.ContainsFunc(root.children, func(child *node) bool {
		key := fold(child.key)
		return key != "apiversion" && !slices.ContainsFunc(v1alpha1Fields[kind], func(name string) bool { return fold(name) == key })
	})
}

// splitMaster parts a MasterConfiguration into the up to four documents that replaced it.
func (s *source) splitMaster(master *document) []*document {
	root := master.root
	master.kind = api.ClusterKind
	first := &document{api.InitKind, master.version, &node{shape: mapping, line: root.line}}
	for _, path := range []string{"bootstrapTokens", "nodeRegistration", "api.advertiseAddress", "api.bindPort"} {
		first.root.set(path, root.take(path))
	}
	if master.version == v1alpha1 {
		convertFirstNode(root, first.root)
		s.convertModes(master, first)
		s.convertFlatEtcd(master)
	}
	documents := []*document{first, master}
	for _, part := range []struct {
		kind           api.Kind
		parent, nested string
	}{{api.KubeletKind, "kubeletConfiguration", "baseConfig"}, {api.ProxyKind, "kubeProxy", "config"}} {
		if config := root.get(part.parent + "." + part.nested); config.isEmpty() || config.shape == mapping {
			root.take(part.parent + "." + part.nested)
			if !config.isEmpty() {
				config.set("featureGates", gatesAsMapping(config.take("featureGates")))
				documents = append(documents, &document{part.kind, v1beta4, config})
			}
		}
		if root.get(part.parent).isEmpty() {
			root.take(part.parent)
		}
	}
	return documents
}

func convertFirstNode(master, first *node) {
	first.set("nodeName", master.take("nodeName"))
	first.set("criSocket", master.take("criSocket"))
	if untainted := master.take("noTaintMaster"); untainted.isTrue() {
		first.set("nodeRegistration.taints", &node{shape: list, line: untainted.line})
	}
	token := &node{shape: mapping}
	for _, names := range [][2]string{{"token", "token"}, {"tokenTTL", "ttl"}, {"tokenUsages", "usages"}, {"tokenGroups", "groups"}} {
		if value := master.take(names[0]); !value.isEmpty() {
			token.set(names[1], value)
			token.line = token.children[0].line
		}
	}
	if !token.isEmpty() {
		first.set("bootstrapTokens", &node{shape: list, line: token.line, children: []*node{token}})
	}
}

// convertModes turns the authorization modes and the cloud provider into flags.
func (s *source) convertModes(cluster, first *document) {
	if modes := cluster.root.take("authorizationModes"); !modes.isEmpty() {
		joined := modes.value()
		for _, mode := range modes.items() {
			joined += "," + mode.value()
		}
		if joined = strings.TrimPrefix(joined, ","); joined != "Node,RBAC" {
			cluster.root.set("apiServerExtraArgs.authorization-mode", text(joined, modes.line))
		}
	}
	provider := cluster.root.get("cloudProvider")
	if provider.value() != "external" {
		s.drop(cluster, "cloudProvider", "Kubernetes has no built-in providers now; write external, and run the provider's cloud-controller-manager")
		return
	}
	cluster.root.set("controllerManagerExtraArgs.cloud-provider", cluster.root.take("cloudProvider"))
	first.root.set("nodeRegistration.kubeletExtraArgs.cloud-provider", provider.copy())
	s.report(api.Warning, provider.line, api.Field{Kind: cluster.kind, Path: "cloudProvider"},
		"became a flag of the kubelet and the controller manager, and was dropped for the API server", "")
}

func (s *source) convertFlatEtcd(cluster *document) {
	kept, unused := []string{"dataDir", "extraArgs", "image", "serverCertSANs", "peerCertSANs"}, []string{"endpoints", "caFile", "certFile", "keyFile"}
	target := "etcd.local."
	if !cluster.root.get("etcd.endpoints").isEmpty() {
		kept, unused, target = unused, kept, "etcd.external."
	}
	for _, name := range kept {
		if value := cluster.root.take("etcd." + name); !value.isEmpty() {
			cluster.root.set(target+name, value)
		}
	}
	for _, name := range unused {
		s.drop(cluster, "etcd."+name, "it does not apply to "+strings.Trim(target, "."))
	}
}

// gatesAsMapping reads the "A=true,B=false" form that kube-proxy's gates once had.
func gatesAsMapping(gates *node) *node {
	if gates == nil || gates.shape != scalar {
		return gates
	}
	mapped := &node{shape: mapping, line: gates.line}
	for _, pair := range strings.FieldsFunc(gates.text, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, value, _ := strings.Cut(pair, "=")
		mapped.children = append(mapped.children, &node{shape: scalar, line: gates.line, key: name, text: value, literal: yamlBooleans[value]})
	}
	return mapped
}

func (s *source) convertAlphaJoin(doc *document) {
	root := doc.root
	if servers := root.take("discoveryTokenAPIServers"); len(servers.items()) > 0 {
		root.set("discovery.bootstrapToken.apiServerEndpoint", servers.children[0])
		if len(servers.children) > 1 {
			s.report(api.Warning, servers.children[1].line, api.Field{Kind: doc.kind, Path: "discoveryTokenAPIServers"},
				"dropped every server but the first", "name a load balancer to reach several")
		}
	} else if !servers.isEmpty() {
		root.set("discovery.bootstrapToken.apiServerEndpoint", servers)
	}
	if token := root.take("token"); !token.isEmpty() {
		for _, path := range []string{"discovery.bootstrapToken.token", "discovery.tlsBootstrapToken"} {
			if root.get(path) == nil {
				root.set(path, token.copy())
			}
		}
	}
	if file := root.get("discovery.file.kubeConfigPath"); file != nil {
		file.text = strings.TrimPrefix(file.text, "file://")
		root.take("discovery.bootstrapToken")
	}
	if flag := root.get("controlPlane"); flag != nil && flag.shape == mapping {
		return
	}
	line := root.lineOf("controlPlane")
	if !root.take("controlPlane").isTrue() {
		for _, path := range []string{"advertiseAddress", "bindPort", "apiEndpoint"} {
			s.drop(doc, path, "only a control-plane node has an API endpoint")
		}
		return
	}
	root.set("controlPlane", &node{shape: mapping, line: line})
	root.set("controlPlane.localAPIEndpoint", root.take("apiEndpoint"))
	root.set("controlPlane.localAPIEndpoint.advertiseAddress", root.take("advertiseAddress"))
	root.set("controlPlane.localAPIEndpoint.bindPort", root.take("bindPort"))
}
