package validate_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/load"
	"slipway/api/validate"
)

const (
	token     = "k3x9ab.f00dfeed12345678"
	discovery = "discovery: {bootstrapToken: {token: " + token + ", apiServerEndpoint: 'lb:6443', unsafeSkipCAVerification: true}}\n"
)

var headers = strings.NewReplacer(
	"CLUSTER ", "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n",
	"INIT ", "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n",
	"JOIN ", "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n",
	"RESET ", "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ResetConfiguration\n",
	"UPGRADE ", "\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: UpgradeConfiguration\n",
	"KUBELET ", "\n---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n",
	"KUBEPROXY ", "\n---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n",
)

// expect checks that a config has no problem if want is empty, and otherwise exactly one. want is
// its severity, a space, and the start of its text after the file and line; " ... " skips ahead.
func expect(t *testing.T, machine validate.Machine, text, want string) {
	t.Helper()
	cfg, problems := load.Bytes("c.yaml", []byte(headers.Replace(text)))
	if problems != nil {
		t.Fatalf("%s: %v", text, problems)
	}
	_ = load.Normalize(cfg)
	cfg.Default()
	var lines []string
	for _, problem := range validate.Config(cfg, machine) {
		if problem.Fix == "" || problem.Field.Path != "" && problem.Origin.Line == 0 {
			t.Errorf("%s: no fix or no line: %s", text, problem)
		}
		problem.Origin = api.Origin{}
		lines = append(lines, []string{"error", "strict", "warning"}[problem.Severity]+" "+problem.String())
	}
	got := strings.Join(lines, "\n")
	start, later, _ := strings.Cut(want, " ... ")
	if len(lines) != min(len(want), 1) || !strings.HasPrefix(got, start) || !strings.Contains(got, later) || strings.Contains(strings.ToLower(got), "f00dfeed") {
		t.Errorf("%s\n got %s\nwant %s", text, got, want)
	}
}

func expectAll(t *testing.T, cases [][2]string) {
	t.Helper()
	for _, c := range cases {
		expect(t, validate.Machine{}, c[0], c[1])
	}
}

// args writes a list of flags from names and values.
func args(pairs ...string) string {
	list := "["
	for i := 0; i < len(pairs); i += 2 {
		list += `{name: "` + pairs[i] + `", value: "` + pairs[i+1] + `"}, `
	}
	return list + "]"
}

func apiServer(pairs ...string) string {
	return "CLUSTER apiServer: {extraArgs: " + args(pairs...) + "}\n"
}

func manager(pairs ...string) string {
	return "CLUSTER controllerManager: {extraArgs: " + args(pairs...) + "}\n"
}

func etcd(pairs ...string) string {
	return "CLUSTER etcd: {local: {extraArgs: " + args(pairs...) + "}}\n"
}

func kubelet(pairs ...string) string {
	return "nodeRegistration: {kubeletExtraArgs: " + args(pairs...) + "}\n"
}

