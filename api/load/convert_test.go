package load

import (
	"strings"
	"testing"

	"slipway/api"
)

func old(version, kind string) string {
	return "apiVersion: kubeadm.k8s.io/" + version + "\nkind: " + kind + "Configuration\n"
}

const token = "k3x9ab.f00dfeed12345678"

var conversions = []struct{ old, current, says string }{
	{
		"kubernetesVersion: v1.34.3\napi: {bindPort: 8443}",
		first + "localAPIEndpoint: {bindPort: 8443}\n---\n" + cluster + "kubernetesVersion: v1.34.3",
		"is read as a v1alpha1 MasterConfiguration",
	},
	{
		"token: " + token + "\ndiscoveryTokenAPIServers: ['a:1', 'b:1']\nnodeName: w1",
		joining + "nodeRegistration: {name: w1}\ndiscovery: {tlsBootstrapToken: " + token + ", bootstrapToken: {token: " + token + ", apiServerEndpoint: 'a:1'}}",
		"dropped every server but the first",
	},
	{
		old("v1alpha1", "Master") + "etcd: {endpoints: ['http://e:2379'], dataDir: /x}\nauthorizationModes: [Node, RBAC]",
		first + "---\n" + cluster + "etcd: {external: {endpoints: ['http://e:2379']}}",
		"c.yaml:3: etcd.dataDir: dropped",
	},
	{
		old("v1alpha1", "Master") + "cloudProvider: external",
		first + "nodeRegistration: {kubeletExtraArgs: [{name: cloud-provider, value: external}]}\n---\n" + cluster + "controllerManager: {extraArgs: [{name: cloud-provider, value: external}]}",
		"dropped for the API server",
	},
	{
		old("v1alpha2", "Master") + "bootstrapTokens: [{ttl: 1h}]\nnodeRegistration: {taints: [{key: node-role.kubernetes.io/master, effect: NoSchedule}]}",
		first + "bootstrapTokens: [{ttl: 1h}]\nnodeRegistration: {taints: [{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}]}\n---\n" + cluster,
		"was replaced by node-role.kubernetes.io/control-plane",
	},
	{
		old("v1alpha2", "Node") + "discoveryFile: file:///k.conf\ntoken: " + token + "\ncontrolPlane: true\nbindPort: 1\nclusterName: k\ndiscoveryTimeout: 1m",
		joining + "discovery: {file: {kubeConfigPath: /k.conf}, tlsBootstrapToken: " + token + "}\ncontrolPlane: {localAPIEndpoint: {bindPort: 1}}\ntimeouts: {discovery: 1m}",
		"c.yaml:7: clusterName: dropped",
	},
	{
		old("v1alpha3", "Init") + "apiEndpoint: {bindPort: 1}\n---\n" + old("v1alpha3", "Cluster") + "schedulerExtraArgs: {v: '1'}\nauditPolicy: {path: /p}",
		first + "localAPIEndpoint: {bindPort: 1}\n---\n" + cluster + "scheduler: {extraArgs: [{name: v, value: '1'}]}",
		"c.yaml:8: auditPolicy: dropped",
	},
	{old("v1alpha3", "Join") + "controlPlane: false\napiEndpoint: {bindPort: 1}", joining, "apiEndpoint: dropped"},
	{
		old("v1beta1", "Cluster") + "dns: {type: CoreDNS, imageTag: v1}\n---\napiVersion: kubeadm.k8s.io/v1beta1\nkind: ClusterStatus",
		cluster + "dns: {imageTag: v1}",
		"dropped the ClusterStatus",
	},
	{old("v1beta2", "Cluster") + "useHyperKubeImage: true\nfeatureGates: {IPv6DualStack: true}", cluster, "featureGates.IPv6DualStack: dropped"},
	{old("v1beta3", "Cluster") + "apiServer: {timeoutForControlPlane: 4m0s}\nscheduler: {extraArgs: null}", cluster, "c.yaml:1: this ClusterConfiguration is v1beta3"},
	{
		old("v1beta3", "Cluster") + "apiServer: {timeoutForControlPlane: 9m, extraArgs: {z: '', a: b}}\n---\n" + old("v1beta3", "Join") + "discovery: {timeout: 1m}",
		first + "timeouts: {controlPlaneComponentHealthCheck: 9m}\n---\n" + cluster + "apiServer: {extraArgs: [{name: a, value: b}, {name: z}]}\n---\n" +
			joining + "timeouts: {controlPlaneComponentHealthCheck: 9m, discovery: 1m}",
		"`slipway config migrate`",
	},
}

