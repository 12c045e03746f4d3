package validate

import (
	"cmp"
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/api"
)

// node is what an InitConfiguration and a JoinConfiguration have in common.
type node struct {
	at           field
	registration api.NodeRegistration
	patches      api.Patches
	timeouts     api.Timeouts
	// local is nil on a worker.
	local   *api.APIEndpoint
	localAt field
}

func (c *checker) findNodes() {
	if first := c.cfg.Init; first != nil {
		at := c.at(api.InitKind, "")
		c.nodes = append(c.nodes, node{at, first.NodeRegistration, first.Patches, first.Timeouts, &first.LocalAPIEndpoint, at.child("localAPIEndpoint")})
	}
	if join := c.cfg.Join; join != nil {
		at := c.at(api.JoinKind, "")
		n := node{at, join.NodeRegistration, join.Patches, join.Timeouts, nil, at.child("controlPlane.localAPIEndpoint")}
		if join.ControlPlane != nil {
			n.local = &join.ControlPlane.LocalAPIEndpoint
		}
		c.nodes = append(c.nodes, n)
	}
}

func (c *checker) node(n node) {
	at := n.at.child("nodeRegistration")
	at.child("name").nodeName(n.registration.Name)
	at.child("criSocket").criSocket(n.registration.CRISocket)
	at.child("taints").taints(n.registration.Taints)
	at.child("imagePullPolicy").pullPolicy(n.registration.ImagePullPolicy)
	c.kubeletFlags(at.child("kubeletExtraArgs"), n.registration)
	n.at.child("patches").patches(n.patches)
	n.at.child("timeouts").timeouts(n.timeouts)
	if n.local == nil {
		return
	}
	address := n.localAt.child("advertiseAddress").advertiseAddress(n.local.AdvertiseAddress)
	n.localAt.child("bindPort").port(n.local.BindPort)
	if owner := c.portOwners(n)[n.local.BindPort]; owner != "" {
		n.localAt.child("bindPort").errorf("port %d is that of %s", n.local.BindPort, owner).fix("give one of the two another port")
	}
	if c.cfg.Cluster == nil {
		return
	}
	c.apiServerOn(n, address)
	if shared, err := api.ParseEndpoint(c.cfg.Cluster.ControlPlaneEndpoint); err == nil &&
		shared.Host == n.local.AdvertiseAddress && shared.Port != 0 && shared.Port != n.local.BindPort {
		c.at(api.ClusterKind, "controlPlaneEndpoint").warnf("is this node's address with port %d, but the API server listens on %d", shared.Port, n.local.BindPort).
			fix("unless a load balancer listens there, set %s.bindPort to %d", n.localAt.Path, shared.Port)
	}
}

// portOwners names the programs that listen beside the API server.
func (c *checker) portOwners(n node) map[int32]string {
	portOf := func(args api.Args, flag string, fallback int32) int32 {
		if port, err := strconv.ParseUint(args.Get(flag), 10, 16); err == nil {
			return int32(port)
		}
		return fallback
	}
	port, healthPort := int32(10250), int32(10248)
	if kubelet, err := c.cfg.Kubelet.AsKubelet(); err == nil {
		port, healthPort = cmp.Or(kubelet.Port, port), lo.FromPtrOr(kubelet.HealthzPort, healthPort)
	}
	owners := map[int32]string{
		portOf(n.registration.KubeletExtraArgs, "port", port):               "the kubelet",
		portOf(n.registration.KubeletExtraArgs, "healthz-port", healthPort): "the kubelet's health check",
	}
	if cluster := c.cfg.Cluster; cluster != nil {
		for _, other := range []component{controllerManager, scheduler} {
			owners[portOf(other.of(cluster).ExtraArgs, "secure-port", other.port)] = string(other.program)
		}
		for port, flag := range map[int32]string{2379: "listen-client-urls", 2380: "listen-peer-urls", 2381: "listen-metrics-urls"} {
			if cluster.Etcd.Local != nil && !cluster.Etcd.Local.ExtraArgs.Has(flag) {
				owners[port] = "etcd"
			}
		}
	}
	delete(owners, 0)
	return owners
}

func (f field) nodeName(name string) {
	switch {
	case name == "":
	case len(name) > validation.LabelValueMaxLength:
		f.errorf("the name has %d characters, but the limit is %d, since it is also the value of a label", len(name), validation.LabelValueMaxLength).
			fix("choose a shorter one with --node-name or nodeRegistration.name")
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		f.errorf("%q is not a node name", name).fix("use a-z, 0-9, dashes and dots, and start and end with a letter or digit")
	}
}

