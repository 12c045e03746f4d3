package validate

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"
	kubelet "k8s.io/kubelet/config/v1beta1"

	"slipway/api"
)

func (c *checker) kubelet() {
	root := c.at(api.KubeletKind, "")
	config, err := c.cfg.Kubelet.AsKubelet()
	if err != nil {
		root.errorf("%v", err)
		return
	}
	oneOf(root.child("cgroupDriver").breaksf, config.CgroupDriver, "systemd", "cgroupfs")
	oneOf(root.child("authorization.mode").breaksf, config.Authorization.Mode, kubelet.KubeletAuthorizationModeWebhook, kubelet.KubeletAuthorizationModeAlwaysAllow)
	oneOf(root.child("hairpinMode").breaksf, config.HairpinMode, kubelet.PromiscuousBridge, kubelet.HairpinVeth, kubelet.HairpinNone)
	// A newer kubelet may know more values of these.
	oneOf(root.child("cpuManagerPolicy").warnf, config.CPUManagerPolicy, "none", "static")
	oneOf(root.child("memoryManagerPolicy").warnf, config.MemoryManagerPolicy, "None", "Static")
	oneOf(root.child("topologyManagerPolicy").warnf, config.TopologyManagerPolicy, "none", "best-effort", "restricted", "single-numa-node")
	oneOf(root.child("memorySwap.swapBehavior").warnf, config.MemorySwap.SwapBehavior, "NoSwap", "LimitedSwap")
	root.child("port").port(config.Port)
	root.child("readOnlyPort").port(config.ReadOnlyPort)
	root.child("healthzPort").port(lo.FromPtr(config.HealthzPort))
	root.child("address").listenAddress(config.Address)
	root.child("healthzBindAddress").listenAddress(config.HealthzBindAddress)
	root.child("registerWithTaints").taints(config.RegisterWithTaints)
	for i, name := range config.AllowedUnsafeSysctls {
		if !namespacedSysctl.MatchString(name) {
			root.child("allowedUnsafeSysctls").index(i).breaksf("the kubelet refuses %q, which is not a sysctl that each pod has to itself", name).
				fix("only kernel.shm*, kernel.msg*, kernel.sem, fs.mqueue.* and net.* can be allowed")
		}
	}
	c.kubeletInCluster(root, config)
	root.kubeletLimits(config)
	root.eviction(config)
}

var namespacedSysctl = regexp.MustCompile(`^(kernel[./](shm|msg|sem|domainname)|fs[./]mqueue[./]|net[./]|user[./])[-\w./]*\*?$`)

func (f field) listenAddress(address string) {
	if address != "" && !isIP(address) {
		f.warnf("%q is not an IP address", address).fix("write it with no port or brackets")
	}
}

// kubeletInCluster checks the settings that tie the kubelet to what is generated around it.
func (c *checker) kubeletInCluster(root field, config *kubelet.KubeletConfiguration) {
	if config.StaticPodPath != "" && !api.Within("/etc/kubernetes/manifests", config.StaticPodPath) && !c.worker() {
		root.child("staticPodPath").warnf("the control plane's manifests are written to /etc/kubernetes/manifests, where this kubelet would not look").fix("remove the field, or link the two directories")
	}
	if config.RegisterNode != nil && !*config.RegisterNode {
		root.child("registerNode").warnf("init and join wait for the Node, which this kubelet would not create").fix("remove the field, or create the Node yourself")
	}
	if anonymous := config.Authentication.Anonymous.Enabled; anonymous != nil && *anonymous && config.Authorization.Mode == kubelet.KubeletAuthorizationModeAlwaysAllow {
		root.child("authentication.anonymous.enabled").warnf("with the mode AlwaysAllow, anybody who reaches the kubelet can run commands in its pods").fix("remove both settings")
	}
	if config.ResolverConfig != nil && *config.ResolverConfig != "" {
		root.child("resolvConf").wantsFile(*config.ResolverConfig)
	}
	for i, server := range config.ClusterDNS {
		address, err := netip.ParseAddr(server)
		if err != nil {
			root.child("clusterDNS").index(i).warnf("the kubelet ignores %q, since it is not an IP address", server).fix("write the address of the DNS Service")
		} else if c.cfg.Cluster != nil && !c.joining() && !c.cfg.Cluster.DNS.Disabled && len(config.ClusterDNS) == 1 && !address.IsLinkLocalUnicast() {
			if service := c.cfg.Cluster.Networking.DNSServiceIP(); service.IsValid() && address != service {
				root.child("clusterDNS").warnf("pods would ask %s, but the DNS Service is at %s", address, service).fix("remove the field, unless you run a DNS server there")
			}
		}
	}
	if domain := strings.TrimSuffix(config.ClusterDomain, "."); domain != "" && c.cfg.Cluster != nil && !strings.EqualFold(domain, c.cfg.Cluster.Networking.DNSDomain) {
		root.child("clusterDomain").warnf("differs from networking.dnsDomain (%s), which CoreDNS serves", c.cfg.Cluster.Networking.DNSDomain).fix("remove the field, and set networking.dnsDomain")
	}
	for _, n := range c.nodes {
		given, socket := config.ContainerRuntimeEndpoint, n.registration.CRISocket
		if given != "" && socket != "" && !c.joining() && strings.Replace(given, "/var/run/", "/run/", 1) != strings.Replace(socket, "/var/run/", "/run/", 1) {
			root.child("containerRuntimeEndpoint").warnf("is overridden by nodeRegistration.criSocket (%s)", socket).fix("set the socket there")
		}
	}
}

