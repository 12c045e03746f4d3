//go:build e2e && full

package e2e

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const (
	encryptionConfig = "/etc/kubernetes/pki/slipway-encryption.yaml"
	plainMarker      = "this-must-not-stay-in-etcd"
	etcdDatabase     = "/var/lib/etcd/member/snap/db"
)

var (
	rotateCA  = []string{"slipway", "certs", "rotate-ca", "--yes"}
	encrypt   = []string{"slipway", "secrets", "encrypt", "--yes"}
	rotateKey = []string{"slipway", "secrets", "rotate-key", "--yes"}
)

func with(command []string, flags ...string) []string {
	return append(command[:len(command):len(command)], flags...)
}

// byHand runs a command on the first host, and then on each node that it names, until the work ends, pauses or waits for a node that is not among the hosts.
func byHand(t *testing.T, command []string, hosts ...*labtest.Host) (waitsFor string) {
	t.Helper()
	return byHandWith(t, func(host *labtest.Host, args []string) labtest.Result { return host.Must(args...) }, command, hosts...)
}

// byHandWith leaves it to run to bring each command to a success.
func byHandWith(t *testing.T, run func(*labtest.Host, []string) labtest.Result, command []string, hosts ...*labtest.Host) (waitsFor string) {
	t.Helper()
	for again := command; ; again = with(command, "--resume") {
		var printed struct {
			Unfinished struct {
				Lagging  []string
				WaitsFor string
			}
		}
		result := run(hosts[0], with(again, "--output=json"))
		if err := json.Unmarshal([]byte(result.Stdout), &printed); err != nil {
			t.Fatalf("%v: %s", err, result)
		}
		ran := false
		for _, host := range hosts {
			for _, name := range printed.Unfinished.Lagging {
				if name == host.Name() {
					run(host, with(command, "--resume"))
					ran = true
				}
			}
		}
		if !ran {
			return printed.Unfinished.WaitsFor + strings.Join(printed.Unfinished.Lagging, " ")
		}
	}
}

func wantEnd(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("the work waits for %q, want %q", got, want)
	}
}

// wantKubeadmManages upgrades a cluster of the version killFrom that has one control-plane node, and joins a worker to it.
func wantKubeadmManages(t *testing.T, first, newcomer *labtest.Host) {
	t.Helper()
	newcomer.Must(newcomer.JoinCommand("kubeadm", first.Must("kubeadm", "token", "create", "--print-join-command"))...)
	first.SetVersion(killTo, "kubeadm")
	first.Must("kubeadm", "upgrade", "apply", "v"+killTo, "--yes")
	first.AwaitWorking(newcomer.Name(), time.Now())
}