func TestCluster(t *testing.T) {
	expectAll(t, [][2]string{
		{"INIT CLUSTER JOIN " + discovery + "RESET UPGRADE KUBELET KUBEPROXY ", ""},
		{"CLUSTER kubernetesVersion: stable-1.34", ""},
		{"CLUSTER kubernetesVersion: v1.99.0", ""},
		{"CLUSTER kubernetesVersion: v1.30.1", "error kubernetesVersion: slipway serves Kubernetes 1.31"},
		{"CLUSTER kubernetesVersion: stable-1.8", "error kubernetesVersion: slipway serves"},
		{"CLUSTER kubernetesVersion: '1.34'", "error kubernetesVersion: ... not a full version"},
		{"CLUSTER featureGates: {NodeLocalCRISocket: true}", ""},
		{"CLUSTER featureGates: {NodeLocalCriSocket: true}", "error featureGates.NodeLocalCriSocket ... did you mean NodeLocalCRISocket?"},
		{"CLUSTER featureGates: {SidecarContainers: true}", "error featureGates.SidecarContainers ... feature-gates flag"},
		{"CLUSTER featureGates: {NodeLocalCRISocket: true}\nkubernetesVersion: v1.31.0", "error featureGates.NodeLocalCRISocket: does not exist in v1.31.0"},
		{"CLUSTER featureGates: {EtcdLearnerMode: true}\nkubernetesVersion: v1.34.0", "warning featureGates.EtcdLearnerMode: is always on"},
		{"CLUSTER featureGates: {EtcdLearnerMode: false}\nkubernetesVersion: v1.32.0", "error featureGates.EtcdLearnerMode: cannot be turned off"},
		{"CLUSTER featureGates: {PublicKeysECDSA: true}\nkubernetesVersion: v1.37.0", "error featureGates.PublicKeysECDSA ... encryptionAlgorithm: ECDSA-P256"},
		{"CLUSTER featureGates: {PublicKeysECDSA: false}\nencryptionAlgorithm: RSA-4096", "warning featureGates.PublicKeysECDSA: overrides"},
		{"CLUSTER encryptionAlgorithm: ED25519", "error encryptionAlgorithm ... ECDSA-P384"},
		{"CLUSTER certificatesDir: pki", "error certificatesDir"},
		{"CLUSTER certificateValidityPeriod: 0s", "error certificateValidityPeriod"},
		{"CLUSTER caCertificateValidityPeriod: 1h", "warning certificateValidityPeriod"},
		{"CLUSTER imageRepository: '[fd00::1]:5000/a/b_c'\ndns: {imageTag: v1.2_3}", ""},
		{"CLUSTER imageRepository: https://me:f00dfeed@mirror/k8s", "error imageRepository"},
		{"CLUSTER dns: {imageTag: 'coredns:v1'}", "error dns.imageTag"},
		{"CLUSTER apiServer: {certSANs: ['*.k8s.example.com', API.example.com., '::1']}", ""},
		{"CLUSTER apiServer: {certSANs: [a, 'b:6443']}", "error apiServer.certSANs: Invalid value"},
		{"CLUSTER apiServer: {certSANs: [10.0.0.256]}", "warning apiServer.certSANs[0]"},
		{"CLUSTER etcd: {local: {peerCertSANs: [a_b]}}", "error etcd.local.peerCertSANs: Invalid value"},
	})
}

func TestNetwork(t *testing.T) {
	const at = "INIT localAPIEndpoint: {advertiseAddress: 192.0.2.10}\n"
	expectAll(t, [][2]string{
		{at + "CLUSTER networking: {serviceSubnet: '2001:db8:1::/112,10.96.0.0/16'}", "error localAPIEndpoint.advertiseAddress ... networking.serviceSubnet"},
		{at + "CLUSTER networking: {serviceSubnet: '10.96.0.0/16,2001:db8:1::/112'}", ""},
		{at + "CLUSTER networking: {podSubnet: 192.0.0.0/16}", "warning localAPIEndpoint.advertiseAddress ... own range"},
		{at + "CLUSTER controlPlaneEndpoint: 192.0.2.10:8443", "warning controlPlaneEndpoint ... bindPort"},
		{at + apiServer("bind-address", "192.0.2.11"), "warning apiServer.extraArgs[0].value ... listen only"},
		{at + apiServer("bind-address", "::"), ""},
		{"CLUSTER networking: {podSubnet: 10.0.0.0/8}", "warning networking.podSubnet: 10.0.0.0/8 overlaps"},
		{"CLUSTER networking: {podSubnet: 10.100.0.0/16}", "error networking.podSubnet ... leaves no part"},
		{"CLUSTER networking: {podSubnet: 10.244.0.0/25}", "error networking.podSubnet ... node-cidr-mask-size"},
		{manager("node-cidr-mask-size", "27") + "networking: {podSubnet: 10.244.0.0/25}", ""},
		{manager("node-cidr-mask-size-ipv4", "27") + "networking: {podSubnet: 10.244.0.0/25}", ""},
		{manager("allocate-node-cidrs", "false") + "networking: {podSubnet: 10.244.0.0/25}", ""},
		{manager("node-cidr-mask-size", "/27") + "networking: {podSubnet: 10.244.0.0/16}", "error controllerManager.extraArgs[0].value"},
		{manager("node-cidr-mask-size", "25") + "networking: {podSubnet: '10.244.0.0/16,fd00::/56'}", "error controllerManager.extraArgs[0].value ... dual-stack"},
		{"CLUSTER networking: {podSubnet: '10.244.0.0/16,fd00::/40'}", "error networking.podSubnet ... /48"},
		{"CLUSTER networking: {podSubnet: 'fd00::/56'}", "warning networking.podSubnet: lacks an address family"},
		{"CLUSTER networking: {podSubnet: '10.1.0.0/16,10.2.0.0/16'}", "error networking.podSubnet: holds more than one"},
		{"CLUSTER networking: {serviceSubnet: 10.96.0.0}", "error networking.serviceSubnet ... not a CIDR"},
		{"CLUSTER networking: {serviceSubnet: 10.96.0.0/29}", "error networking.serviceSubnet ... /28"},
		{"CLUSTER networking: {serviceSubnet: 'fd00::/64'}", "error networking.serviceSubnet ... /108"},
		{`CLUSTER networking: {dnsDomain: "a {\n  log\n}"}`, "error networking.dnsDomain"},
		{"CLUSTER controlPlaneEndpoint: https://lb:6443", "error controlPlaneEndpoint ... no scheme"},
		{"CLUSTER controlPlaneEndpoint: 10.0.0.300:6443", "error controlPlaneEndpoint ... not a valid IP"},
		{"CLUSTER controlPlaneEndpoint: " + token + "/", "error controlPlaneEndpoint"},
	})
}

