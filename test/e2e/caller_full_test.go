//go:build e2e && full

package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// These tests replay what the programs that drive kubeadm pass to it, and read its output as they do.

const (
	callerToken = "caller.0123456789abcdef"
	callerCerts = "/etc/kubernetes/pki/"
)

var sharedKeyFiles = []string{"ca.crt", "ca.key", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key", "sa.pub", "sa.key"}

// linkedNode is a host on which the name kubeadm leads to slipway.
func linkedNode(t *testing.T, l *labtest.Lab, number int, version string) *labtest.Host {
	t.Helper()
	host := l.Node(number, lab.WithVersion(version))
	host.Shell(`ln -sf "$(command -v slipway)" "$(command -v kubeadm)"`)
	wantSuccess(t, host.Run("kubeadm", "--help"), "slipway")
	return host
}

// callKubeadm runs a command line that has no quotes in it.
func callKubeadm(host *labtest.Host, format string, args ...any) labtest.Result {
	return host.Must(append([]string{"kubeadm"}, strings.Fields(fmt.Sprintf(format, args...))...)...)
}

func copySharedKeys(from, to *labtest.Host, dir string) {
	for _, file := range sharedKeyFiles {
		from.CopyTo(to, dir+file)
	}
}

// signWithOpenSSL makes NAME.key and NAME.crt as a caller's own code would. With no issuer it makes a CA.
func signWithOpenSSL(host *labtest.Host, name, issuer, subject, names string) {
	options := ""
	if issuer != "" {
		options = fmt.Sprintf("-CA %[1]s.crt -CAkey %[1]s.key -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth", issuer)
	}
	if names != "" {
		options += " -addext subjectAltName=" + names
	}
	host.Shell(fmt.Sprintf(`mkdir -p "$(dirname %[1]s)"; openssl req -x509 -newkey rsa:2048 -noenc -days 400 -keyout %[1]s.key -out %[1]s.crt -subj %s %s`, name, subject, options))
}

func caHashOf(host *labtest.Host, path string) string {
	return "sha256:" + host.Shell("openssl x509 -pubkey -noout -in " + path + " | openssl pkey -pubin -outform der | sha256sum").Stdout[:64]
}

func awaitKubectl(t *testing.T, host *labtest.Host, args ...string) {
	t.Helper()
	labtest.Eventually(t, 2*time.Minute, "kubectl "+strings.Join(args, " "), func() error { return host.Run(append([]string{"kubectl"}, args...)...).Err() })
}

func TestCallerKubespray(t *testing.T) {
	const config, version = "/etc/kubernetes/kubeadm-config.yaml", "1.33.4"
	const admin = "--kubeconfig /etc/kubernetes/admin.conf"
	l := labtest.New(t)
	first, second, worker := linkedNode(t, l, 1, version), linkedNode(t, l, 2, version), linkedNode(t, l, 3, version)
	for _, host := range []*labtest.Host{first, second, worker} {
		host.Shell("mkdir -p /etc/kubernetes/ssl; ln -s ssl /etc/kubernetes/pki")
	}
	writeConfig := func(sans string) {
		first.WriteFile(config, kubeadmDocument("InitConfiguration", "localAPIEndpoint: {advertiseAddress: 10.77.0.1, bindPort: 6443}\nnodeRegistration: {name: node1}")+
			kubeadmDocument("ClusterConfiguration", `clusterName: cluster.local
kubernetesVersion: v`+version+`
controlPlaneEndpoint: "10.77.0.1:6443"
certificatesDir: /etc/kubernetes/ssl
dns: {disabled: true}
networking: {serviceSubnet: 10.233.0.0/18, podSubnet: `+lab.PodSubnet+`}
apiServer: {certSANs: [`+sans+`]}`)+
			kubeadmDocument("UpgradeConfiguration", "apply: {kubernetesVersion: v"+version+", certificateRenewal: true, etcdUpgrade: true, forceUpgrade: true, skipPhases: [addon/coredns]}\nnode: {skipPhases: [addon/coredns]}")+
			"---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: iptables\n"+
			"---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nclusterDNS: [169.254.25.10]\n")
		callKubeadm(first, "config validate --config "+config)
	}
	writeConfig("localhost")
	wantText(t, "the images", callKubeadm(first, "config images list --config="+config).Stdout, `^(\S+:[^:\s]+\n)+$`, "kube-apiserver:v"+version)

	initLine := "init --config=" + config + " --skip-phases=addon/coredns --upload-certs --ignore-preflight-errors="
	printedKey := regexp.MustCompile(`--certificate-key (\S+)`).FindStringSubmatch(callKubeadm(first, "%s", initLine).Stdout)
	if printedKey == nil || len(printedKey[1]) != 64 {
		t.Errorf("init printed the key as %q", printedKey)
	}
	callKubeadm(first, "%sPort-10250,FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml", initLine)

	writeConfig("localhost, lb.example.com")
	first.Shell("rm /etc/kubernetes/ssl/apiserver.{crt,key}")
	callKubeadm(first, "init phase certs apiserver --config="+config)
	awaitKubectl(t, first, "--tls-server-name", "lb.example.com", "get", "nodes")

	callKubeadm(first, admin+" token create "+callerToken)
	callKubeadm(first, admin+" token delete "+callerToken)
	token := callKubeadm(first, admin+" token create").Stdout
	wantText(t, "the token", token, `^[a-z0-9]{6}\.[a-z0-9]{16}\n$`)
	key := lastLine(callKubeadm(first, "init phase --config "+config+" upload-certs --upload-certs").Stdout)

	discovery := fmt.Sprintf("caCertPath: /etc/kubernetes/ssl/ca.crt\ndiscovery:\n  tlsBootstrapToken: %[1]s\n  bootstrapToken: {apiServerEndpoint: \"10.77.0.1:6443\", token: %[1]s, caCertHashes: [%q]}\n",
		strings.TrimSpace(token), caHashOf(first, "/etc/kubernetes/ssl/ca.crt"))
	asControlPlane := kubeadmDocument("JoinConfiguration", discovery+"controlPlane: {certificateKey: "+key+"}")
	second.WriteFile("/etc/kubernetes/kubeadm-controlplane.yaml", asControlPlane)
	callKubeadm(second, "reset -f --cert-dir /etc/kubernetes/ssl")
	callKubeadm(second, "join --config /etc/kubernetes/kubeadm-controlplane.yaml --ignore-preflight-errors= --skip-phases=")
	awaitEtcdVoters(t, first, "node1", "node2")

	worker.WriteFile("/etc/kubernetes/kubeadm-client.conf", kubeadmDocument("JoinConfiguration", discovery))
	callKubeadm(worker, "join --config /etc/kubernetes/kubeadm-client.conf --ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests --skip-phases=")
	wantText(t, "kubelet.conf", worker.ReadFile("/etc/kubernetes/kubelet.conf"), "(?m)^    server: https://")
	worker.WriteFile("/etc/kubernetes/kubeadm-cert-controlplane.conf", asControlPlane)
	callKubeadm(worker, "join phase control-plane-prepare download-certs --config /etc/kubernetes/kubeadm-cert-controlplane.conf")
	callKubeadm(worker, "join phase control-plane-prepare certs --config /etc/kubernetes/kubeadm-cert-controlplane.conf")
	wantPresence(t, worker, true, "/etc/kubernetes/ssl/ca.crt", "/etc/kubernetes/ssl/apiserver-etcd-client.crt")
	first.AwaitReady("node1", "node2", "node3")

	first.WriteFile("/root/admin.conf", callKubeadm(first, "kubeconfig user --client-name=kubernetes-admin-lab --org=kubeadm:cluster-admins --config "+config).Stdout)
	wantSuccess(t, first.Run("kubectl", "--kubeconfig", "/root/admin.conf", "-n", "kube-system", "get", "configmap", "kube-proxy", "-o", "yaml"), "server: https://")
	wantRefusal(t, first.Run("kubectl", "-n", "kube-system", "get", "deployment", "coredns"), "NotFound")

	callKubeadm(first, "upgrade apply -y v"+version+" --config="+config)
	first.CopyTo(second, config)
	callKubeadm(second, "upgrade node --config="+config)
	for _, phase := range []string{"upload-config all", "addon kube-proxy", "etcd local", "control-plane all"} {
		callKubeadm(first, "init phase %s --config "+config, phase)
	}
	const expiring = "certs check-expiration -o jsonpath={.certificates[?(@.residualTime<%d.0)]}"
	wantText(t, "the certificates that expire within a month", callKubeadm(first, expiring, 30*86400).Stdout, "^$")
	wantText(t, "the certificates that expire within two years", callKubeadm(first, expiring, 730*86400).Stdout, "apiserver")
	callKubeadm(first, "certs renew all")
	awaitLocalAPI(t, first)
}

func TestCallerMinikube(t *testing.T) {
	const config, version, certs = "/var/tmp/minikube/kubeadm.yaml", "1.34.3", "/var/lib/minikube/certs/"
	const socket = "/run/containerd/containerd.sock"
	l := labtest.New(t)
	host, worker := linkedNode(t, l, 1, version), linkedNode(t, l, 2, version)
	for _, h := range []*labtest.Host{host, worker} {
		h.Shell("echo 10.77.0.1 control-plane.minikube.internal >> /etc/hosts")
	}
	host.WriteFile(config, kubeadmDocument("InitConfiguration", `localAPIEndpoint: {advertiseAddress: 10.77.0.1, bindPort: 8443}
bootstrapTokens: [{groups: ["system:bootstrappers:kubeadm:default-node-token"], ttl: 24h0m0s, usages: [signing, authentication]}]
nodeRegistration: {criSocket: "unix://`+socket+`", name: minikube, taints: [], kubeletExtraArgs: [{name: node-ip, value: 10.77.0.1}]}`)+
		kubeadmDocument("ClusterConfiguration", `kubernetesVersion: v`+version+`
clusterName: mk
certificatesDir: /var/lib/minikube/certs
controlPlaneEndpoint: control-plane.minikube.internal:8443
apiServer: {certSANs: [127.0.0.1, localhost, 10.77.0.1]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}]}
etcd: {local: {dataDir: /var/lib/minikube/etcd}}
networking: {podSubnet: `+lab.PodSubnet+`}`))
	signWithOpenSSL(host, certs+"ca", "", "/CN=minikubeCA", "")
	signWithOpenSSL(host, certs+"apiserver", certs+"ca", "/O=system:masters/CN=minikube",
		"DNS:control-plane.minikube.internal,DNS:minikube,DNS:localhost,DNS:kubernetes,DNS:kubernetes.default,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local,IP:10.77.0.1,IP:10.96.0.1,IP:127.0.0.1")
	own := host.ReadFile(certs + "apiserver.crt")

	printed := callKubeadm(host, "init --config "+config+" --ignore-preflight-errors=DirAvailable--etc-kubernetes-manifests,DirAvailable--var-lib-minikube,"+
		"DirAvailable--var-lib-minikube-etcd,FileAvailable--etc-kubernetes-manifests-etcd.yaml,Port-10250,Swap,NumCPU,Mem,SystemVerification")
	wantText(t, "init's progress", printed.Stdout, `(?s)\[certs\].*\[control-plane\].*\[bootstrap-token\]`)
	wantSuccess(t, host.Run("kubectl", "-n", "kube-system", "get", "configmap", "coredns", "-o", "yaml"), `(?m)^ {8}forward \. /etc/resolv.conf`, `(?m)^ {8}errors`)
	uid := host.Must("kubectl", "get", "node", "minikube", "-o", "jsonpath={.metadata.uid}").Stdout

	// A restart finds /var but not /etc/kubernetes.
	host.Shell("systemctl disable kubelet; rm -r /etc/kubernetes/*")
	host.PowerOff()
	host.PowerOn()
	host.Shell("grep -q minikube /etc/hosts || echo 10.77.0.1 control-plane.minikube.internal >> /etc/hosts")
	for _, phase := range []string{"certs all", "kubeconfig all", "kubelet-start", "control-plane all", "etcd local"} {
		callKubeadm(host, "init phase %s --config "+config, phase)
	}
	awaitKubectl(t, host, "get", "--raw", "/readyz")
	callKubeadm(host, "init phase addon all --config "+config)
	wantSuccess(t, host.Run("kubectl", "get", "node", "minikube", "-o", "jsonpath={.metadata.uid}"), uid)
	wantSuccess(t, host.Run("kubectl", "get", "node", "minikube", "-o", "jsonpath={.spec.taints[*].key}"), "^(node.kubernetes.io/\\S+ ?)*$")
	if host.ReadFile(certs+"apiserver.crt") != own {
		t.Error("minikube's own certificate was replaced")
	}

	join := callKubeadm(host, "token create --print-join-command --ttl=0").Stdout
	wantText(t, "the join command", join, "^kubeadm join [^\n]*\n$")
	// minikube gives every node its CA, which the shared kubelet config names.
	host.CopyTo(worker, certs+"ca.crt")
	worker.Shell(strings.TrimSpace(join) + " --ignore-preflight-errors=all --cri-socket unix://" + socket + " --node-name=minikube-m02")
	host.AwaitReady("minikube", "minikube-m02")
	callKubeadm(host, "certs renew all --config "+config)
	wantText(t, "the images", callKubeadm(host, "config images list").Stdout, `^([^:\s]+:[^:\s]+\n)+$`)

	callKubeadm(worker, "reset --force --ignore-preflight-errors=all --cri-socket="+socket)
	callKubeadm(host, "reset --cri-socket "+socket+" --force")
	wantPresence(t, host, false, "/var/lib/minikube/etcd/member", "/var/lib/kubelet/config.yaml", "/etc/kubernetes/admin.conf")
}

// The cluster has both IP families, as kind's has with `ipFamily: dual`.
func TestCallerKindWithDualStack(t *testing.T) {
	const version = "1.32.3"
	l := labtest.New(t)
	first, second, worker := linkedNode(t, l, 1, version), linkedNode(t, l, 2, version), linkedNode(t, l, 3, version)
	endpoint := l.LoadBalancer(first, second)
	for _, host := range []*labtest.Host{first, second, worker} {
		host.InstallPodNetwork(lab.IPv4, lab.IPv6)
		role := ""
		if host != worker {
			role = fmt.Sprintf("controlPlane: {localAPIEndpoint: {advertiseAddress: %s, bindPort: 6443}}", host.IP())
		}
		registration := fmt.Sprintf(`nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  kubeletExtraArgs: {node-ip: "%s,%s", node-labels: "", provider-id: "kind://docker/kind/%s"}
skipPhases: [preflight]
`, host.IP(), host.IPv6(), host.Name())
		documents := kubeadmDocument("ClusterConfiguration", `kubernetesVersion: v`+version+`
clusterName: kind
controlPlaneEndpoint: "`+endpoint+`"
apiServer: {certSANs: [localhost, 127.0.0.1], extraArgs: {runtime-config: ""}}
controllerManager: {extraArgs: {enable-hostpath-provisioner: "true"}}
scheduler: {extraArgs: null}
networking: {podSubnet: "`+lab.PodSubnet+","+lab.PodSubnetIPv6+`", serviceSubnet: "10.96.0.0/16,fd00:10:96::/112"}`) +
			kubeadmDocument("InitConfiguration", registration+fmt.Sprintf("bootstrapTokens: [{token: abcdef.0123456789abcdef}]\nlocalAPIEndpoint: {advertiseAddress: %s, bindPort: 6443}", host.IP())) +
			kubeadmDocument("JoinConfiguration", registration+role+"\ndiscovery: {bootstrapToken: {apiServerEndpoint: \""+endpoint+"\", token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}}")
		host.WriteFile("/kind/kubeadm.conf", strings.ReplaceAll(documents, "v1beta4", "v1beta3")+
			"---\napiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nfailSwapOn: false\nimageGCHighThresholdPercent: 100\n"+
			"---\napiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: iptables\nconntrack: {maxPerCore: 0}\n")
	}
	if printed := callKubeadm(first, "init --config=/kind/kubeadm.conf --skip-token-print --v=6"); strings.Contains(printed.Stdout+printed.Stderr, "abcdef.0123456789abcdef") {
		t.Errorf("the token was printed: %s", printed)
	}
	copySharedKeys(first, second, callerCerts)
	first.CopyTo(second, lab.AdminKubeconfig)
	callKubeadm(second, "join --config /kind/kubeadm.conf --v=6")
	callKubeadm(worker, "join --config /kind/kubeadm.conf --v=6")
	awaitEtcdVoters(t, first, "node1", "node2")

	wantSuccess(t, first.Run("kubectl", "config", "view", "-o", "jsonpath={.clusters[*].name}/{.users[*].name}/{.contexts[*].name}"), `^\S+/\S+/\S+$`)
	first.Must("kubectl", "taint", "node", "node1", "node-role.kubernetes.io/control-plane-")
	wantSuccess(t, first.Run("kubectl", "label", "node", "node1", "node.kubernetes.io/exclude-from-external-load-balancers-"), "unlabeled")
	first.Shell("rm /etc/kubernetes/pki/apiserver.{crt,key}")
	callKubeadm(first, "init phase certs apiserver --config /kind/kubeadm.conf")

	first.MustInput(`{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "dns6", "namespace": "kube-system"}, "spec": {"ipFamilies": ["IPv6"],
		"clusterIP": "fd00:10:96::a", "selector": {"k8s-app": "kube-dns"}, "ports": [{"port": 53, "protocol": "UDP"}]}}`, "kubectl", "create", "-f", "-")
	first.AwaitReady("node1", "node2", "node3")
	worker.AwaitDNS("10.96.0.10")
	labtest.Eventually(t, time.Minute, "an answer through the IPv6 Service", func() error {
		lookup := worker.Run("dig", "+short", "+time=1", "+tries=1", "@fd00:10:96::a", "dns6.kube-system.svc.cluster.local", "AAAA")
		if lookup.Stdout != "fd00:10:96::a\n" {
			return errors.New(lookup.String())
		}
		return nil
	})
	wantSuccess(t, first.Run("kubectl", "get", "node", "node3", "-o", "jsonpath={.spec.podCIDRs}"), `10\.244\..*fd00:10:244:`)
}

func TestCallerClusterAPIWithRootlessControlPlane(t *testing.T) {
	const version = "1.31.4"
	l := labtest.New(t)
	first, second, worker := linkedNode(t, l, 1, version), linkedNode(t, l, 2, version), linkedNode(t, l, 3, version)
	endpoint := l.LoadBalancer(first, second)
	for _, ca := range []string{"ca", "front-proxy-ca", "etcd/ca"} {
		signWithOpenSSL(first, callerCerts+ca, "", "/CN=kubernetes", "")
	}
	first.Shell("cd " + callerCerts + "; openssl genrsa -traditional -out sa.key 2048; openssl rsa -in sa.key -pubout -out sa.pub")
	copySharedKeys(first, second, callerCerts)
	hash := caHashOf(first, callerCerts+"ca.crt")

	first.WriteFile("/run/kubeadm/kubeadm.yaml", kubeadmDocument("ClusterConfiguration", `kubernetesVersion: v`+version+`
clusterName: workload
controlPlaneEndpoint: "`+endpoint+`"
featureGates: {ControlPlaneKubeletLocalMode: true, RootlessControlPlane: true}
apiServer: {}
dns: {}
etcd: {}
proxy: {}
networking: {podSubnet: `+lab.PodSubnet+`}`)+kubeadmDocument("InitConfiguration", "localAPIEndpoint: {}\nnodeRegistration: {taints: null}"))
	callKubeadm(first, "init --config /run/kubeadm/kubeadm.yaml --v 5")

	// It makes its own tokens, and edits the stored config for the nodes that join later.
	first.Shell(`kubectl -n kube-system create secret generic bootstrap-token-caller --type bootstrap.kubernetes.io/token \
			--from-literal token-id=caller --from-literal token-secret=0123456789abcdef --from-literal usage-bootstrap-signing=true \
			--from-literal usage-bootstrap-authentication=true --from-literal auth-extra-groups=system:bootstrappers:kubeadm:default-node-token
		kubectl -n kube-system get configmap kubeadm-config -o json |
			jq '.data.ClusterConfiguration |= sub("scheduler: {}"; "scheduler: {extraArgs: [{name: v, value: \"1\"}]}")' | kubectl replace -f -`)
	discovery := fmt.Sprintf("discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %s, caCertHashes: [%q]}}\n", endpoint, callerToken, hash)
	second.WriteFile("/run/kubeadm/kubeadm-join-config.yaml", kubeadmDocument("JoinConfiguration", discovery+"controlPlane: {localAPIEndpoint: {}}"))
	worker.WriteFile("/etc/kubeadm.yml", kubeadmDocument("JoinConfiguration", discovery+"nodeRegistration: {taints: [{key: node.cluster.x-k8s.io/uninitialized, effect: NoSchedule}]}"))
	callKubeadm(worker, "join --ignore-preflight-errors=Swap,SystemVerification --config /etc/kubeadm.yml --v 5")
	callKubeadm(second, "join --config /run/kubeadm/kubeadm-join-config.yaml --v 5")

	awaitEtcdVoters(t, first, "node1", "node2")
	wantText(t, "the later scheduler", second.ReadFile("/etc/kubernetes/manifests/kube-scheduler.yaml"), "--v=1")
	wantSuccess(t, first.Run("kubectl", "get", "nodes", "-o", `jsonpath={range .items[*]}{.metadata.name} {.spec.taints[*].key}{"\n"}{end}`),
		"node1 .*node-role.kubernetes.io/control-plane", "node2 .*node-role.kubernetes.io/control-plane", "node3 .*node.cluster.x-k8s.io/uninitialized")
	wantSuccess(t, second.Run("openssl", "x509", "-noout", "-subject", "-in", callerCerts+"apiserver.crt"), "CN ?= ?kube-apiserver\n")
	wantSuccess(t, first.Run("kubectl", "-n", "kube-system", "get", "deployment/coredns", "daemonset/kube-proxy", "configmap/coredns", "-o", "yaml"),
		"name: config-volume", "Corefile:", `image: \S+coredns:v\d+\.\d+\.\d+`)
	awaitKubectl(t, first, "-n", "kube-system", "get", "pod", "etcd-node2", "kube-apiserver-node2", "kube-controller-manager-node2", "kube-scheduler-node2")

	for _, host := range []*labtest.Host{first, second} {
		wantSuccess(t, host.Run("bash", "-c", `for p in /proc/[0-9]*; do echo "$(stat -c %U "$p") $(cat "$p/comm")"; done`),
			"kubeadm-kas kube-apiserver", "kubeadm-kcm kube-controller", "kubeadm-ks kube-scheduler", "kubeadm-etcd etcd")
	}
	callKubeadm(second, "reset --force")
	if accounts := second.Must("cat", "/etc/passwd", "/etc/group").Stdout; strings.Contains(accounts, "kubeadm-") {
		t.Errorf("accounts are left:\n%s", accounts)
	}
}
