package load

import (
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
)

// Normalize gives each value its one spelling. It runs after flags are laid over the file and
// before defaults, leaves what it cannot parse for validation, and changes nothing a second time.
func Normalize(cfg *api.Config) api.Problems {
	n := &normalizer{}
	if c := cfg.Cluster; c != nil {
		n.kind = api.ClusterKind
		n.cluster(c)
	}
	if c := cfg.Init; c != nil {
		n.kind = api.InitKind
		n.registration(&c.NodeRegistration)
		apply(address, &c.LocalAPIEndpoint.AdvertiseAddress)
		apply(strings.TrimSpace, &c.CertificateKey, &c.Patches.Directory)
		applyToLists(strings.TrimSpace, c.SkipPhases)
		for _, token := range c.BootstrapTokens {
			applyToLists(lower, token.Usages)
			applyToLists(strings.TrimSpace, token.Groups)
		}
	}
	if c := cfg.Join; c != nil {
		n.kind = api.JoinKind
		n.join(c)
	}
	if c := cfg.Reset; c != nil {
		apply(socket, &c.CRISocket)
		apply(directory, &c.CertificatesDir)
		applyToLists(strings.TrimSpace, c.SkipPhases, c.IgnorePreflightErrors)
		applyToLists(func(flag string) string { return strings.ToUpper(strings.TrimSpace(flag)) }, c.UnmountFlags)
	}
	if c := cfg.Upgrade; c != nil {
		apply(kubernetesVersion, &c.Apply.KubernetesVersion, &c.Plan.KubernetesVersion, &c.Diff.KubernetesVersion)
		applyToLists(strings.TrimSpace, c.Plan.IgnorePreflightErrors)
		for _, options := range []*api.UpgradeNode{&c.Apply.UpgradeNode, &c.Node} {
			pullPolicy(&options.ImagePullPolicy)
			apply(strings.TrimSpace, &options.Patches.Directory)
			applyToLists(strings.TrimSpace, options.SkipPhases, options.IgnorePreflightErrors)
		}
	}
	return n.problems.Locate(cfg.Origins)
}

type normalizer struct {
	kind     api.Kind
	problems api.Problems
}

func (n *normalizer) warn(path, message, fix string) {
	problem := api.Problem{Severity: api.Warning, Field: api.Field{Kind: n.kind, Path: path}, Message: message, Fix: fix}
	n.problems = append(n.problems, problem.Conceal())
}

func (n *normalizer) cluster(c *api.ClusterConfiguration) {
	apply(kubernetesVersion, &c.KubernetesVersion)
	n.endpoint(&c.ControlPlaneEndpoint, "controlPlaneEndpoint")
	apply(subnets, &c.Networking.PodSubnet, &c.Networking.ServiceSubnet)
	apply(hostName, &c.Networking.DNSDomain)
	apply(directory, &c.CertificatesDir)
	apply(repository, &c.ImageRepository, &c.DNS.ImageRepository)
	apply(strings.TrimSpace, &c.ClusterName, &c.DNS.ImageTag)
	choose(&c.EncryptionAlgorithm, api.RSA2048, api.RSA3072, api.RSA4096, api.ECDSAP256, api.ECDSAP384)
	applyToLists(hostName, c.APIServer.CertSANs)
	n.component(&c.APIServer.Component, "apiServer")
	n.component(&c.ControllerManager, "controllerManager")
	n.component(&c.Scheduler, "scheduler")
	if local := c.Etcd.Local; local != nil {
		apply(directory, &local.DataDir)
		apply(repository, &local.ImageRepository)
		apply(strings.TrimSpace, &local.ImageTag)
		applyToLists(hostName, local.ServerCertSANs, local.PeerCertSANs)
		n.args(local.ExtraArgs, "etcd.local.extraArgs")
	}
	if external := c.Etcd.External; external != nil {
		apply(strings.TrimSpace, &external.CAFile, &external.CertFile, &external.KeyFile)
		applyToLists(strings.TrimSpace, external.Endpoints, external.HTTPEndpoints)
	}
}