func TestComponents(t *testing.T) {
	const policy = "CLUSTER apiServer:\n  extraArgs: [{name: audit-policy-file, value: /audit/p.yaml}]\n"
	const patched = "INIT patches: {directory: /p}\n"
	expectAll(t, [][2]string{
		{"INIT " + apiServer("secure-port", "8443"), "error apiServer.extraArgs[0].value ... localAPIEndpoint.bindPort"},
		{apiServer("secure-port", "8443"), "error apiServer.extraArgs[0].value ... localAPIEndpoint.bindPort"},
		{"INIT localAPIEndpoint: {bindPort: 8443}" + apiServer("secure-port", "8443"), ""},
		{apiServer("anonymous-auth", "false"), "warning apiServer.extraArgs[0].value: the API server's probes and token discovery ... authentication-config"},
		{apiServer("service-account-issuer", "https://z.example.com", "service-account-issuer", "https://a.example.com", "runtime-config", ""), ""},
		{apiServer("authorization-mode", "RBAC"), "warning apiServer.extraArgs[0].value ... Node,RBAC"},
		{apiServer("authorization-config", "/etc/kubernetes/pki/a", "authorization-mode", "Node,RBAC"), "error apiServer.extraArgs[1].value ... together"},
		{apiServer("oidc-issuer-url", "https://id"), "error apiServer.extraArgs ... oidc-client-id"},
		{apiServer("disable-admission-plugins", "NodeRestriction"), "error apiServer.extraArgs[0].value ... both enabled and disabled"},
		{apiServer("service-node-port-range", "1:2"), "error apiServer.extraArgs[0].value"},
		{apiServer("feature-gates", "A"), "error apiServer.extraArgs[0].value ... A=true"},
		{apiServer("", "1"), "error apiServer.extraArgs[0].name: the flag has no name"},
		{apiServer("password=f00dfeed", ""), "error apiServer.extraArgs[0].name"},
		{apiServer("feature-gates=A", "true"), "warning apiServer.extraArgs[0].name"},
		{apiServer("audit-log-max-age", "1"), "warning apiServer.extraArgs[0].name ... did you mean audit-log-maxage?"},
		{apiServer("insecure-port", "0"), "error apiServer.extraArgs[0].name: kube-apiserver no longer has --insecure-port"},
		{apiServer("cloud-provider", "external") + "kubernetesVersion: v1.32.0", ""},
		{apiServer("cloud-provider", "external") + "kubernetesVersion: v1.33.0", "error apiServer.extraArgs[0].name"},
		{manager("controllers", "*"), "warning controllerManager.extraArgs[0].value ... bootstrapsigner"},
		{manager("allocate-node-cidrs", "true"), "error controllerManager.extraArgs[0].value ... podSubnet"},
		{policy, "error apiServer.extraArgs[0].value ... add to apiServer.extraVolumes: {name: audit-policy-file, hostPath: /audit/p.yaml, mountPath: /audit/p.yaml, readOnly: true, pathType: File}"},
		{policy + "  extraVolumes: [{name: audit-policy-file, hostPath: /audit/p.yaml, mountPath: /audit/p.yaml, readOnly: true, pathType: File}]", ""},
		{policy + "  extraVolumes: [{name: a, hostPath: /a, mountPath: /aud}]", "error apiServer.extraArgs[0].value"},
		{patched + policy, "warning apiServer.extraArgs[0].value"},
		{apiServer("audit-log-path", "/var/log/k/a.log"), "warning apiServer.extraArgs[0].value ... lost"},
		{apiServer("audit-log-path", "/etc/kubernetes/pki/a.log"), "error apiServer.extraArgs[0].value ... read-only"},
		{"CLUSTER scheduler: {extraArgs: " + args("config", "/etc/kubernetes/pki/s.yaml") + "}", "error scheduler.extraArgs[0].value ... scheduler.extraVolumes"},
		{"CLUSTER apiServer: {extraVolumes: [{name: A, hostPath: /a, mountPath: /a}]}", "error apiServer.extraVolumes[0].name"},
		{"CLUSTER apiServer: {extraVolumes: [{name: a, hostPath: /a}]}", "error apiServer.extraVolumes[0].mountPath"},
		{"CLUSTER apiServer: {extraVolumes: [{name: a, hostPath: /a, mountPath: /a, pathType: Dir}]}", "error apiServer.extraVolumes[0].pathType"},
		{"CLUSTER apiServer: {extraVolumes: [{name: a, hostPath: /a, mountPath: /etc/ssl/certs}]}", "error apiServer.extraVolumes[0].mountPath ... name it ca-certs"},
		{"CLUSTER apiServer: {extraVolumes: [{name: ca-certs, hostPath: /a, mountPath: /etc/ssl/certs}]}", ""},
		{"CLUSTER scheduler: {extraEnvs: [{name: A, valueFrom: {secretKeyRef: {key: k}}}]}", "error scheduler.extraEnvs[0].valueFrom"},
	})
}

