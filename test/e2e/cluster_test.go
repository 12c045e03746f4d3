//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const (
	spineToken  = "spine1.0123456789abcdef"
	spineSocket = "unix:///run/containerd/containerd.sock"
)

// It names no version: init has to take the kubelet's.
var spineConfig = kubeadmDocument("InitConfiguration", `bootstrapTokens:
- {token: `+spineToken+`, description: for workers, ttl: 2h}
- {token: spine2.0123456789abcdef, description: for discovery, usages: [signing], groups: [], expires: "2099-01-02T03:04:05Z"}
- {token: spine3.0123456789abcdef, usages: [authentication], groups: ["system:bootstrappers:racks"], ttl: 0s}`) +
	kubeadmDocument("ClusterConfiguration", `networking: {podSubnet: `+lab.PodSubnet+`}
apiServer: {certSANs: [LB-Prod.Example.COM]}
etcd:
  local:
    serverCertSANs: [Etcd-LB.Example.COM]
    peerCertSANs: [Peer.Example.COM]
    extraArgs:
    - {name: listen-client-urls, value: "https://0.0.0.0:2379"}
    - {name: listen-metrics-urls, value: "http://[::]:2391,http://127.0.0.1:2392"}`)

// spine is a control plane and a worker, and the commands that made them.
type spine struct {
	controlPlane, worker *labtest.Host
	init, join           []string
}

func TestClusterFromInitToReset(t *testing.T) {
	l := labtest.New(t)
	s := spine{controlPlane: l.Node(1), worker: l.Node(2)}
	s.controlPlane.WriteFile("/root/cluster.yaml", spineConfig)
	s.init = []string{"slipway", "init", "--config", "/root/cluster.yaml", "--node-name", "bridge", "--cri-socket", spineSocket}

	wantUntouched(t, s.controlPlane, func() {
		wantRefusal(t, s.controlPlane.Run(append(s.init, "--token", "SPINE1.0123456789ABCDEF")...), "--token")
		wantSuccess(t, s.controlPlane.Run(append(s.init, "--dry-run")...), "Would write /etc/kubernetes/pki/ca.key", `\+.*--service-cluster-ip-range`)
	})
	made := decodeResult(t, s.controlPlane.Run(append(s.init, "--upload-certs", "-o", "json")...))
	if made.Endpoint != "10.77.0.1:6443" || made.Token != spineToken || len(made.CACertHashes) != 1 || len(made.CertificateKey) != 64 || len(made.Changes) == 0 {
		t.Fatalf("init printed %+v", made)
	}
	s.join = []string{"slipway", "join", made.Endpoint, "--token", made.Token, "--discovery-token-ca-cert-hash", made.CACertHashes[0],
		"--node-name", "deck", "--cri-socket", spineSocket}
	wantUntouched(t, s.worker, func() {
		wantSuccess(t, s.worker.Run(append(s.join, "--dry-run")...), "Would write /var/lib/kubelet/config.yaml")
	})
	if joined := decodeResult(t, s.worker.Run(append(s.join, "-o", "json")...)); joined.Endpoint != made.Endpoint || len(joined.Changes) == 0 {
		t.Errorf("join printed %+v", joined)
	}

	for _, step := range []struct {
		name  string
		check func(spine, *testing.T)
	}{
		{"nodes are named and registered", spine.registered},
		{"SANs and probes", spine.sansAndProbes},
		{"tokens", spine.tokens},
		{"another config is refused", spine.refusesAnother},
		{"nodes are Ready and DNS answers", spine.serves},
		{"running again changes nothing", spine.runsAgain},
		{"reset of a worker", spine.resetWorker},
		{"reset of a control plane", spine.resetControlPlane},
	} {
		t.Run(step.name, func(t *testing.T) { step.check(spine{s.controlPlane.For(t), s.worker.For(t), s.init, s.join}, t) })
	}
}