func (n *normalizer) component(c *api.Component, path string) {
	n.args(c.ExtraArgs, path+".extraArgs")
	for i := range c.ExtraVolumes {
		volume := &c.ExtraVolumes[i]
		apply(strings.TrimSpace, &volume.Name, &volume.HostPath, &volume.MountPath)
		choose(&volume.PathType, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory, corev1.HostPathFileOrCreate,
			corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
	}
}

func (n *normalizer) join(c *api.JoinConfiguration) {
	n.registration(&c.NodeRegistration)
	apply(strings.TrimSpace, &c.CACertPath, &c.Patches.Directory, &c.Discovery.TLSBootstrapToken)
	applyToLists(strings.TrimSpace, c.SkipPhases)
	if byToken := c.Discovery.BootstrapToken; byToken != nil {
		apply(strings.TrimSpace, &byToken.Token)
		applyToLists(lower, byToken.CACertHashes)
		n.endpoint(&byToken.APIServerEndpoint, "discovery.bootstrapToken.apiServerEndpoint")
	}
	if file := c.Discovery.File; file != nil {
		apply(strings.TrimSpace, &file.KubeConfigPath)
		if local, isURL := strings.CutPrefix(file.KubeConfigPath, "file:///"); isURL {
			file.KubeConfigPath = "/" + local
		}
	}
	if c.ControlPlane != nil {
		apply(address, &c.ControlPlane.LocalAPIEndpoint.AdvertiseAddress)
		apply(strings.TrimSpace, &c.ControlPlane.CertificateKey)
	}
}

func (n *normalizer) registration(r *api.NodeRegistration) {
	apply(hostName, &r.Name)
	apply(socket, &r.CRISocket)
	pullPolicy(&r.ImagePullPolicy)
	applyToLists(strings.TrimSpace, r.IgnorePreflightErrors)
	n.args(r.KubeletExtraArgs, "nodeRegistration.kubeletExtraArgs")
	for i := range r.Taints {
		apply(strings.TrimSpace, &r.Taints[i].Key, &r.Taints[i].Value)
		choose(&r.Taints[i].Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
	}
	for i := range r.KubeletExtraArgs {
		// Unlike a container's arguments, the kubelet's are split at spaces.
		apply(strings.TrimSpace, &r.KubeletExtraArgs[i].Value)
	}
}

func (n *normalizer) args(args api.Args, path string) {
	for i := range args {
		name := strings.TrimSpace(args[i].Name)
		args[i].Name = strings.TrimSpace(strings.TrimLeft(name, "- \t"))
		if args[i].Name != name && args[i].Name != "" {
			n.warn(fmt.Sprintf("%s[%d].name", path, i), "read without its dashes", "remove them")
		}
	}
}

var likelyPort = regexp.MustCompile(`^([0-9a-f:]+):(\d?443|\d{4})$`)

func (n *normalizer) endpoint(value *string, path string) {
	*value = strings.TrimSpace(*value)
	endpoint, err := api.ParseEndpoint(*value)
	if err != nil {
		return
	}
	if match := likelyPort.FindStringSubmatch(strings.ToLower(*value)); match != nil && endpoint.Port == 0 && net.ParseIP(match[1]) != nil {
		n.warn(path, fmt.Sprintf("%s was read as an IPv6 address with no port", *value),
			fmt.Sprintf("if %s is the port, write \"[%s]:%s\"", match[2], match[1], match[2]))
	}
	*value = endpoint.String()
}

func apply(normal func(string) string, values ...*string) {
	for _, value := range values {
		*value = normal(*value)
	}
}

func applyToLists(normal func(string) string, lists ...[]string) {
	for _, values := range lists {
		for i := range values {
			values[i] = normal(values[i])
		}
	}
}

// choose spells a value as the choice that it matches.
func choose[T ~string](value *T, choices ...T) {
	for _, choice := range choices {
		if fold(string(*value)) == fold(string(choice)) {
			*value = choice
		}
	}
}

func pullPolicy(policy *corev1.PullPolicy) {
	choose(policy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
}

func lower(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

func repository(text string) string {
	return strings.TrimRightFunc(strings.TrimSpace(text), func(r rune) bool { return r == '/' || strings.TrimSpace(string(r)) == "" })
}

var finalDot = regexp.MustCompile(`([a-z0-9])\.$`)

func hostName(text string) string { return address(finalDot.ReplaceAllString(lower(text), "$1")) }

func address(text string) string {
	text = strings.TrimSpace(text)
	if parsed, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")); err == nil && parsed.Zone() == "" {
		return parsed.Unmap().String()
	}
	return text
}

// subnets keeps any host bits, as kubeadm does in the flags that it writes.
func subnets(text string) string {
	var canonical []string
	for _, part := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' || r == '\n' }) {
		subnet, err := netip.ParsePrefix(strings.TrimSpace(part))
		if err != nil {
			return text
		}
		canonical = append(canonical, subnet.String())
	}
	return strings.Join(canonical, ",")
}

func directory(text string) string {
	text = strings.TrimSpace(text)
	if clean := path.Clean(text); path.IsAbs(text) && clean == strings.TrimSpace(clean) {
		return clean
	}
	return text
}

var socketStart = regexp.MustCompile(`^(unix:)?/([^/])`)

func socket(text string) string {
	return socketStart.ReplaceAllString(strings.TrimSpace(text), "unix:///$2")
}

var (
	numberedVersion = regexp.MustCompile(`^(?:release/)?[vV]?(\d.*)$`)
	labelledVersion = regexp.MustCompile(`(?i)^(?:release/)?((?:stable|latest)[-.\d]*)$`)
)

func kubernetesVersion(text string) string {
	text = strings.TrimSpace(text)
	if match := labelledVersion.FindStringSubmatch(text); match != nil {
		return strings.ToLower(match[1])
	}
	return numberedVersion.ReplaceAllString(text, "v$1")
}