func TestEtcd(t *testing.T) {
	expectAll(t, [][2]string{
		{etcd("listen-client-urls", "https://0.0.0.0:2379", "listen-metrics-urls", "http://[::]:2381"), ""},
		{etcd("listen-client-urls", "https://192.0.2.10:2379"), "error etcd.local.extraArgs[0].value ... loopback"},
		{etcd("listen-metrics-urls", "0.0.0.0:2381"), "error etcd.local.extraArgs[0].value ... not a URL"},
		{etcd("listen-metrics-urls", "http://::1:2381"), "error etcd.local.extraArgs[0].value ... brackets"},
		{etcd("listen-metrics-urls", "https://0.0.0.0:2381"), "error etcd.local.extraArgs[0].value ... probed"},
		{etcd("listen-peer-urls", "https://cp-1:2380"), "error etcd.local.extraArgs[0].value ... only on IP addresses"},
		{etcd("data-dir", "/data"), "error etcd.local.extraArgs[0].value ... etcd.local.dataDir"},
		{etcd("experimental-corrupt-check-time", "1h") + "kubernetesVersion: v1.34.0", ""},
		{"CLUSTER etcd: {local: {extraArgs: [{name: experimental-memory-mlock, value: 'true'}, {name: memory-mlock, value: 'true'}]}}\nkubernetesVersion: v1.34.0",
			"error etcd.local.extraArgs[0].name ... also set by --memory-mlock"},
		{etcd("experimental-corrupt-check-time", "1h") + "kubernetesVersion: v1.37.0", "error etcd.local.extraArgs[0].name ... use corrupt-check-time"},
		{"CLUSTER etcd: {local: {imageTag: 3.5.21-0, extraArgs: " + args("feature-gates", "A=true") + "}}", "error etcd.local.extraArgs[0].name: etcd 3.5.21"},
		{"CLUSTER etcd: {local: {imageTag: 3.4.3-0}}", "error etcd.local.imageTag"},
		{"CLUSTER etcd: {local: {dataDir: /var/lib}}", "error etcd.local.dataDir"},
		{"CLUSTER etcd: {local: {}, external: {}}", "error etcd: has both"},
		{"CLUSTER etcd: {external: {}}", "error etcd.external.endpoints"},
		{"CLUSTER etcd: {external: {endpoints: ['https://e:2379']}}", ""},
		{"CLUSTER etcd: {external: {endpoints: ['me:f00dfeed@e:2379']}}", "error etcd.external.endpoints[0]"},
		{"CLUSTER etcd: {external: {endpoints: ['http://e:2379'], caFile: /ca}}", "error etcd.external.endpoints[0]: is plain http"},
		{"CLUSTER etcd: {external: {endpoints: ['https://e:2379'], keyFile: /k}}", "error etcd.external: certFile and keyFile"},
	})
}