// registered does not wait: join has to have done that.
func (s spine) registered(t *testing.T) {
	for name, host := range map[string]*labtest.Host{"bridge": s.controlPlane, "deck": s.worker} {
		wantSuccess(t, s.controlPlane.Run("kubectl", "get", "node", name, "-o", "yaml"), "kubeadm.alpha.kubernetes.io/cri-socket: "+spineSocket)
		wantSuccess(t, host.Run("kubectl", "--kubeconfig", "/etc/kubernetes/kubelet.conf", "auth", "whoami"), "system:node:"+name)
		wantText(t, "the kubelet's flags", host.ReadFile("/var/lib/kubelet/kubeadm-flags.env"), "--hostname-override="+name)
		wantText(t, "the kubelet's instance config", host.ReadFile("/var/lib/kubelet/instance-config.yaml"), spineSocket)
		wantPresence(t, host, false, unfinishedMarker, "/etc/kubernetes/bootstrap-kubelet.conf")
		if open := host.Shell(`find /etc/kubernetes \( -name '*.key' -o -name '*.conf' \) ! -perm 600`).Stdout; open != "" {
			t.Errorf("not mode 0600: %s", open)
		}
	}
}

func (s spine) sansAndProbes(t *testing.T) {
	for file, names := range map[string][]string{
		"apiserver":   {"DNS:lb-prod.example.com"},
		"etcd/server": {"DNS:etcd-lb.example.com", "IP Address:127.0.0.1", "IP Address:0:0:0:0:0:0:0:1"},
		"etcd/peer":   {"DNS:peer.example.com"},
	} {
		wantSuccess(t, s.controlPlane.Run("openssl", "x509", "-noout", "-ext", "subjectAltName", "-in", "/etc/kubernetes/pki/"+file+".crt"), names...)
	}
	// The pod is Ready only if the kubelet's probes reach it.
	s.controlPlane.Must("kubectl", "-n", "kube-system", "wait", "--for=create", "--timeout=2m", "pod/etcd-bridge")
	wantSuccess(t, s.controlPlane.Run("kubectl", "-n", "kube-system", "get", "pod/etcd-bridge", "-o",
		"jsonpath={range .spec.containers[0]['livenessProbe','readinessProbe','startupProbe']}{.httpGet.host} {end}"), "^::1 ::1 ::1 $")
	wantText(t, "etcd's manifest", s.controlPlane.ReadFile("/etc/kubernetes/manifests/etcd.yaml"), `(?m)[pP]ort: 2391$`)
	s.controlPlane.Must("kubectl", "-n", "kube-system", "wait", "--for=condition=Ready", "--timeout=2m", "pod/etcd-bridge")
}

func (s spine) tokens(t *testing.T) {
	host := s.controlPlane
	wantSuccess(t, host.Run("slipway", "token", "list"),
		spineToken+` +1h +\S+ +authentication,signing +for workers +system:bootstrappers:kubeadm:default-node-token`,
		`spine2\.\w+ +\S+ +2099-01-02T03:04:05Z +signing +for discovery`,
		`spine3\.\w+ +<forever> +<never> +authentication +<none> +system:bootstrappers:racks`)

	generated := strings.TrimSpace(host.Must("slipway", "token", "generate").Stdout)
	id, _, _ := strings.Cut(generated, ".")
	secret := []string{"kubectl", "-n", "kube-system", "get", "secret", "bootstrap-token-" + id}
	wantSuccess(t, host.Run("slipway", "token", "create", generated, "--dry-run"))
	wantRefusal(t, host.Run(secret...), "NotFound")
	if created := decodeResult(t, host.Run("slipway", "token", "create", generated, "-o", "json")); created.Token != generated || !slices.Contains(s.join, created.CACertHashes[0]) {
		t.Errorf("token create printed %+v", created)
	}
	wantSuccess(t, host.Run("kubeadm", "token", "list"), generated)
	wantRefusal(t, host.Run("slipway", "token", "create", generated), id)
	wantSuccess(t, host.Run("slipway", "token", "delete", id))
	wantRefusal(t, host.Run(secret...), "NotFound")
	wantRefusal(t, host.Run("slipway", "token", "delete", id), "no token "+id)
}

