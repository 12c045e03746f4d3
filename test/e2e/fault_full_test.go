//go:build e2e && full

package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const fillEtcdDisk = "mkdir -p /var/lib/etcd && mount -t tmpfs -o size=1m,mode=700 tmpfs /var/lib/etcd"

func ignoring(check string) []string { return []string{"--ignore-preflight-errors", check} }

// patching makes a directory with one patch, for initial: patchesConfig.
func patching(target, patch string) string {
	return "mkdir /root/patches && echo '" + patch + "' >/root/patches/" + target + ".yaml"
}

const (
	patchesConfig   = "patches: {directory: /root/patches}"
	absentEtcdImage = "etcd: {local: {imageRepository: '127.0.0.1:5000', imageTag: 3.6.99-0}}"
)

// silentRuntime does not tell the kubelet its cgroup driver.
var silentRuntime = []lab.Option{lab.WithContainerd(lab.Containerd17)}

var initFaults = []fault{
	kubeletFlagFault, etcdFlagFault, apiServerFlagFault,
	{
		name: "bad controller manager flag", cluster: "controllerManager: {" + bogusFlag + "}",
		want: []string{"kube-controller-manager exits", `\| .*unknown flag: --bogus`, "fix: .*controllerManager.extraArgs"},
	},
	{
		name: "bad scheduler flag", cluster: "scheduler: {" + bogusFlag + "}",
		want: []string{"kube-scheduler exits", `\| .*unknown flag: --bogus`, "fix: .*scheduler.extraArgs"},
	},
	{
		name: "unknown admission plugin", cluster: "apiServer: {extraArgs: [{name: enable-admission-plugins, value: Nonesuch}]}",
		want: []string{"kube-apiserver exits", `\| .*Nonesuch.* is unknown`},
	},
	{
		name: "file that the pod cannot see", cluster: "scheduler: {extraArgs: [{name: config, value: /etc/hidden/config.yaml}]}",
		// With patches, which might add the mount, the validator only warns.
		initial: patchesConfig, induce: "mkdir /root/patches /etc/hidden && touch /etc/hidden/config.yaml",
		want: []string{"kube-scheduler exits", `\| .*/etc/hidden/config.yaml: no such file`, "fix: .*scheduler.extraVolumes"},
	},
	{
		name: "bad kubelet config", kubelet: "featureGates: {Nonesuch: true}",
		want: []string{"The kubelet is not running", `\| .*Nonesuch`},
	},
	{
		name: "kubelet binary that is gone", flags: ignoring("KubeletVersion"), induce: "rm /usr/local/bin/kubelet",
		want: []string{"The kubelet is not running", `\| .*/usr/local/bin/kubelet: No such file`},
	},
	{
		name: "kubelet binary that is gone, with a journal that lags", flags: ignoring("KubeletVersion"),
		induce: `rm /usr/local/bin/kubelet
systemd-run --quiet bash -c 'for _ in {1..60}; do pkill -STOP -x systemd-journal; sleep 1; pkill -CONT -x systemd-journal; sleep 0.02; done'`,
		want: []string{"The kubelet is not running", `\| .*/usr/local/bin/kubelet: No such file`},
	},
	{
		name: "missing image in preflight", cluster: absentEtcdImage,
		want: []string{`ERROR ImagePull.*etcd:3.6.99-0`},
	},
	{
		name: "missing image", cluster: absentEtcdImage, initial: "nodeRegistration: {imagePullPolicy: Never}",
		want: []string{"cannot start etcd", `\| .*etcd:3.6.99-0`, "fix: .*import the image"},
	},
	{
		name:   "missing sandbox image",
		induce: `sed -i 's|registry.k8s.io/pause:[0-9.]*|127.0.0.1:5000/pause:0.1|' /etc/containerd/config.toml && systemctl restart containerd`,
		want:   []string{"cannot start", `\| .*pause:0.1`, "fix: .*sandbox image"},
	},
	{
		name: "stopped runtime in preflight", induce: "systemctl stop containerd",
		want: []string{"ERROR CRI.*container runtime is not running.*systemctl enable --now containerd"},
	},
	{
		name: "stopped runtime", induce: "systemctl stop containerd", flags: []string{"--skip-phases", "preflight"},
		want: []string{"containerd is stopped", "fix: .*systemctl enable --now containerd"},
	},
	{
		name: "taken port in preflight", induce: holdPort(6443),
		want: []string{`ERROR Port-6443.*is in use by socat \(pid \d+\)`},
	},
	{
		name: "taken port", induce: holdPort(2380), flags: ignoring("Port-2380"),
		want: []string{"etcd exits", `\| .*2380: bind: address already in use`},
	},
	{
		name: "full disk in preflight", induce: fillEtcdDisk,
		want: []string{"ERROR DiskSpace.*/var/lib/etcd"},
	},
	{
		name: "full disk", induce: fillEtcdDisk, flags: ignoring("DiskSpace"),
		want: []string{"etcd exits", `\| .*no space left on device`, "fix: free some space"},
	},
	{
		name: "cgroup driver mismatch in preflight", kubelet: "cgroupDriver: cgroupfs", host: silentRuntime,
		want: []string{"ERROR CgroupDriver.*cgroupDriver: systemd"},
	},
	{
		name: "cgroup driver mismatch", kubelet: "cgroupDriver: cgroupfs", flags: ignoring("CgroupDriver"), host: silentRuntime,
		want: []string{"cannot start", `\| .*expected cgroupsPath`, "fix: use one cgroup driver"},
	},
	{
		name: "address of another machine", initial: "localAPIEndpoint: {advertiseAddress: 10.77.0.9}",
		want: []string{"etcd exits", `\| .*cannot assign requested address`},
	},
	{
		name:    "missing host path",
		cluster: "scheduler: {extraVolumes: [{name: extra, hostPath: /etc/absent, mountPath: /extra, pathType: File}]}",
		want:    []string{"cannot start kube-scheduler", `\| .*/etc/absent is not a file`},
	},
	{
		name: "command that is not in the image", initial: patchesConfig,
		induce: patching("kube-scheduler+json", `[{"op": "replace", "path": "/spec/containers/0/command/0", "value": "nonesuch"}]`),
		want:   []string{"kube-scheduler", `\| .*nonesuch.*not found`},
	},
	{
		name: "manifest that the kubelet refuses", initial: patchesConfig,
		induce: patching("kube-scheduler", `{"spec": {"dnsPolicy": "Nonesuch"}}`),
		want:   []string{"cannot start kube-scheduler", `\| .*dnsPolicy`},
	},
	{
		name: "pod that does not fit", initial: patchesConfig,
		induce: patching("kube-scheduler", `{"spec": {"nodeSelector": {"rack": "elsewhere"}}}`),
		want:   []string{"cannot start kube-scheduler", `\| .*(?i:affinity)`},
	},
}