func TestInitAndJoinCheckANodeAlike(t *testing.T) {
	for _, header := range []string{"CLUSTER kubernetesVersion: v1.35.0\nINIT ", "CLUSTER kubernetesVersion: v1.35.0\nJOIN " + discovery} {
		const flag = "nodeRegistration.kubeletExtraArgs[0]"
		for _, c := range [][2]string{
			{"nodeRegistration: {name: " + strings.Repeat("n", 63) + "}", ""},
			{"nodeRegistration: {name: " + strings.Repeat("n", 66) + "}", "error nodeRegistration.name: the name has 66 characters, but the limit is 63"},
			{"nodeRegistration: {name: 'a --v=9'}", "error nodeRegistration.name"},
			{"nodeRegistration: {criSocket: 'unix:///a --v=9'}", "error nodeRegistration.criSocket"},
			{"nodeRegistration: {criSocket: 'unix://run/a'}", "error nodeRegistration.criSocket ... three slashes"},
			{"nodeRegistration: {taints: [{key: a}]}", "error nodeRegistration.taints[0]: the taint has no effect"},
			{"nodeRegistration: {taints: [{key: a, value: 'b --v=9', effect: noschedule}]}", "error nodeRegistration.taints[0].value"},
			{"nodeRegistration: {imagePullPolicy: Sometimes}", "error nodeRegistration.imagePullPolicy"},
			{"timeouts: {discovery: -1s}", "error timeouts.discovery"},
			{kubelet("node-labels", "", "node-ip", "192.0.2.1,fd00::1", "eviction-hard", "nodefs.available<0%"), ""},
			{kubelet("node-labels", "node.kubernetes.io/pool=a,topology.kubernetes.io/zone=b,bare"), ""},
			{kubelet("node-labels", "node-role.kubernetes.io/worker="), "error " + flag + ".value ... kubectl label node"},
			{kubelet("node-ip", "192.0.2.1,192.0.2.2"), "error " + flag + ".value"},
			{kubelet("register-with-taints", "a"), "error " + flag + ".value"},
			{kubelet("v", "1 --anonymous-auth=true"), "error " + flag + ".value ... one flag"},
			{kubelet("v", `1\nOTHER=1`), "error " + flag + ".value ... one flag"},
			{kubelet("v", `1\"`), "error " + flag + ".value ... one flag"},
			{kubelet("v=1 --port", "1"), "error " + flag + ".name"},
			{kubelet("pod-infra-container-image", "pause"), "error " + flag + ".name: kubelet no longer has"},
			{kubelet("provider-id", "$ID"), "warning " + flag + ".value: no shell"},
		} {
			expect(t, validate.Machine{}, header+c[0], c[1])
		}
	}
}

