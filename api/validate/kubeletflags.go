package validate

import (
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"slipway/api/release"
)

func (c *checker) kubeletFlags(n node) {
	f := flags{n.registration.KubeletExtraArgs, n.at.child("nodeRegistration.kubeletExtraArgs"), release.Kubelet}
	c.checkFlags(f)
	for i, arg := range f.Args {
		switch at := f.at.index(i).child("value"); {
		case !flagName.MatchString(arg.Name) && !nameWithValue.MatchString(arg.Name):
		case !isOneWord(arg.Value):
			at.errorf("holds a space, quote, backslash or line break, and would not reach the kubelet as one flag").
				fix("remove it, give each flag its own entry, or use the KubeletConfiguration")
		case arg.Name == "node-labels":
			at.nodeLabels(arg.Value)
		case arg.Name == "node-ip":
			at.nodeIPs(arg.Value)
		case arg.Name == "register-with-taints":
			at.taintList(arg.Value)
		case arg.Name == "cgroup-driver":
			oneOf(at.errorf, arg.Value, "systemd", "cgroupfs")
		case arg.Name == "hostname-override":
			at.nodeName(strings.ToLower(arg.Value))
		case strings.Contains(arg.Value, "$"):
			at.warnf("no shell expands the value of %s, so the kubelet gets it as it is written", arg.Name).fix("write the final value")
		}
	}
	f.cloudProvider()
	f.mirrors("container-runtime-endpoint", "nodeRegistration.criSocket", n.registration.CRISocket)
	if name := strings.ToLower(f.Get("hostname-override")); name != "" && n.registration.Name != "" && name != n.registration.Name {
		f.value("hostname-override").warnf("the kubelet would register as %q, but its credentials and everything else are made for %q", name, n.registration.Name).
			fix("remove the flag, and set nodeRegistration.name")
	}
}

func (f field) nodeLabels(list string) {
	for pair := range strings.SplitSeq(list, ",") {
		key, value, _ := strings.Cut(pair, "=")
		domain, _, hasDomain := strings.Cut(key, "/")
		isReserved := hasDomain && (strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io"))
		switch {
		case pair == "":
		case len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0:
			f.errorf("%q is not a label", pair).fix("write key=value, each of up to 63 letters, digits, dashes, dots and underscores")
		case isReserved && !kubeletapis.IsKubeletLabel(key):
			f.errorf("the kubelet may not give itself the label %s, and exits when told to", key).
				fix("use the prefix node.kubernetes.io/ or one of your own, or run `kubectl label node` afterwards")
		}
	}
}

func (f field) nodeIPs(list string) {
	if list == "" {
		return
	}
	var addresses []netip.Addr
	for text := range strings.SplitSeq(list, ",") {
		address, err := netip.ParseAddr(text)
		if err != nil {
			// The kubelet skips what it cannot parse, and chooses an address itself.
			f.warnf("the kubelet ignores %q in node-ip, since it is not an IP address", text).fix("write one of the node's addresses")
			continue
		}
		addresses = append(addresses, address)
	}
	if len(addresses) > 2 || len(addresses) == 2 && family(addresses[0]) == family(addresses[1]) {
		f.errorf("node-ip holds more than one address of a family").fix("write one address, or one for IPv4 and one for IPv6")
	}
}

func (f field) taintList(list string) {
	for text := range strings.SplitSeq(list, ",") {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		if list != "" && (effect == "" || len(validation.IsQualifiedName(key))+len(validation.IsValidLabelValue(value)) > 0) {
			f.errorf("%q is not a taint", text).fix("write key=value:NoSchedule, or use nodeRegistration.taints")
			continue
		}
		oneOf(f.errorf, corev1.TaintEffect(effect), corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
	}
}