func (f field) kubeletLimits(config *kubelet.KubeletConfiguration) {
	high, low := lo.FromPtrOr(config.ImageGCHighThresholdPercent, 85), lo.FromPtrOr(config.ImageGCLowThresholdPercent, 80)
	if low < 0 || low >= high || high > 100 {
		f.child("imageGCHighThresholdPercent").breaksf("must be at most 100 and above imageGCLowThresholdPercent, but the two are %d and %d", high, low).fix("set both")
	}
	if config.MaxPods < 0 {
		f.child("maxPods").breaksf("is negative").fix("write the number of pods that the node may run")
	}
	if config.ShutdownGracePeriodCriticalPods.Duration > config.ShutdownGracePeriod.Duration {
		f.child("shutdownGracePeriodCriticalPods").breaksf("is longer than shutdownGracePeriod, of which it is a part").fix("raise shutdownGracePeriod")
	}
	if config.ContainerLogMaxFiles != nil && *config.ContainerLogMaxFiles < 2 {
		f.child("containerLogMaxFiles").breaksf("the kubelet needs at least 2 files to rotate a log").fix("write 2 or more")
	}
	if config.ContainerLogMaxSize != "" && !isQuantity(config.ContainerLogMaxSize) {
		f.child("containerLogMaxSize").breaksf("%q is not a quantity", config.ContainerLogMaxSize).fix("write it like 10Mi")
	}
	if serial, parallel := config.SerializeImagePulls, config.MaxParallelImagePulls; serial != nil && *serial && parallel != nil && *parallel > 1 {
		f.child("maxParallelImagePulls").breaksf("contradicts `serializeImagePulls: true`").fix("remove one of them")
	}
	if (config.TLSCertFile == "") != (config.TLSPrivateKeyFile == "") {
		f.child("tlsCertFile").warnf("tlsCertFile and tlsPrivateKeyFile go together").fix("set both or neither")
	}
	f.child("systemReserved").reserved(config.SystemReserved)
	f.child("kubeReserved").reserved(config.KubeReserved)
	// Flags may supply what the next three lack.
	if config.CPUManagerPolicy == "static" && config.ReservedSystemCPUs+config.SystemReserved["cpu"]+config.KubeReserved["cpu"] == "" {
		f.child("cpuManagerPolicy").warnf("with the static policy the kubelet exits unless some CPU is reserved").fix("set reservedSystemCPUs, or cpu in kubeReserved")
	}
	if slices.Contains(config.EnforceNodeAllocatable, "system-reserved") && config.SystemReservedCgroup == "" {
		f.child("enforceNodeAllocatable").warnf("the kubelet exits if system-reserved has no cgroup").fix("set systemReservedCgroup")
	}
	if slices.Contains(config.EnforceNodeAllocatable, "kube-reserved") && config.KubeReservedCgroup == "" {
		f.child("enforceNodeAllocatable").warnf("the kubelet exits if kube-reserved has no cgroup").fix("set kubeReservedCgroup")
	}
}

func (f field) reserved(amounts map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		oneOf(f.child(name).warnf, name, "cpu", "memory", "ephemeral-storage", "pid")
		if !isQuantity(amounts[name]) {
			f.child(name).breaksf("%q is not a quantity", amounts[name]).fix("write it like 500m or 1Gi")
		}
	}
}

var evictionSignals = []string{
	"memory.available", "allocatableMemory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available",
	"imagefs.inodesFree", "containerfs.available", "containerfs.inodesFree", "pid.available",
}

func (f field) eviction(config *kubelet.KubeletConfiguration) {
	thresholds := func(at field, set map[string]string) {
		for _, signal := range slices.Sorted(maps.Keys(set)) {
			oneOf(at.child(signal).breaksf, signal, evictionSignals...)
			number, isShare := strings.CutSuffix(set[signal], "%")
			share, err := strconv.ParseFloat(number, 64)
			if isShare && (err != nil || share < 0 || share > 100) || !isShare && !isQuantity(number) {
				at.child(signal).breaksf("%q is not a threshold", set[signal]).fix("write a quantity like 200Mi, or a share like 10%%")
			}
		}
	}
	thresholds(f.child("evictionHard"), config.EvictionHard)
	thresholds(f.child("evictionSoft"), config.EvictionSoft)
	for _, signal := range slices.Sorted(maps.Keys(config.EvictionSoft)) {
		if isOff := config.EvictionSoft[signal] == "0%" || config.EvictionSoft[signal] == "100%"; !isOff && config.EvictionSoftGracePeriod[signal] == "" {
			f.child("evictionSoft").child(signal).breaksf("a soft threshold needs a grace period").fix("add `%s: 1m30s` to evictionSoftGracePeriod", signal)
		}
	}
}

// HugeExponent would keep the quantity parser busy for minutes.
var HugeExponent = regexp.MustCompile(`[eE][-+]?\d{4}`)

func isQuantity(text string) bool {
	if HugeExponent.MatchString(text) {
		return false
	}
	quantity, err := resource.ParseQuantity(text)
	return err == nil && quantity.Sign() >= 0
}