func TestCAsAreReplacedByHand(t *testing.T) {
	l, versions := labtest.New(t), lab.WithVersion(killFrom, killTo)
	first, worker, sleeper := l.Node(1, versions), l.Node(2, versions), l.Node(3, versions)
	cluster := first.Init("slipway")
	cluster.JoinWorker("slipway", worker)
	cluster.JoinWorker("slipway", sleeper)
	first.AwaitReady("node1", "node2", "node3")
	awaitKubectl(t, first, "run", "old", "--image=lab.test/busybox:1", `--overrides={"spec": {"nodeName": "node2"}}`, "--", "sleep", "86400")
	first.MustInput(`{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
		"metadata": {"name": "lasting", "annotations": {"kubernetes.io/service-account.name": "default"}}}`, "kubectl", "create", "-f", "-")
	first.Must("kubectl", "wait", "pod/old", "--for=condition=Ready", "--timeout=2m")
	first.Must("cp", "/etc/kubernetes/super-admin.conf", "/root/leaked.conf")
	oldToken := strings.TrimSpace(first.Must("kubectl", "create", "token", "default").Stdout)
	asLeaked := []string{"kubectl", "--kubeconfig=/root/leaked.conf", "get", "nodes"}
	asToken := []string{"kubectl", "--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443", "--insecure-skip-tls-verify", "--token=" + oldToken, "auth", "whoami"}
	sleeper.PowerOff()
	writer := first.StartWriter()

	wantUntouched(t, first, func() {
		wantSuccess(t, first.Run(with(rotateCA, "--dry-run")...), "trust, sign, kubelets, drop", "Would write /etc/kubernetes/pki/ca.crt")
		wantSuccess(t, first.Run(with(rotateCA, "--drop-old")...), "No rotation is under way")
		wantSuccess(t, worker.Run(rotateCA...), "begins on a control-plane node")
	})
	wantEnd(t, byHand(t, rotateCA, first, worker), "node3")
	wantOutput(t, first.Run("slipway", "doctor"), `WARNING +stages .*at the stage trust, 1 of 4; yet to reach it: node3`)
	wantRefusal(t, first.Run("slipway", "upgrade", "apply", "v"+killTo, "--yes"), "rotate-ca` is under way")
	wantRefusal(t, first.Run(encrypt...), "rotate-ca` is under way")
	wantRefusal(t, first.Run(with(rotateCA, "--leave-out=node1")...), "no worker node1")
	wantEnd(t, byHand(t, with(rotateCA, "--leave-out=node3"), first, worker), "--drop-old")

	// What knows only the old CA goes on working, also after a renewal, and nothing differs from the config.
	first.Must("slipway", "certs", "renew", "all", "--restart")
	first.Must(asLeaked...)
	first.Must(asToken...)
	wantSuccess(t, first.Run("slipway", "reconfigure", "--dry-run", "--exit-code"))
	writer.AwaitWrites(1)
	writer.Verify(first)
	wantRefusal(t, first.Run(with(rotateCA, "--drop-old")...), "nodes that lag: node3", "pods from before the rotation: .*default/old", "token Secrets .*: default/lasting")

	first.Must("kubectl", "delete", "pod", "old", "--now")
	first.Must("kubectl", "patch", "secret", "lasting", "--type=json", `--patch=[{"op": "remove", "path": "/data/token"}]`)
	if refused := first.Run(with(rotateCA, "--drop-old")...); refused.Code == 0 || strings.Contains(refused.Stderr, "default/") {
		t.Errorf("want a refusal for node3 alone: %s", refused)
	}
	wantEnd(t, byHand(t, with(rotateCA, "--drop-old", "--force"), first, worker), "")
	wantExit(t, first.Run(with(asLeaked, "--insecure-skip-tls-verify")...), 1)
	wantExit(t, first.Run(asToken...), 1, "Unauthorized")
	wantPresence(t, first, false, "/etc/kubernetes/pki/ca-signer.key", "/etc/kubernetes/pki/slipway-next-keys.json")
	wantExit(t, worker.Run("grep", "-rl", "PRIVATE KEY", "/etc/kubernetes"), 1)
	trusted := first.Must("kubectl", "--namespace=kube-system", "get", "configmap", "extension-apiserver-authentication", "--output=jsonpath={.data}").Stdout
	if count := strings.Count(trusted, "BEGIN CERTIFICATE"); count != 2 {
		t.Errorf("aggregated servers trust %d CAs, want the two new ones", count)
	}
	first.AwaitWorking("node2", time.Now())
	worker.AwaitDNS("10.96.0.10")

	sleeper.PowerOn()
	wantExit(t, sleeper.Run("slipway", "doctor"), 1, "a CA that this node does not know")
	sleeper.Must("slipway", "reset", "--force")
	// The manual has its Node deleted. That may still be Ready, since each restart of the controller manager begins its grace period anew.
	first.Must("kubectl", "delete", "node", "node3")
	sleeper.InstallPodNetwork()
	wantKubeadmManages(t, first, sleeper)
}