func TestCommands(t *testing.T) {
	const byToken = "JOIN discovery: {bootstrapToken: {token: " + token + ", "
	expectAll(t, [][2]string{
		{"INIT bootstrapTokens: [{token: abcdef.0123456789abcdef}]", "warning bootstrapTokens[0].token: this is the well-known"},
		{"INIT bootstrapTokens: [{ttl: -1h}]", "error bootstrapTokens[0].ttl"},
		{"INIT bootstrapTokens: [{ttl: 0s}, {expires: '2999-01-01T00:00:00Z'}]", ""},
		{"INIT bootstrapTokens: [{ttl: 1h, expires: '2999-01-01T00:00:00Z'}]", "error bootstrapTokens[0]: has both"},
		{"INIT bootstrapTokens: [{expires: '2001-01-01T00:00:00Z'}]", "warning bootstrapTokens[0].expires"},
		{"INIT bootstrapTokens: [{token: " + token + "}, {token: " + token + "}]", "error bootstrapTokens[1].token"},
		{"INIT bootstrapTokens: [{usages: [joining]}]", "error bootstrapTokens[0].usages[0]"},
		{"INIT bootstrapTokens: [{groups: [" + api.NodeTokenGroup + ", 'system:masters']}]", "error bootstrapTokens[0].groups[1]"},
		{"INIT certificateKey: f00dfeed", "error certificateKey"},
		{"INIT localAPIEndpoint: {advertiseAddress: cp-1}", "error localAPIEndpoint.advertiseAddress ... controlPlaneEndpoint"},
		{"INIT localAPIEndpoint: {bindPort: 70000}", "error localAPIEndpoint.bindPort"},
		{"INIT localAPIEndpoint: {bindPort: 2379}CLUSTER ", "error localAPIEndpoint.bindPort: port 2379 is that of etcd"},
		{"INIT KUBELET port: 6443", "error localAPIEndpoint.bindPort: port 6443 is that of the kubelet"},
		{"JOIN ", "error discovery: nothing says"},
		{byToken + "}, file: {}}", "error discovery: has both"},
		{byToken + "apiServerEndpoint: 'lb:1'}}", "error discovery.bootstrapToken.caCertHashes"},
		{byToken + "apiServerEndpoint: 'lb:1', caCertHashes: ['sha256:12']}}", "error discovery.bootstrapToken.caCertHashes[0]"},
		{byToken + "apiServerEndpoint: lb, caCertHashes: ['sha256:" + strings.Repeat("A", 64) + "']}}", "error discovery.bootstrapToken.apiServerEndpoint ... lb:6443"},
		{"JOIN " + strings.Replace(discovery, token, strings.ToUpper(token), 1), "error discovery.bootstrapToken.token: the token has capital letters"},
		{"JOIN discovery: {file: {kubeConfigPath: 'http://a/k'}}", "error discovery.file.kubeConfigPath ... https"},
		{"JOIN discovery: {file: {kubeConfigPath: k.conf}, tlsBootstrapToken: f00dfeed}", "error discovery.tlsBootstrapToken"},
		{"JOIN " + discovery + "caCertPath: /ca.pem", "error caCertPath"},
		{"JOIN " + discovery + "controlPlane: {}CLUSTER ", "error controlPlane: the cluster has no controlPlaneEndpoint"},
		{"JOIN " + discovery + apiServer("audit-policy-file", "/mounted/by/a/patch"), ""},
		{"JOIN " + discovery + "controlPlane: {}" + apiServer("audit-policy-file", "/p") + "controlPlaneEndpoint: lb", "warning apiServer.extraArgs[0].value"},
		{"RESET unmountFlags: [mnt_detach, LAZY]", "error unmountFlags[1]"},
		{"UPGRADE apply: {kubernetesVersion: next}", "error apply.kubernetesVersion"},
		{"UPGRADE node: {imagePullPolicy: x}", "error node.imagePullPolicy"},
	})
}

