package release

import "math"

// Facts hold for every patch of a minor.
type Facts struct {
	Gates map[Gate]GateState
	// SchedulerServesLivez probes the scheduler at /livez and /readyz instead of /healthz.
	SchedulerServesLivez bool
	// DNSCacheSkipsCluster keeps the cluster's own names out of CoreDNS's cache.
	DNSCacheSkipsCluster bool
	// NamedProbePorts declares the probed ports of static pods and CoreDNS, and probes them by name.
	NamedProbePorts bool
	// FlexVolumeMount gives the controller manager the host's flex volume plugins.
	FlexVolumeMount bool
	// KubeletRefusesCgroupV1 is the default of the kubelet's failCgroupV1.
	KubeletRefusesCgroupV1 bool
	// WantsRuntimeConfig warns about a runtime that cannot report its cgroup driver.
	WantsRuntimeConfig bool
	// IPVSDeprecated warns about kube-proxy's ipvs mode.
	IPVSDeprecated bool
	// ProxyMode is written when the config names no mode.
	ProxyMode string
	// Programs must be on a node's PATH.
	Programs []string
	// ControllerAccounts are the ServiceAccounts that the controller manager makes for its default controllers.
	ControllerAccounts []string
}

type row struct {
	minor, newestPatch uint
	tags               []tagsFrom
	// gates holds those whose state has changed, and change, unless nil, the other facts that have.
	gates  map[Gate]GateState
	change func(*Facts)
	// These two hold the first patch with the behaviour.
	overridesLastFrom, kubeletClientUngroupedFrom uint
	// accounts are the ControllerAccounts that are new.
	accounts []string
	// removedFlags are refused by this minor and by all later ones.
	removedFlags map[Component][]string
}

type tagsFrom struct {
	from uint
	Tags
}

const never = math.MaxUint

