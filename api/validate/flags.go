package validate

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"slipway/api"
	"slipway/api/release"
)

// flags are the extra arguments of one program, and where they stand.
type flags struct {
	api.Args
	at      field
	program release.Component
}

// value is the place of a flag's last value, which is the one in force.
func (f flags) value(name string) field {
	if _, i, found := lo.FindLastIndexOf(f.Args, func(arg api.Arg) bool { return arg.Name == name }); found {
		return f.at.index(i).child("value")
	}
	return f.at
}

var (
	flagName = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*$`)
	// nameWithValue works by accident where the value holds an = itself, as a label does.
	nameWithValue = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*=[\w./,=-]+$`)
)

// checkFlags holds what all programs have in common. No value is quoted here, since it may be a secret.
func (c *checker) checkFlags(f flags) {
	// With no version, only what every version refuses is certain.
	target := lo.FromPtrOr(c.target, release.Known()[0])
	for i, arg := range f.Args {
		name, value := f.at.index(i).child("name"), f.at.index(i).child("value")
		switch {
		case arg.Name == "":
			name.errorf("the flag has no name").fix("add `name:` to this entry")
		case nameWithValue.MatchString(arg.Name) && arg.Value != "":
			name.warnf("the name holds the start of the value").fix("put what follows the first = in `value:`")
		case !flagName.MatchString(arg.Name):
			name.errorf("a flag's name holds only letters, digits, dashes, dots and underscores").fix("put what follows the name in `value:`")
		case target.Refuses(f.program, arg.Name):
			name.errorf("%s no longer has --%s, and exits when it is given", f.program, arg.Name).fix("remove the flag")
		case strings.ContainsRune(arg.Value, 0):
			value.errorf("the value of %s holds a NUL character", arg.Name).fix("remove it")
		case arg.Name == "feature-gates":
			value.gateList(arg.Value)
		case f.program != release.Kubelet && strings.TrimFunc(arg.Value, unicode.IsSpace) != arg.Value:
			value.warnf("the value of %s starts or ends with a space or line break, which is passed on", arg.Name).fix("remove it")
		default:
			name.spelling(f.program, arg.Name)
		}
	}
}

func (f field) gateList(list string) {
	for pair := range strings.SplitSeq(list, ",") {
		_, value, _ := strings.Cut(pair, "=")
		if _, err := strconv.ParseBool(strings.TrimSpace(value)); err != nil && pair != "" {
			f.errorf("feature-gates has an entry that is not Name=true or Name=false").fix("write it like A=true,B=false")
			return
		}
	}
}

// spelling warns about a name that is nearly one of the program's flags. Any other unknown name
// may belong to a newer version.
func (f field) spelling(program release.Component, name string) {
	known := release.Flags(program)
	if name = strings.ReplaceAll(name, "_", "-"); slices.Contains(known, name) {
		return
	}
	if nearest := api.Nearest(name, known); nearest != "" {
		f.warnf("--%s is not a flag of %s that slipway knows, and an unknown flag makes it exit", name, program).fix("did you mean %s?", nearest)
	}
}

func (f flags) address(name string) {
	if value, isSet := f.Lookup(name); isSet && value != "" && !isIP(strings.TrimSpace(value)) {
		f.value(name).errorf("%s must be an IP address, not %q", name, value).fix("write it with no port or brackets")
	}
}

func (f flags) exclusive(name, other string) {
	if f.Get(name) != "" && f.Get(other) != "" {
		f.value(other).errorf("%s refuses %s together with %s", f.program, other, name).fix("move the setting into the file that %s names", name)
	}
}

// mirrors warns about a flag that contradicts the field from which other things are made too.
func (f flags) mirrors(name, fieldName, fieldValue string) {
	if value, isSet := f.Lookup(name); isSet && fieldValue != "" && value != fieldValue {
		f.value(name).warnf("%s differs from %s (%s), which the rest of the cluster follows", name, fieldName, fieldValue).fix("remove the flag and set %s", fieldName)
	}
}

func (c *checker) kubeletFlags(at field, registration api.NodeRegistration) {
	f := flags{registration.KubeletExtraArgs, at, release.Kubelet}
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
	f.mirrors("container-runtime-endpoint", "nodeRegistration.criSocket", registration.CRISocket)
	if name := strings.ToLower(f.Get("hostname-override")); name != "" && registration.Name != "" && name != registration.Name {
		f.value("hostname-override").warnf("the kubelet would register as %q, but its credentials and everything else are made for %q", name, registration.Name).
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

// KubeletFlags checks flags that a command line gives the kubelet of a node at that version.
func KubeletFlags(args api.Args, version release.Release, origin api.Origin) api.Problems {
	c := &checker{cfg: &api.Config{Origins: api.Origins{{}: origin}}, target: &version}
	c.kubeletFlags(c.at("", ""), api.NodeRegistration{KubeletExtraArgs: args})
	return c.problems()
}