func (s spine) refusesAnother(t *testing.T) {
	wantUntouched(t, s.controlPlane, func() {
		wantRefusal(t, s.controlPlane.Run(append(s.init, "--pod-network-cidr", "10.200.0.0/16")...),
			`\[ERROR FileAvailable--etc-kubernetes-manifests-kube-apiserver.yaml\]`, `\[ERROR DirAvailable--var-lib-etcd\]`, `\[ERROR Port-6443\]`,
			`\| -.*--cluster-cidr=10.244.0.0/16`, `\| \+.*--cluster-cidr=10.200.0.0/16`)
		wantRefusal(t, s.controlPlane.Run(append(s.init, "--skip-phases", "addon/kube-proxy")...), `\| \+.*disabled: true`)
		wantRefusal(t, s.controlPlane.Run(s.join...), `\[ERROR FileAvailable--etc-kubernetes-kubelet.conf\]`, `\| -role: control plane`)
	})
	wantUntouched(t, s.worker, func() {
		wantRefusal(t, s.worker.Run(append(s.join, "--node-name", "hold")...), `\[ERROR FileAvailable--etc-kubernetes-kubelet.conf\]`, `\| -name: deck`, `\| \+name: hold`)
		wantRefusal(t, s.worker.Run("slipway", "init"), `\[ERROR Port-10250\]`)
	})
}

func (s spine) serves(t *testing.T) {
	s.controlPlane.AwaitReady("bridge", "deck")
	if answer := s.worker.AwaitDNS("10.96.0.10"); answer.String() != "10.96.0.1" {
		t.Errorf("the API's Service resolves to %s", answer)
	}
}

func (s spine) runsAgain(t *testing.T) {
	host := s.controlPlane
	objects := func() string {
		return host.Shell(`export KUBECONFIG=/root/super-admin.conf
			kubectl get -A clusterrolebindings,rolebindings,secrets -o name
			kubectl -n kube-system get configmaps coredns kube-proxy kubeadm-config kubelet-config -o yaml
			kubectl -n kube-system get deployment/coredns daemonset/kube-proxy -o jsonpath='{.items[*].spec}'
			kubectl get node bridge -o jsonpath='{.spec.taints}'`).Stdout
	}
	again := func(host *labtest.Host, command []string) (printed printedResult) {
		t.Helper()
		before := objects()
		wantUntouched(t, host, func() { printed = decodeResult(t, host.Run(append(command, "-o", "json")...)) })
		if after := objects(); len(printed.Changes) > 0 || after != before {
			t.Errorf("%s changed %v; the objects were\n%s\nand are\n%s", command[1], printed.Changes, before, after)
		}
		return printed
	}
	host.Must("cp", "/etc/kubernetes/super-admin.conf", "/root")
	if printed := again(host, s.init); printed.Token != spineToken {
		t.Errorf("init printed the token %q", printed.Token)
	}

	host.Shell(`slipway token delete spine1
		rm /etc/kubernetes/super-admin.conf
		kubectl taint node bridge node-role.kubernetes.io/control-plane-
		kubectl -n kube-system patch configmap coredns -p '{"data": {"extra": "edited"}}'
		kubectl -n kube-system patch deployment coredns -p '{"spec": {"revisionHistoryLimit": 3}}'
		kubectl -n kube-public delete rolebinding kubeadm:bootstrap-signer-clusterinfo
		kubectl delete clusterrolebinding kubeadm:node-autoapprove-bootstrap kubeadm:cluster-admins`)
	// Waived checks must not open a way around the comparison.
	if printed := again(host, append(s.init, "--upload-certs", "--ignore-preflight-errors=all")); printed.Token != "" {
		t.Errorf("init printed the deleted token %q", printed.Token)
	}
	again(s.worker, s.join)
	s.worker.WriteFile("/root/later/kubeletconfiguration.yaml", "maxPods: 7\n")
	wantUntouched(t, s.worker, func() {
		wantRefusal(t, s.worker.Run(append(slices.Clone(s.join), "--patches", "/root/later")...), `\| the patch kubeletconfiguration.yaml is new`, "slipway reconfigure")
	})

	host.Must(slices.Concat([]string{"slipway", "init", "phase", "kubeconfig", "super-admin"}, s.init[2:])...)
	host.Must(slices.Concat([]string{"slipway", "init", "phase", "bootstrap-token"}, s.init[2:])...)
	wantSuccess(t, host.Run("slipway", "token", "list"), spineToken)
}