func (f field) criSocket(socket string) {
	switch {
	case socket == "":
	case !isOneWord(socket):
		f.errorf("holds a space, quote, backslash or line break").fix("write it like %s", api.DefaultCRISocket)
	case !strings.HasPrefix(socket, "unix:///"):
		f.errorf("%q is not the URL of a Unix socket", socket).fix("write it like %s, with three slashes", api.DefaultCRISocket)
	case strings.HasSuffix(socket, "/dockershim.sock"), strings.HasSuffix(socket, "/docker.sock"):
		f.warnf("Docker does not speak the CRI by itself").fix("use containerd, or cri-dockerd at unix:///var/run/cri-dockerd.sock")
	}
}

// isOneWord reports whether text stays one unchanged word on its way through the kubelet's env file.
func isOneWord(text string) bool {
	return !strings.ContainsFunc(text, api.BreaksFlag) && !strings.Contains(text, "'")
}

// advertiseAddress returns an invalid address where the node's own is yet to be chosen.
func (f field) advertiseAddress(text string) netip.Addr {
	address, _ := netip.ParseAddr(text)
	switch {
	case text == "" || address.IsUnspecified():
	case !isIP(text):
		f.errorf("%q is not an IP address", text).fix("write one of this node's addresses, with no port; a DNS name goes in controlPlaneEndpoint")
	case address.IsLoopback(), address.IsLinkLocalUnicast():
		f.warnf("the Service kubernetes cannot point at a loopback or link-local address").fix("write an address that pods and other nodes can reach, or leave the field out")
	case !address.IsGlobalUnicast():
		f.errorf("the API server cannot advertise the multicast or broadcast address %s", address).fix("write an address that other nodes can reach")
	default:
		if text == "1.2.3.4" {
			f.warnf("1.2.3.4 is the placeholder of `config print`").fix("write this node's address, or leave the field out")
		}
		return address
	}
	return netip.Addr{}
}

func (f field) taints(taints []corev1.Taint) {
	seen := map[corev1.Taint]bool{}
	for i, taint := range taints {
		at := f.index(i)
		if len(validation.IsQualifiedName(taint.Key)) > 0 {
			at.child("key").errorf("%q is not a taint key", taint.Key).fix("write a name like dedicated or example.com/gpu")
		}
		if len(validation.IsValidLabelValue(taint.Value)) > 0 {
			at.child("value").errorf("%q is not a taint value", taint.Value).fix("use up to 63 letters, digits, dashes, dots and underscores")
		}
		if taint.Effect == "" {
			at.errorf("the taint has no effect").fix("add `effect: NoSchedule`")
		}
		oneOf(at.child("effect").errorf, taint.Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
		identity := corev1.Taint{Key: taint.Key, Effect: taint.Effect}
		if seen[identity] {
			at.errorf("an earlier taint has the same key and effect, which a Node cannot hold").fix("remove one of them")
		}
		seen[identity] = true
		if taint.Key == "node-role.kubernetes.io/master" {
			at.child("key").warnf("CoreDNS does not tolerate this old taint").fix("use %s", api.ControlPlaneRole)
		}
	}
}

func (f field) pullPolicy(policy corev1.PullPolicy) {
	oneOf(f.errorf, policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

func (f field) patches(patches api.Patches) {
	if patches.Directory != "" {
		f.child("directory").wantsFile(patches.Directory)
	}
}

func (f field) timeouts(t api.Timeouts) {
	check := func(name string, timeout *metav1.Duration) {
		switch {
		case timeout == nil:
		case timeout.Duration < 0:
			f.child(name).errorf("is negative").fix("write how long to wait, such as 4m")
		case timeout.Duration == 0:
			f.child(name).warnf("zero leaves no time to wait, and does not mean forever").fix("write how long to wait, such as 4m")
		}
	}
	check("controlPlaneComponentHealthCheck", t.ControlPlaneComponentHealthCheck)
	check("kubeletHealthCheck", t.KubeletHealthCheck)
	check("kubernetesAPICall", t.KubernetesAPICall)
	check("etcdAPICall", t.EtcdAPICall)
	check("tlsBootstrap", t.TLSBootstrap)
	check("discovery", t.Discovery)
	check("upgradeManifests", t.UpgradeManifests)
}

func (f field) certificateKey(key string) {
	if decoded, err := hex.DecodeString(key); key != "" && (err != nil || len(decoded) != 32) {
		f.errorf("a certificate key is 64 hexadecimal digits").fix("copy it whole; `slipway certs certificate-key` makes a new one")
	}
}
