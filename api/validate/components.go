package validate

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"slipway/api"
	"slipway/api/release"
)

// component is a static pod that the ClusterConfiguration customises.
type component struct {
	program release.Component
	path    string
	of      func(*api.ClusterConfiguration) api.Component
	// port is the default of secure-port, where the config has no field for it.
	port int32
}

var (
	apiServer         = component{release.APIServer, "apiServer", func(c *api.ClusterConfiguration) api.Component { return c.APIServer.Component }, 0}
	controllerManager = component{release.ControllerManager, "controllerManager", func(c *api.ClusterConfiguration) api.Component { return c.ControllerManager }, 10257}
	scheduler         = component{release.Scheduler, "scheduler", func(c *api.ClusterConfiguration) api.Component { return c.Scheduler }, 10259}
)

func (c *checker) flagsOf(of component) flags {
	return flags{of.of(c.cfg.Cluster).ExtraArgs, c.at(api.ClusterKind, of.path+".extraArgs"), of.program}
}

func (c *checker) component(of component) flags {
	f := c.flagsOf(of)
	c.checkFlags(f)
	f.address("bind-address")
	c.at(api.ClusterKind, of.path+".extraEnvs").envs(of.of(c.cfg.Cluster).ExtraEnvs)
	c.files(f, c.volumes(of), of.path+".extraVolumes")
	if value, isSet := f.Lookup("secure-port"); isSet {
		switch port, err := strconv.ParseUint(value, 10, 16); {
		case err != nil:
			f.value("secure-port").errorf("secure-port must be a number from 1 to 65535").fix("correct or remove it")
		case port == 0:
			f.value("secure-port").breaksf("with secure-port 0 nothing answers the probes of %s", of.program).fix("remove the flag")
		}
	}
	return f
}

func (c *checker) apiServer() {
	f := c.component(apiServer)
	f.address("advertise-address")
	if external := c.cfg.Cluster.Etcd.External; external != nil {
		f.mirrors("etcd-servers", "etcd.external.endpoints", strings.Join(external.Endpoints, ","))
	}
	f.mirrors("service-cluster-ip-range", "networking.serviceSubnet", c.cfg.Cluster.Networking.ServiceSubnet)
	if !slices.ContainsFunc(c.nodes, func(n node) bool { return n.local != nil }) {
		f.securePort(api.DefaultBindPort)
	}
	if isFalse(f.Get("anonymous-auth")) {
		f.value("anonymous-auth").warnf("the API server's probes and token discovery are anonymous, and fail with anonymous-auth=false").
			fix("use authentication-config instead, with anonymous.conditions that allow only /livez, /readyz, /healthz and /api/v1/namespaces/kube-public/configmaps/cluster-info")
	}
	if isFalse(f.Get("enable-bootstrap-token-auth")) {
		f.value("enable-bootstrap-token-auth").warnf("no node can join with a token while enable-bootstrap-token-auth is false").fix("remove the flag")
	}
	if value, isSet := f.Lookup("authorization-mode"); isSet {
		modes := strings.Split(value, ",")
		for _, mode := range modes {
			oneOf(f.value("authorization-mode").warnf, mode, "Node", "RBAC", "Webhook", "ABAC", "AlwaysAllow", "AlwaysDeny")
		}
		if hasBoth := slices.Contains(modes, "Node") && slices.Contains(modes, "RBAC"); !hasBoth && !slices.Contains(modes, "AlwaysAllow") {
			f.value("authorization-mode").warnf("kubelets need the Node mode, and everything else RBAC").fix("start the list with Node,RBAC")
		}
	}
	f.exclusive("authorization-config", "authorization-mode")
	f.exclusive("authorization-config", "authorization-webhook-config-file")
	f.exclusive("authentication-config", "oidc-issuer-url")
	if issuer := f.Get("oidc-issuer-url"); issuer != "" && !strings.HasPrefix(issuer, "https://") {
		f.value("oidc-issuer-url").errorf("oidc-issuer-url must be an https URL").fix("start it with https://")
	}
	if (f.Get("oidc-issuer-url") == "") != (f.Get("oidc-client-id") == "") {
		f.at.breaksf("the API server needs oidc-issuer-url and oidc-client-id together").fix("add the one that is missing")
	}
	if value, isSet := f.Lookup("service-node-port-range"); isSet {
		if _, err := utilnet.ParsePortRange(value); err != nil {
			f.value("service-node-port-range").errorf("%q is not a range of ports", value).fix("write it like 30000-32767")
		}
	}
	for _, plugin := range strings.Split(f.Get("disable-admission-plugins"), ",") {
		enabled := lo.Ternary(f.Has("enable-admission-plugins"), f.Get("enable-admission-plugins"), "NodeRestriction")
		if plugin != "" && slices.Contains(strings.Split(enabled, ","), plugin) {
			f.value("disable-admission-plugins").breaksf("the admission plugin %s is both enabled and disabled, which the API server refuses", plugin).
				fix("set enable-admission-plugins to a list without it")
		}
	}
}