func TestInitFaults(t *testing.T) {
	l := labtest.New(t)
	l.Boot(9)
	for _, f := range initFaults {
		host := l.Node(1, f.host...)
		t.Run(f.name, func(t *testing.T) { f.run(t, host.For(t)) })
		host.Destroy()
	}
}

func TestJoinFaults(t *testing.T) {
	l := labtest.New(t)
	controlPlane, worker := l.Node(1), l.Node(2)
	join := worker.JoinCommand("slipway", controlPlane.Must("slipway", "init", "--kubernetes-version", lab.NewestVersion()))
	with := func(flag string, edit func(string) string) []string {
		command := slices.Clone(join)
		value := slices.Index(command, flag) + 1
		command[value] = edit(command[value])
		return command
	}

	t.Run("wrong token", func(t *testing.T) {
		labtest.Eventually(t, time.Minute, "cluster-info to be signed", func() error {
			return controlPlane.For(t).Run("sh", "-c", "kubectl -n kube-public get configmap cluster-info -o yaml | grep jws-kubeconfig-").Err()
		})
		command := with("--token", func(token string) string { return token[:7] + strings.Repeat("0", 16) })
		expectDiagnosis(t, worker.For(t), command, "its secret is wrong", "fix: .*token create")
	})
	t.Run("unknown token", func(t *testing.T) {
		command := with("--token", func(token string) string { return "000000" + token[6:] })
		expectDiagnosis(t, worker.For(t), command, "token 000000 is unknown to the cluster, or has expired", "fix: .*token create")
	})
	t.Run("expired token", func(t *testing.T) {
		expired := strings.TrimSpace(controlPlane.For(t).Must("slipway", "token", "create", "--ttl", "1s").Stdout)
		labtest.Eventually(t, time.Minute, "the token to expire", func() error {
			return controlPlane.For(t).Run("sh", "-c", "curl -ks -H 'Authorization: Bearer "+expired+"' https://127.0.0.1:6443/version | grep Unauthorized &&"+
				"! kubectl -n kube-public get configmap cluster-info -o yaml | grep "+expired[:6]).Err()
		})
		expectDiagnosis(t, worker.For(t), with("--token", func(string) string { return expired }), "or has expired", "fix: .*token create")
	})
	t.Run("wrong CA hash", func(t *testing.T) {
		command := with("--discovery-token-ca-cert-hash", func(string) string { return "sha256:" + strings.Repeat("0", 64) })
		expectDiagnosis(t, worker.For(t), command, "none of the hashes given; it has sha256:", "fix: ")
	})
	for name, block := range map[string]struct{ command, reason string }{
		"refused":  {"iptables -%s OUTPUT -p tcp --dport 6443 -j REJECT --reject-with tcp-reset", "the connection is refused"},
		"no route": {"iptables -%s OUTPUT -p tcp --dport 6443 -j REJECT --reject-with icmp-host-unreachable", "there is no route"},
		"dropped":  {"iptables -%s INPUT -p tcp --sport 6443 -j DROP", "a firewall drops the packets"},
	} {
		worker.Shell(fmt.Sprintf(block.command, "I"))
		t.Run(name, func(t *testing.T) { expectRetryReason(t, worker.For(t), join, block.reason) })
		worker.Shell(fmt.Sprintf(block.command, "D"))
	}
	t.Run("clock skew", func(t *testing.T) {
		host := controlPlane.For(t)
		defer serveAPICertificate(t, host, host.ReadFile(servedCertificate), true)
		serveAPICertificate(t, host, fromTomorrow(t, host), false)
		expectRetryReason(t, worker.For(t), join, "clock skew")
	})
	t.Run("bad kubelet flag", func(t *testing.T) {
		host := worker.For(t)
		host.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--bogus\n")
		expectDiagnosis(t, host, join, "The kubelet is not running", `\| .*unknown flag: --bogus`, "fix: .*/etc/default/kubelet")
	})
	worker.WriteFile("/etc/default/kubelet", "")
	worker.Must(join...)
}