func TestComponentDocuments(t *testing.T) {
	expectAll(t, [][2]string{
		{"KUBELET imageGCHighThresholdPercent: 100\nevictionHard: {nodefs.available: 0%}\nallowedUnsafeSysctls: [net.*, kernel.msg*]", ""},
		{"KUBELET cgroupDriver: system", "error cgroupDriver"},
		{"KUBELET imageGCHighThresholdPercent: 70", "error imageGCHighThresholdPercent ... 70 and 80"},
		{"KUBELET evictionHard: {memory.available: 200MB}", "error evictionHard.memory.available"},
		{"KUBELET evictionHard: {memory.free: 1Gi}", "error evictionHard.memory.free"},
		{"KUBELET evictionSoft: {memory.available: 1Gi}", "error evictionSoft.memory.available ... evictionSoftGracePeriod"},
		{"KUBELET kubeReserved: {memory: 1GB}", "error kubeReserved.memory"},
		{"KUBELET allowedUnsafeSysctls: [vm.swappiness]", "error allowedUnsafeSysctls[0]"},
		{"KUBELET shutdownGracePeriodCriticalPods: 10s", "error shutdownGracePeriodCriticalPods"},
		{"KUBELET staticPodPath: /pods", "warning staticPodPath"},
		{"CLUSTER KUBELET clusterDNS: [169.254.20.10]", ""},
		{"CLUSTER KUBELET clusterDNS: [10.0.0.10]", "warning clusterDNS ... 10.96.0.10"},
		{"CLUSTER KUBELET clusterDomain: other", "warning clusterDomain"},
		{"KUBEPROXY mode: IPVS", "error mode ... letter case and spaces count; write ipvs"},
		{"KUBEPROXY mode: userspace", "error mode"},
		{"CLUSTER proxy: {disabled: true}KUBEPROXY mode: none", ""},
		{"CLUSTER kubernetesVersion: v1.35.0\nKUBEPROXY mode: ipvs", "warning mode: ipvs is deprecated"},
		{"KUBEPROXY metricsBindAddress: 0.0.0.0\nnodePortAddresses: [primary]", ""},
		{"KUBEPROXY metricsBindAddress: 'localhost:1'", "error metricsBindAddress"},
		{"CLUSTER networking: {podSubnet: 10.1.0.0/16}KUBEPROXY clusterCIDR: 10.2.0.0/16", "warning clusterCIDR"},
	})
}

func TestProxyEnvironment(t *testing.T) {
	for noProxy, want := range map[string]string{
		"10.0.0.0/8,.example.com": "",
		"*":                       "",
		"":                        "warning https_proxy is set ... NO_PROXY=10.96.0.0/12,10.244.0.0/16,lb.example.com",
		"10.96.0.0/16,.com":       "warning https_proxy is set ... NO_PROXY=10.96.0.0/16,.com,10.96.0.0/12,10.244.0.0/16",
	} {
		env := map[string]string{"https_proxy": "http://me:f00dfeed@proxy:3128", "no_proxy": noProxy}
		machine := validate.Machine{Getenv: func(name string) string { return env[name] }}
		expect(t, machine, "CLUSTER networking: {podSubnet: 10.244.0.0/16}\ncontrolPlaneEndpoint: lb.example.com", want)
	}
}

func keyPair(t *testing.T) (cert, key []byte) {
	t.Helper()
	public, private, _ := ed25519.GenerateKey(nil)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		t.Fatal(err)
	}
	keyDER, _ := x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
}