func (f flags) securePort(bindPort int32) {
	if port, err := strconv.ParseUint(f.Get("secure-port"), 10, 16); err == nil && port != 0 && int32(port) != bindPort {
		f.value("secure-port").breaksf("secure-port moves the API server to %d, but its probes and the kubeconfigs stay on %d", port, bindPort).
			fix("remove the flag, and set localAPIEndpoint.bindPort to %d", port)
	}
}

// apiServerOn checks the API server's flags and the cluster's ranges against one node's endpoint.
func (c *checker) apiServerOn(n node, address netip.Addr) {
	f := c.flagsOf(apiServer)
	f.securePort(n.local.BindPort)
	if !address.IsValid() {
		return
	}
	c.overriddenAddresses(n, address)
	at := n.localAt.child("advertiseAddress")
	if bound, err := netip.ParseAddr(f.Get("bind-address")); err == nil && !bound.IsUnspecified() && bound != address {
		f.value("bind-address").warnf("the API server would listen only on %s, but pods and kubeconfigs look for it at %s", bound, address).
			fix("remove the flag, or make it equal to %s", at.Path)
	}
	services, pods := c.ranges()
	for _, subnet := range slices.Concat(services, pods) {
		if subnet.Contains(address) {
			at.warnf("%s lies in the cluster's own range %s, so a pod or Service may take the address", address, subnet).fix("choose ranges apart from the nodes' network")
		}
	}
	if advertised, err := netip.ParseAddr(f.Get("advertise-address")); err == nil {
		address = advertised
	}
	if overridden, err := api.ParseSubnets(f.Get("service-cluster-ip-range")); err == nil && overridden != nil {
		services = overridden
	}
	if len(services) > 0 && family(services[0].Addr()) != family(address) && f.Get("endpoint-reconciler-type") != "none" {
		at.errorf("%s is %s, but networking.serviceSubnet starts with the %s range %s, and the API server exits when they differ",
			address, family(address), family(services[0].Addr()), services[0]).
			fix("put an %s range first in networking.serviceSubnet, or advertise an %s address", family(address), family(services[0].Addr()))
	}
}

func (c *checker) controllerManager() {
	f := c.component(controllerManager)
	f.mirrors("cluster-cidr", "networking.podSubnet", c.cfg.Cluster.Networking.PodSubnet)
	f.mirrors("service-cluster-ip-range", "networking.serviceSubnet", c.cfg.Cluster.Networking.ServiceSubnet)
	f.cloudProvider()
	if allocates, _ := strconv.ParseBool(f.Get("allocate-node-cidrs")); allocates && c.cfg.Cluster.Networking.PodSubnet == "" && !f.Has("cluster-cidr") {
		f.value("allocate-node-cidrs").breaksf("the controller manager has no range to allocate from").fix("set networking.podSubnet")
	}
	if controllers, isSet := f.Lookup("controllers"); isSet && !strings.Contains(strings.ReplaceAll(controllers, "-signer", "signer"), "bootstrapsigner") {
		f.value("controllers").warnf("without the bootstrapsigner controller no node can join with a token").fix("start the list with *,bootstrapsigner,tokencleaner")
	}
}

func (f flags) cloudProvider() {
	if provider := f.Get("cloud-provider"); provider != "" && provider != "external" {
		f.value("cloud-provider").warnf("Kubernetes no longer has the provider %q built in, and %s is likely to exit", provider, f.program).
			fix("write external, and run the provider's cloud-controller-manager")
	}
}

func (f field) envs(envs []corev1.EnvVar) {
	for i, env := range envs {
		switch from := env.ValueFrom; {
		case env.Name == "" || strings.Contains(env.Name, "=") || hasControl(env.Name):
			f.index(i).child("name").errorf("a variable needs a name with no = or line break in it").fix("write `name:` and `value:` apart")
		case strings.ContainsRune(env.Value, 0):
			f.index(i).child("value").errorf("holds a NUL character").fix("remove it")
		case from != nil && env.Value != "":
			f.index(i).errorf("%s has both value and valueFrom", env.Name).fix("remove one of them")
		case from != nil && (from.SecretKeyRef != nil || from.ConfigMapKeyRef != nil):
			f.index(i).child("valueFrom").errorf("a static pod cannot refer to a Secret or ConfigMap").fix("write the value itself, or mount a file")
		}
	}
}