// expectRetryReason requires that a join's first retry names the reason.
func expectRetryReason(t *testing.T, host *labtest.Host, join []string, reason string) {
	t.Helper()
	began, running := time.Now(), host.Start(join...)
	defer running.Interrupt()
	var said string
	labtest.Eventually(t, 30*time.Second, "the first retry", func() error {
		if said = regexp.MustCompile(`retrying for .*\n`).FindString(running.Stderr()); said == "" {
			return errors.New(running.Stderr())
		}
		return nil
	})
	t.Logf("said after %.1f s: %s", time.Since(began).Seconds(), said)
	if !strings.Contains(said, reason) {
		t.Errorf("the first retry does not say %q", reason)
	}
}

const servedCertificate = "/etc/kubernetes/pki/apiserver.crt"

// fromTomorrow returns the API server's certificate as a clock one day ahead would issue it. Hosts share one clock.
func fromTomorrow(t *testing.T, host *labtest.Host) string {
	t.Helper()
	ca, caErr := tls.X509KeyPair([]byte(host.ReadFile("/etc/kubernetes/pki/ca.crt")), []byte(host.ReadFile("/etc/kubernetes/pki/ca.key")))
	served, err := tls.X509KeyPair([]byte(host.ReadFile(servedCertificate)), []byte(host.ReadFile("/etc/kubernetes/pki/apiserver.key")))
	if err := errors.Join(caErr, err); err != nil {
		t.Fatal(err)
	}
	served.Leaf.NotBefore = time.Now().Add(24 * time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, served.Leaf, ca.Leaf, served.Leaf.PublicKey, ca.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

// serveAPICertificate waits until the API server has loaded the certificate.
func serveAPICertificate(t *testing.T, host *labtest.Host, certificate string, valid bool) {
	t.Helper()
	host.WriteFile(servedCertificate, certificate)
	labtest.Eventually(t, 90*time.Second, "the API server to load its certificate", func() error {
		result := host.Run("curl", "-sS", "--cacert", "/etc/kubernetes/pki/ca.crt", "https://"+host.APIEndpoint()+"/version")
		if (result.Code == 0) != valid {
			return errors.New(result.String())
		}
		return nil
	})
}

func TestACertificateAuthorityNeedsNoRoute(t *testing.T) {
	host := labtest.New(t).Node(1)
	host.Shell("ip -4 route flush default; ip -6 route flush default")
	host.Must("slipway", "init", "phase", "certs", "ca")
	host.Shell("slipway config print init-defaults | slipway config validate --config -")
	expectDiagnosis(t, host, []string{"slipway", "init", "phase", "certs", "apiserver"}, "default route", "fix: .*--apiserver-advertise-address")
}

// The API server gives up on etcd after twenty seconds, and the kubelet starts it again.
func TestCrashThatHealsIsNoFault(t *testing.T) {
	host := labtest.New(t).Node(1)
	const rule = " INPUT -p tcp --dport 2379 -j REJECT --reject-with tcp-reset"
	host.Shell("iptables -I" + rule)
	running := host.Start(fault{}.command(host)...)
	labtest.Eventually(t, time.Minute, "the API server's second run", func() error {
		return host.Run("sh", "-c", "ls /var/log/pods/*/kube-apiserver/1.log").Err()
	})
	host.Shell("iptables -D" + rule)
	if result := running.Wait(); result.Code != 0 {
		t.Fatal(result)
	}
}