func TestSecretsAreEncryptedByHand(t *testing.T) {
	l := labtest.New(t)
	first, second := l.Node(1), l.Node(2)
	first.Init("slipway", "--control-plane-endpoint", first.APIEndpoint(), "--upload-certs", "--certificate-key", labtest.CertificateKey)
	first.Must("kubectl", "create", "secret", "generic", "early", "--from-literal=value="+plainMarker)
	labtest.Eventually(t, time.Minute, "the Secret to be in etcd's file", func() error { return first.Run("grep", "-q", plainMarker, etcdDatabase).Err() })
	wantRefusal(t, first.Run(rotateKey...), "no key to replace")
	writer := first.StartWriter()

	wantEnd(t, byHand(t, encrypt, first), "")
	wantExit(t, first.Run("grep", "-q", plainMarker, etcdDatabase), 1)
	wantSuccess(t, first.Run("slipway", "secrets", "status"), `secretbox +\S+ +writes +[1-9]`, `identity .* reads +0`, "slipway manages")
	wantUntouched(t, first, func() { wantSuccess(t, first.Run(encrypt...), "Every Secret is stored encrypted") })

	// What was uploaded before has no key.
	first.Must("slipway", "init", "phase", "upload-certs", "--upload-certs", "--certificate-key", labtest.CertificateKey)
	second.Must(second.JoinCommand("slipway", first.Must("slipway", "token", "create", "--print-join-command"), "--control-plane", "--certificate-key", labtest.CertificateKey)...)
	before := first.ReadFile(encryptionConfig)
	wantEnd(t, byHand(t, rotateKey, first), "node2")
	wantRefusal(t, second.Run("slipway", "reconfigure", "--yes"), "rotate-key` is under way")
	wantSuccess(t, first.Run("slipway", "secrets", "status"), `secretbox +\S+ +reads +0`, "yet to reach it: node2")
	wantEnd(t, byHand(t, with(rotateKey, "--resume"), first, second), "")
	if after := first.ReadFile(encryptionConfig); after == before || after != second.ReadFile(encryptionConfig) || strings.Count(after, "secretbox") != 1 {
		t.Errorf("the nodes do not have the same one new key")
	}
	wantSuccess(t, second.Run("kubectl", "--server=https://"+second.APIEndpoint(), "get", "secret", "early", "--output=go-template={{.data.value | base64decode}}"), plainMarker)
	writer.Verify(first)

	// A config from before keeps the encryption, and one that has been edited is the user's.
	first.WriteFile("/root/before.yaml", kubeadmDocument("ClusterConfiguration", "controlPlaneEndpoint: "+first.APIEndpoint()+"\nnetworking: {podSubnet: "+lab.PodSubnet+"}"))
	wantSuccess(t, first.Run("slipway", "reconfigure", "--config=/root/before.yaml", "--dry-run", "--exit-code"))
	first.Shell("echo '# mine' >> " + encryptionConfig)
	wantUntouched(t, first, func() { wantRefusal(t, first.Run(rotateKey...), "has been edited") })
}

func TestEncryptionFromInitOutlastsARestoreAndKubeadm(t *testing.T) {
	l, versions := labtest.New(t), lab.WithVersion(killFrom, killTo)
	first := l.Node(1, versions)
	first.Init("slipway", "--encrypt-secrets")
	first.Must("kubectl", "create", "secret", "generic", "early", "--from-literal=value="+plainMarker)
	wantExit(t, first.Run("grep", "-rq", plainMarker, "/var/lib/etcd"), 1)
	first.Must(killUpgrade...)
	wantEnd(t, byHand(t, rotateKey, first), "")
	wantRefusal(t, first.Run(with(killRollback, "--restore-snapshot")...), "from before `slipway secrets rotate-key`")
	first.Must(killRollback...)

	archive := first.Must("slipway", "backup", "create", "-").Stdout
	first.Destroy()
	first = l.Node(1, versions)
	first.WriteFile(backupPath, archive)
	first.Must("slipway", "backup", "restore", backupPath, "--yes")
	wantKubeadmManages(t, first, l.Node(2, versions))
	first.Must("kubectl", "get", "secret", "early")
}