// table has one row for each minor, with no gaps. A row says what differs from the one before.
var table = []row{
	{
		minor: 31, newestPatch: 14,
		overridesLastFrom: never, kubeletClientUngroupedFrom: never,
		tags: []tagsFrom{
			{0, Tags{Etcd: "3.5.15-0", CoreDNS: "v1.11.1", Pause: "3.10"}},
			{1, Tags{Etcd: "3.5.15-0", CoreDNS: "v1.11.3", Pause: "3.10"}},
			{14, Tags{Etcd: "3.5.24-0", CoreDNS: "v1.11.3", Pause: "3.10"}},
		},
		gates: map[Gate]GateState{
			ControlPlaneKubeletLocalMode: Off, WaitForAllControlPlaneComponents: Off, EtcdLearnerMode: On,
			PublicKeysECDSA: Off, RootlessControlPlane: Off,
		},
		change: func(f *Facts) {
			f.FlexVolumeMount, f.Programs = true, []string{"conntrack", "ip", "iptables", "mount", "nsenter"}
		},
		accounts: firstAccounts,
		removedFlags: map[Component][]string{
			// This row also holds the flags of earlier versions that old configs often carry.
			Kubelet: {
				"keep-terminated-pod-volumes", "iptables-masquerade-bit", "iptables-drop-bit", "allow-privileged",
				"azure-container-registry-config", "cadvisor-port", "cni-bin-dir", "cni-conf-dir", "container-runtime",
				"docker-endpoint", "dynamic-config-dir", "image-pull-progress-deadline", "log-dir", "log-file",
				"logtostderr", "network-plugin", "non-masquerade-cidr",
			},
			APIServer: {
				"basic-auth-file", "enable-swagger-ui", "experimental-encryption-provider-config", "insecure-bind-address",
				"insecure-port", "kubelet-https", "log-dir", "log-file", "logtostderr", "repair-malformed-updates",
				"service-account-api-audiences",
			},
			ControllerManager: {
				"volume-host-cidr-denylist", "volume-host-allow-local-loopback", "address", "enable-taint-manager",
				"experimental-cluster-signing-duration", "horizontal-pod-autoscaler-use-rest-clients", "log-dir",
				"log-file", "logtostderr", "pod-eviction-timeout", "port",
			},
			Scheduler: {"address", "log-dir", "log-file", "logtostderr", "policy-config-file", "port"},
		},
	},
	{
		minor: 32, newestPatch: 13,
		overridesLastFrom: 12, kubeletClientUngroupedFrom: never,
		tags: []tagsFrom{
			{0, Tags{Etcd: "3.5.16-0", CoreDNS: "v1.11.3", Pause: "3.10"}},
			{10, Tags{Etcd: "3.5.24-0", CoreDNS: "v1.11.3", Pause: "3.10"}},
		},
		gates: map[Gate]GateState{NodeLocalCRISocket: Off, EtcdLearnerMode: Locked},
		change: func(f *Facts) {
			f.SchedulerServesLivez, f.DNSCacheSkipsCluster, f.Programs = true, true, []string{"ip", "iptables", "mount", "nsenter"}
		},
		removedFlags: map[Component][]string{Kubelet: {"runonce"}},
	},
	{
		minor: 33, newestPatch: 13,
		overridesLastFrom: 8, kubeletClientUngroupedFrom: 12,
		tags: []tagsFrom{
			{0, Tags{Etcd: "3.5.21-0", CoreDNS: "v1.12.0", Pause: "3.10"}},
			{6, Tags{Etcd: "3.5.24-0", CoreDNS: "v1.12.0", Pause: "3.10"}},
		},
		gates:        map[Gate]GateState{ControlPlaneKubeletLocalMode: On, WaitForAllControlPlaneComponents: On, EtcdLearnerMode: Graduated},
		change:       func(f *Facts) { f.Programs = []string{"cp", "losetup", "mount"} },
		accounts:     []string{"service-cidrs-controller"},
		removedFlags: map[Component][]string{APIServer: {"cloud-provider", "cloud-config"}},
	},
	{
		minor: 34, newestPatch: 12,
		overridesLastFrom: 4, kubeletClientUngroupedFrom: 8,
		tags: []tagsFrom{
			{0, Tags{Etcd: "3.6.4-0", CoreDNS: "v1.12.1", Pause: "3.10.1"}},
			{2, Tags{Etcd: "3.6.5-0", CoreDNS: "v1.12.1", Pause: "3.10.1"}},
		},
		gates:        map[Gate]GateState{NodeLocalCRISocket: On, WaitForAllControlPlaneComponents: Locked},
		change:       func(f *Facts) { f.NamedProbePorts = true },
		accounts:     []string{"resource-claim-controller", "volumeattributesclass-protection-controller"},
		removedFlags: map[Component][]string{Kubelet: {"register-schedulable", "cloud-config"}},
	},
	{
		minor: 35, newestPatch: 10,
		overridesLastFrom: 1, kubeletClientUngroupedFrom: 5,
		tags:         []tagsFrom{{0, Tags{Etcd: "3.6.6-0", CoreDNS: "v1.13.1", Pause: "3.10.1"}}},
		gates:        map[Gate]GateState{ControlPlaneKubeletLocalMode: Locked, WaitForAllControlPlaneComponents: Graduated},
		change:       func(f *Facts) { f.KubeletRefusesCgroupV1, f.WantsRuntimeConfig, f.IPVSDeprecated = true, true, true },
		removedFlags: map[Component][]string{Kubelet: {"pod-infra-container-image"}},
	},
	{
		minor: 36, newestPatch: 6,
		overridesLastFrom: 0, kubeletClientUngroupedFrom: 1,
		tags:     []tagsFrom{{0, Tags{Etcd: "3.6.8-0", CoreDNS: "v1.14.2", Pause: "3.10.2"}}},
		gates:    map[Gate]GateState{ControlPlaneKubeletLocalMode: Graduated, NodeLocalCRISocket: Locked},
		change:   func(f *Facts) { f.FlexVolumeMount = false },
		accounts: []string{"device-taint-eviction-controller"},
	},
	{
		minor: 37, newestPatch: 3,
		overridesLastFrom: 0, kubeletClientUngroupedFrom: 0,
		tags:     []tagsFrom{{0, Tags{Etcd: "3.7.0-0", CoreDNS: "v1.14.6", Pause: "3.10.2"}}},
		gates:    map[Gate]GateState{NodeLocalCRISocket: Graduated, PublicKeysECDSA: Unknown},
		change:   func(f *Facts) { f.ProxyMode = "iptables" },
		accounts: []string{"kube-apiserver-serving-clustertrustbundle-publisher", "podcertificaterequestcleaner", "storage-version-migrator-controller"},
		removedFlags: map[Component][]string{
			ControllerManager: {"concurrent-service-syncs"},
			Kubelet: {
				"application-metrics-count-limit", "boot-id-file", "container-hints", "containerd",
				"containerd-namespace", "enable-load-reader", "event-storage-age-limit",
				"event-storage-event-limit", "global-housekeeping-interval", "log-cadvisor-usage",
				"machine-id-file", "storage-driver-user", "storage-driver-password", "storage-driver-host",
				"storage-driver-db", "storage-driver-table", "storage-driver-secure",
				"storage-driver-buffer-duration",
			},
		},
	},
}