func TestOldVersionsConvert(t *testing.T) {
	for _, c := range conversions {
		got, problems := read(t, c.old)
		want, none := read(t, c.current)
		if got != want || none != "" || !strings.Contains(problems, c.says) || strings.Contains(problems, "error c.yaml") || strings.Contains(problems, "strict c.yaml") {
			t.Errorf("%s\n%s\n%s\ngot:\n%s", c.old, problems, none, got)
		}
	}
}

func TestOriginsOfAnOldFile(t *testing.T) {
	cfg, _ := File("testdata/v1alpha1.yaml", nil)
	for field, want := range map[api.Field]int{
		{Kind: api.InitKind, Path: "localAPIEndpoint.bindPort"}:       5,
		{Kind: api.InitKind, Path: "bootstrapTokens[0].ttl"}:          11,
		{Kind: api.ClusterKind, Path: "controlPlaneEndpoint"}:         6,
		{Kind: api.ClusterKind, Path: "apiServer.extraArgs[0].value"}: 20,
		{Kind: api.ClusterKind, Path: "apiServer.extraArgs[2].name"}:  19,
		{Kind: api.ClusterKind, Path: "etcd.local.imageTag"}:          26,
		{Kind: api.KubeletKind, Path: "maxPods"}:                      35,
	} {
		if got := cfg.Origins[field]; got != (api.Origin{File: "testdata/v1alpha1.yaml", Line: want}) {
			t.Errorf("%v: got %v, want line %d", field, got, want)
		}
	}
}

func TestMigrateFromTheOldestVersion(t *testing.T) {
	got, problems := Migrate("c.yaml", []byte(sample(t, "v1alpha1.yaml")))
	if want := sample(t, "v1alpha1.migrated.yaml"); string(got) != want {
		t.Errorf("got\n%s", got)
	}
	var said []string
	for _, problem := range problems {
		if said = append(said, problem.Field.Path); problem.Severity != api.Warning {
			t.Errorf("not a warning: %s", problem)
		}
	}
	if got := strings.Join(said, " "); got != "kubernetesVersion imageRepository cloudProvider privilegedPods featureGates.CoreDNS" {
		t.Errorf("got warnings about %s", got)
	}
}

func TestMigrateKeepsComponentsAndInventsNothing(t *testing.T) {
	got, problems := Migrate("c.yaml", []byte(kubeletOf+"maxPods: 9\n---\n"+old("v1beta3", "Init")))
	if want := first + "---\n" + kubeletOf + "maxPods: 9\n"; string(got) != want || problems != nil {
		t.Errorf("%v\n%s", problems, got)
	}
}

func TestMigrateReplacesGates(t *testing.T) {
	got, _ := Migrate("c.yaml", []byte(old("v1beta3", "Cluster")+"kubernetesVersion: v1.34.0\nfeatureGates: {PublicKeysECDSA: true, EtcdLearnerMode: true}"))
	if want, _ := read(t, cluster+"kubernetesVersion: v1.34.0\nencryptionAlgorithm: ECDSA-P256"); string(got) != want {
		t.Errorf("got\n%s", got)
	}
}

func TestMigrateRefusesWhatItWouldLose(t *testing.T) {
	got, problems := Migrate("c.yaml", []byte(old("v1alpha3", "Cluster")+"etcd: {local: {image: quay.io/my-etcd}}"))
	if got != nil || !strings.HasPrefix(listed(problems), "error c.yaml:3: etcd.local.image: cannot be split") {
		t.Errorf("%v\n%s", problems, got)
	}
}