func TestNamedFiles(t *testing.T) {
	files := map[string][]byte{"/empty": {}}
	files["/cert"], files["/key"] = keyPair(t)
	_, files["/other"] = keyPair(t)
	machine := validate.Machine{
		Exists: func(path string) bool { return files[path] != nil },
		ReadFile: func(path string) ([]byte, error) {
			if files[path] == nil {
				return nil, fs.ErrNotExist
			}
			return files[path], nil
		},
	}
	const external = "CLUSTER etcd: {external: {endpoints: ['https://e:2379'], certFile: /cert, "
	for text, want := range map[string]string{
		external + "caFile: /cert, keyFile: /key}}":   "",
		external + "caFile: /cert, keyFile: /gone}}":  "warning etcd.external.keyFile: /gone does not exist",
		external + "caFile: /cert, keyFile: /other}}": "error etcd.external.keyFile ... not a usable pair",
		external + "caFile: /empty, keyFile: /key}}":  "error etcd.external.caFile ... no PEM certificate",
		"INIT patches: {directory: /gone}":            "warning patches.directory",
		"CLUSTER apiServer: {extraArgs: " + args("oidc-ca-file", "/in/ca") + ", extraVolumes: [{name: a, hostPath: /out, mountPath: /in}]}": "warning apiServer.extraArgs[0].value: /out/ca does not exist",
	} {
		expect(t, machine, text, want)
	}
}

func TestAFlagThatContradictsAnAddressIsNamed(t *testing.T) {
	const node = "INIT localAPIEndpoint: {advertiseAddress: 192.0.2.10}"
	server := func(pairs ...string) string { return node + "CLUSTER apiServer: {extraArgs: " + args(pairs...) + "}" }
	member := func(more string, pairs ...string) string {
		return node + "CLUSTER etcd: {local: {" + more + "extraArgs: " + args(pairs...) + "}}"
	}
	expectAll(t, [][2]string{
		{server("advertise-address", "192.0.2.10"), ""},
		{server("advertise-address", "192.0.2.11"), "warning apiServer.extraArgs[0].value ... the certificate, the probes and the kubeconfigs follow"},
		{server("etcd-servers", "https://192.0.2.11:2379"), "warning apiServer.extraArgs[0].value ... own member"},
		{server("etcd-servers", "https://192.0.2.11:2379,https://127.0.0.1:2379"), ""},
		{member("", "advertise-client-urls", "https://192.0.2.11:2379"), "warning etcd.local.extraArgs[0].value ... add 192.0.2.11 to etcd.local.serverCertSANs"},
		{member("serverCertSANs: ['*.example.com'], ", "advertise-client-urls", "https://etcd.example.com:2379"), ""},
		{member("", "initial-advertise-peer-urls", "https://192.0.2.11:2380"), "warning etcd.local.extraArgs[0].value ... peerCertSANs"},
		{member("", "listen-peer-urls", "https://192.0.2.11:2380"), "warning etcd.local.extraArgs[0].value ... leaves out 192.0.2.10"},
		{member("", "listen-client-urls", "https://127.0.0.1:2379"), "warning etcd.local.extraArgs[0].value ... leaves out 192.0.2.10"},
		{member("", "listen-client-urls", "https://0.0.0.0:2379"), ""},
		{"CLUSTER etcd: {external: {endpoints: ['https://e:2379']}}\napiServer: {extraArgs: " + args("etcd-servers", "https://f:2379") + "}", "warning apiServer.extraArgs[0].value ... etcd.external.endpoints"},
	})
}

func TestAMalformedEndpointOfEtcdIsRefused(t *testing.T) {
	endpoint := func(url string) string { return "CLUSTER etcd: {external: {endpoints: ['" + url + "']}}" }
	expectAll(t, [][2]string{
		{endpoint("https://https://192.0.2.10:2379"), "error etcd.external.endpoints[0] ... repeated"},
		{endpoint("https://192.0.2.10https://192.0.2.11:2379"), "error etcd.external.endpoints[0] ... repeated"},
		{endpoint("https://192.0.2.10/192.0.2.10:2379"), "error etcd.external.endpoints[0] ... not a part of an address"},
		{endpoint("https://192.0.2.10:"), "error etcd.external.endpoints[0] ... no port after"},
		{endpoint("https://192.0.2.10:2379:2379"), "error etcd.external.endpoints[0] ... not a URL"},
		{endpoint("https://192.0.2.10:2379/"), ""},
	})
}