func (s spine) resetWorker(t *testing.T) {
	host := s.worker
	const volume = "/var/lib/kubelet/pods/0000/volumes/data"
	host.Shell(fmt.Sprintf(`mkdir -p /srv/volume /srv/keys %[1]s /etc/kubernetes/pki/mounted /var/lib/etcd/member
		touch /srv/volume/precious /srv/keys/precious /var/lib/etcd/member/precious
		mount --bind /srv/volume %[1]s
		mount --bind /srv/keys /etc/kubernetes/pki/mounted
		iptables -N KUBE-ROUTER-INPUT
		iptables -A INPUT -p tcp --dport 9 -j KUBE-ROUTER-INPUT
		iptables -t nat -A POSTROUTING -s 192.0.2.0/24 -j MASQUERADE
		nft add table ip firewall`, volume))
	wantText(t, "the rules before", host.Must("iptables-save").Stdout, "KUBE-SVC-", "-j KUBE-SERVICES")

	wantUntouched(t, host, func() {
		wantRefusal(t, host.RunInput("n\n", "slipway", "reset"), "not confirmed")
		wantSuccess(t, host.Run("slipway", "reset", "--dry-run", "--cleanup-network"), "Would stop the kubelet", "Would remove kube-proxy's rules")
	})
	wantSuccess(t, host.RunInput("y\n", "slipway", "reset"))
	wantPresence(t, host, true, "/srv/volume/precious", "/srv/keys/precious", "/var/lib/etcd/member/precious", "/etc/cni/net.d/10-lab.conflist")
	wantPresence(t, host, false, "/var/lib/kubelet/pods", "/etc/kubernetes/kubelet.conf", "/etc/kubernetes/pki/ca.crt")
	wantSuccess(t, host.Run("ctr", "-n", "k8s.io", "containers", "list", "-q"), "^$")
	wantText(t, "the rules after a plain reset", host.Must("iptables-save").Stdout, "KUBE-SVC-")

	wantSuccess(t, host.Run("slipway", "reset", "--force", "--cleanup-network"))
	wantPresence(t, host, false, "/etc/cni/net.d/10-lab.conflist")
	rules := host.Shell("iptables-save; ip6tables-save; nft list tables").Stdout
	wantText(t, "the rules that are not kube-proxy's", rules, "--dport 9 -j KUBE-ROUTER-INPUT", "192.0.2.0/24 -j MASQUERADE", "table ip firewall", ":KUBE-FIREWALL")
	if left := strings.NewReplacer("KUBE-ROUTER", "", "KUBE-FIREWALL", "", "KUBE-KUBELET", "", "KUBE-IPTABLES-HINT", "").Replace(rules); strings.Contains(left, "KUBE-") {
		t.Errorf("some of kube-proxy's rules are left:\n%s", rules)
	}
}

func (s spine) resetControlPlane(t *testing.T) {
	host := s.controlPlane
	wantRefusal(t, host.RunInput("", "slipway", "reset"), "etcd's data in /var/lib/etcd", "only member")
	wantSuccess(t, host.Run("slipway", "reset", "--force"), `(?s)Removed pod kube-system/kube-proxy.*Stopped kube-apiserver`)
	wantSuccess(t, host.Run("find", "/etc/kubernetes", "/var/lib/kubelet", "/var/lib/etcd", "-type", "f"), "^$")
	wantSuccess(t, host.Run("ctr", "-n", "k8s.io", "containers", "list", "-q"), "^$")
	wantSuccess(t, host.Run("slipway", "init", "phase", "preflight"))
}
