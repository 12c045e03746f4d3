//go:build e2e && full

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const kinderFlags = " --config=/kind/kubeadm.conf --v=6"

func TestCallerKinderPhaseByPhase(t *testing.T) {
	const version = "1.34.3"
	l := labtest.New(t)
	first, second, worker := linkedNode(t, l, 1, version), linkedNode(t, l, 2, version), linkedNode(t, l, 3, version)
	endpoint := l.LoadBalancer(first, second)
	wantText(t, "the version", callKubeadm(first, "version -o=short").Stdout, `^v1\.\d+\.\d+\S*\n$`)
	const common = `nodeRegistration: {criSocket: /run/containerd/containerd.sock, ignorePreflightErrors: [Swap, SystemVerification]}
patches: {directory: /kinder/patches}
`
	for _, host := range []*labtest.Host{first, second, worker} {
		role := "controlPlane: {certificateKey: " + labtest.CertificateKey + "}\n"
		if host == worker {
			role = ""
		}
		host.WriteFile("/kinder/patches/kube-scheduler0+strategic.yaml", "metadata: {annotations: {patched: kinder}}")
		host.WriteFile("/kind/kubeadm.conf",
			kubeadmDocument("ClusterConfiguration", fmt.Sprintf("kubernetesVersion: v%s\ncontrolPlaneEndpoint: %q\nencryptionAlgorithm: ECDSA-P384\nnetworking: {podSubnet: %s}", version, endpoint, lab.PodSubnet))+
				kubeadmDocument("InitConfiguration", common+"bootstrapTokens: [{token: "+callerToken+"}]\ncertificateKey: "+labtest.CertificateKey)+
				kubeadmDocument("JoinConfiguration", common+role+fmt.Sprintf("discovery: {bootstrapToken: {apiServerEndpoint: %q, token: %s, unsafeSkipCAVerification: true}}", endpoint, callerToken))+
				kubeadmDocument("UpgradeConfiguration", "plan: {kubernetesVersion: v"+version+"}\ndiff: {kubernetesVersion: v"+version+"}\n"+
					"apply: {kubernetesVersion: v"+version+", forceUpgrade: true, patches: {directory: /kinder/patches}}\nnode: {patches: {directory: /kinder/patches}}")+
				kubeadmDocument("ResetConfiguration", "force: true"))
	}
	phases := func(host *labtest.Host, command string, names ...string) {
		for _, name := range names {
			callKubeadm(host, "%s phase %s"+kinderFlags, command, name)
		}
	}
	phases(first, "init", "preflight", "kubelet-start", "certs all", "kubeconfig all", "control-plane all", "etcd local")
	awaitLocalAPI(t, first)
	phases(first, "init", "upload-config all", "upload-certs --upload-certs", "mark-control-plane", "bootstrap-token", "addon all")
	phases(second, "join", "preflight", "control-plane-prepare all", "kubelet-start", "control-plane-join all")
	phases(worker, "join", "preflight", "kubelet-start")
	awaitEtcdVoters(t, first, "node1", "node2")
	first.AwaitReady("node1", "node2", "node3")

	wantText(t, "the joined scheduler", second.ReadFile("/etc/kubernetes/manifests/kube-scheduler.yaml"), "patched: kinder")
	wantSuccess(t, worker.Run("kubectl", "--kubeconfig", "/etc/kubernetes/kubelet.conf", "-n", "kube-system", "get", "configmap", "kubelet-config", "kube-proxy"))
	for file, subject := range map[string]string{"admin": "O ?= ?kubeadm:cluster-admins, CN ?= ?kubernetes-admin\n", "super-admin": "O ?= ?system:masters, CN ?= ?kubernetes-super-admin\n"} {
		wantSuccess(t, first.Shell("awk '/client-certificate-data/ {print $2}' /etc/kubernetes/"+file+".conf | base64 -d | openssl x509 -noout -subject"), subject)
	}
	wantPresence(t, second, false, "/etc/kubernetes/super-admin.conf")
	callKubeadm(second, "certs renew super-admin.conf")
	callKubeadm(second, "certs check-expiration")

	awaitLocalAPI(t, second)
	for _, command := range []string{"plan", "diff", "apply"} {
		callKubeadm(first, "upgrade %s"+kinderFlags, command)
	}
	callKubeadm(worker, "upgrade node"+kinderFlags)
	for _, host := range []*labtest.Host{worker, second, first} {
		callKubeadm(host, "reset"+kinderFlags)
		wantPresence(t, host, false, lab.AdminKubeconfig, "/etc/kubernetes/super-admin.conf", "/etc/kubernetes/kubelet.conf")
	}
}

func TestCallerKinderDryRuns(t *testing.T) {
	const version = "v1.33.4"
	host := linkedNode(t, labtest.New(t), 1, version[1:])
	join := "join 10.77.0.2:6443 --token " + callerToken + " --discovery-token-unsafe-skip-ca-verification"
	for _, command := range []string{
		"init --kubernetes-version=" + version + " --upload-certs",
		join,
		join + " --control-plane --certificate-key " + labtest.CertificateKey,
		"upgrade apply -f " + version + " --allow-experimental-upgrades=true",
		"upgrade node",
		"reset --force=true",
	} {
		wantUntouched(t, host, func() { wantSuccess(t, host.Run(strings.Fields("kubeadm "+command+" --dry-run --v=6")...)) })
	}
}
