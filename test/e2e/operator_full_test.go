//go:build e2e && full

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const (
	auditPolicy    = "/etc/kubernetes/audit/policy.yaml"
	encryptionFile = "/etc/kubernetes/pki/encryption.yaml"
	encryptionKey  = "c2l4dGVlbiBieXRlIGtleQ=="
	// The directory's name needs quoting in a command.
	operatorPatches = "/root/our patches"
)

// auditedConfig sends every request with its body to the API server's own log.
func auditedConfig(flags, more string) string {
	return kubeadmDocument("ClusterConfiguration", `controlPlaneEndpoint: 10.77.0.1:6443
networking: {podSubnet: `+lab.PodSubnet+`}
apiServer:
  extraEnvs: [{name: VAULT_ROLE, value: planted-variable}]
  extraVolumes: [{name: audit, hostPath: /etc/kubernetes/audit, mountPath: /etc/kubernetes/audit, pathType: DirectoryOrCreate}]
  extraArgs: [{name: audit-policy-file, value: `+auditPolicy+`}, {name: audit-log-path, value: "-"}, {name: encryption-provider-config, value: `+encryptionFile+`}`+flags+`]
`+more)
}

// operated is two control-plane nodes and a worker, with an audit policy, encryption and patches. The endpoint is the first node's address.
type operated struct{ first, second, worker *labtest.Host }

func TestAClusterInAnOperatorsHands(t *testing.T) {
	l := labtest.New(t)
	first, second, worker := l.Node(1), l.Node(2), l.Node(3)
	first.WriteFile(auditPolicy, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: RequestResponse, resources: [{resources: [secrets]}]}]")
	first.WriteFile(encryptionFile, `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aescbc: {keys: [{name: one, secret: `+encryptionKey+`}]}}]}]`)
	first.WriteFile(operatorPatches+"/kube-scheduler.yaml", "metadata: {annotations: {patched: by-hand}}")
	first.WriteFile(operatorPatches+"/kubeletconfiguration.yaml", "podsPerCore: 50")
	first.WriteFile("/root/cluster.yaml", auditedConfig("", ""))
	for _, step := range []struct {
		name string
		run  func(operated, *testing.T)
	}{
		{"a join needs the files and the patches", operated.build},
		{"drift is seen, and the nodes that lag are named", operated.drift},
		{"a bundle has no secret", operated.bundle},
		{"a backup is begun again, and leaves no part behind", operated.backUp},
		{"the endpoint's node cannot go unnoticed", operated.loseEndpoint},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(operated{first.For(t), second.For(t), worker.For(t)}, t) }) {
			return
		}
	}

	archive := second.ReadFile(backupPath)
	first.Destroy()
	second.Destroy()
	blank := l.Node(2)
	blank.WriteFile(backupPath, archive)
	restore := []string{"slipway", "backup", "restore", backupPath, "-y"}
	wantRefusal(t, blank.Run(restore...), `\[ERROR ControlPlaneEndpoint\].*10.77.0.1:6443 is the address of node1.*give this machine that address`)
	blank.Must("ip", "address", "add", "10.77.0.1/32", "dev", "eth0")
	blank.Must(restore...)
	blank.Must("kubectl", "get", "secret", "planted")
	blank.Must("ip", "address", "del", "10.77.0.1/32", "dev", "eth0")
	awaitDoctor(t, blank, "config: .*the cluster's endpoint https://10.77.0.1:6443 in admin.conf does not")
}

func (o operated) build(t *testing.T) {
	cluster := o.first.Init("slipway", "--config", "/root/cluster.yaml", "--patches", operatorPatches, "--upload-certs", "--certificate-key", labtest.CertificateKey)
	wantSuccess(t, cluster.Printed, "give it .*"+auditPolicy+".*"+encryptionFile+", "+operatorPatches, `--certificate-key \w+ \\\n\t--patches '`+operatorPatches+`'\n`)
	wantUntouched(t, o.second, func() {
		wantRefusal(t, o.second.Run(cluster.ControlPlaneCommand("slipway")...),
			`\[ERROR ControlPlaneFiles\].*`+auditPolicy+", "+encryptionFile, `\[ERROR Patches\].*kube-scheduler.yaml, kubeletconfiguration.yaml`)
	})
	awaitEtcdVoters(t, o.first, "node1")
	o.first.CopyTo(o.second, auditPolicy, encryptionFile, operatorPatches+"/kube-scheduler.yaml", operatorPatches+"/kubeletconfiguration.yaml")
	memberJoin(t, o.first, o.second)
	wantText(t, "the scheduler's manifest", o.second.ReadFile("/etc/kubernetes/manifests/kube-scheduler.yaml"), "by-hand")
	wantOutput(t, cluster.JoinWorker("slipway", o.worker), `\[WARNING Patches\].*have: kubeletconfiguration.yaml;`)
	o.first.AwaitReady("node1", "node2", "node3")
	o.first.Must("kubectl", "-n", "kube-system", "wait", "--for=create", "--timeout=2m", "pod/kube-apiserver-node2")
}

func (o operated) drift(t *testing.T) {
	wantNoDrift := func() {
		t.Helper()
		wantDoctorSays(t, o.first, `ok +config`, `ok +other-nodes`)
		wantDoctorSays(t, o.second, `ok +config`, `ok +other-nodes`)
		wantDoctorSays(t, o.worker, `ok +config`)
	}
	wantNoDrift()
	o.first.WriteFile("/root/cluster.yaml", auditedConfig(", {name: event-ttl, value: 2h}", "  certSANs: [api.example.com]")+allowCgroupV1+"maxPods: 77\n")
	changed := o.first.Run("slipway", "reconfigure", "--config", "/root/cluster.yaml", "-y", "-o", "json")
	const lagging = `node2 \(kube-apiserver --event-ttl, (failCgroupV1, )?maxPods\), node3 \((failCgroupV1, )?maxPods\)`
	if wantText(t, "the progress", changed.Stderr, lagging); len(decodeResult(t, changed).Changes) == 0 {
		t.Errorf("no change is listed: %s", changed)
	}
	wantDoctorSays(t, o.first, `WARNING +other-nodes .*`+lagging)
	wantDoctorSays(t, o.second, `kube-apiserver.yaml differs.*\n.*\+ +- --event-ttl=2h\n.*slipway reconfigure`, `apiserver.crt lacks api.example.com`, `\+maxPods: 77`)
	wantDoctorSays(t, o.worker, `config.yaml differs`)
	wantSuccess(t, o.second.Run("slipway", "reconfigure", "-y"), `one at a time: node3 \(`)
	o.worker.Must("slipway", "reconfigure", "-y")
	labtest.Eventually(t, time.Minute, "the mirror pod to follow", func() error {
		return matchText(o.first.Run("kubectl", "-n", "kube-system", "get", "pod/kube-apiserver-node2", "-o", "yaml").Stdout, "--event-ttl=2h")
	})
	wantNoDrift()
	o.second.Must("touch", auditPolicy)
	wantDoctorSays(t, o.second, "kube-apiserver has not been restarted since a file that it reads changed")
}

func (o operated) bundle(t *testing.T) {
	o.first.Must("kubectl", "create", "secret", "generic", "planted", "--from-literal=value=planted-secret")
	token := strings.TrimSpace(o.first.Must("slipway", "token", "create").Stdout)
	const encoded = "cGxhbnRlZC1zZWNyZXQ"
	o.first.Shell("grep -q " + encoded + " /var/log/pods/kube-system_kube-apiserver-*/*/*.log")
	o.first.Must("slipway", "doctor", "--bundle", "/root/bundle.tar.gz")
	wantRefusal(t, o.first.Run("slipway", "doctor", "--bundle", "/root/bundle.tar.gz"), "exists")
	content := o.first.Shell("tar tzf /root/bundle.tar.gz; tar xzOf /root/bundle.tar.gz").Stdout
	for _, useful := range []string{"manifests/etcd.yaml", "logs/kubelet.log", "logs/containerd.log", "logs/kube-apiserver.log", "Started kubelet", "Name:node2", "--event-ttl=2h"} {
		if !strings.Contains(content, useful) {
			t.Errorf("the bundle lacks %q", useful)
		}
	}
	keys := o.first.Shell(`for key in $(find /etc/kubernetes/pki -name '*.key'); do sed -n 3p $key; done; sed -n 's/.*client-key-data: .\{80\}\(.\{40\}\).*/\1/p' /etc/kubernetes/*.conf`).Stdout
	for _, secret := range append(strings.Fields(keys), encoded, "planted-secret", "planted-variable", encryptionKey, token[7:], labtest.CertificateKey) {
		if strings.Contains(content, secret) {
			t.Errorf("the bundle has %q", secret)
		}
	}
}

func (o operated) backUp(t *testing.T) {
	storeLarge(t, o.first, 100)
	// Each stops the command as soon as it has written a part.
	const begin = `mkdir -p /root/saved; slipway backup create /root/saved/$0 & pid=$!
		timeout 60 sh -c "until find /root/saved -name .$0.new -size +1M | grep -q .; do sleep 0.01; done"; `
	o.second.Run("bash", "-c", begin+`kill -KILL $pid; wait`, "killed")
	wantPresence(t, o.second, true, "/root/saved/.killed.new")
	broken := o.second.Run("bash", "-c", begin+`kill -STOP $pid; pkill -KILL -x etcd; sleep 1; kill -CONT $pid; wait $pid`, "whole")
	wantExit(t, broken, 0, "broke off.*beginning again")
	wantSuccess(t, o.second.Run("ls", "-A", "/root/saved"), "^whole\n$")
	o.second.Must("slipway", "backup", "verify", "/root/saved/whole")
	if made := decodeResult(t, o.second.Run("slipway", "backup", "create", backupPath, "-o", "json")); !regexp.MustCompile(backupPath).MatchString(fmt.Sprint(made.Changes)) {
		t.Errorf("backup create printed %+v", made)
	}
}

func (o operated) loseEndpoint(t *testing.T) {
	awaitKubectl(t, o.first, "get", "nodes")
	declined := o.first.RunInput("n\n", "slipway", "reset", "-o", "json")
	wantRefusal(t, declined, `endpoint 10.77.0.1:6443 is this node's address, so every other node \(node2, node3\).*will lose the API`)
	var failure struct{ Error struct{ Code, Fix string } }
	if err := json.Unmarshal([]byte(declined.Stdout), &failure); err != nil || failure.Error.Code != "NotConfirmed" || !strings.Contains(failure.Error.Fix, "--yes") {
		t.Errorf("want one document (%v): %s", err, declined)
	}
	if other := o.second.RunInput("n\n", "slipway", "reset"); strings.Contains(other.Stderr, "lose the API") {
		t.Errorf("another node is taken for the endpoint: %s", other)
	}
	if left := decodeResult(t, o.worker.Run("slipway", "reset", "-y", "-o", "json")); len(left.Changes) == 0 {
		t.Error("reset lists no change")
	}
}

func TestCorrectingANameLeavesNoNodeBehind(t *testing.T) {
	l := labtest.New(t)
	first, worker := l.Node(1), l.Node(2)
	first.WriteFile("/root/patches/corednsdeployment.yaml", "spec: {replicas: -1}")
	wantRefusal(t, first.Run(first.InitCommand("slipway", "--node-name", "mistyped", "--patches", "/root/patches")...), "replicas")
	awaitKubectl(t, first, "get", "node", "mistyped")
	cluster := first.Init("slipway", "--drop-patches")
	wantSuccess(t, first.Run("kubectl", "get", "nodes", "-o", "name"), "^node/node1\n$")

	// A worker may not delete the Node.
	worker.Must(append([]string{"slipway", "join", "phase", "kubelet-start"}, cluster.WorkerCommand("slipway", "--node-name", "mistaken")[2:]...)...)
	worker.WriteFile(unfinishedMarker, `{"formatVersion": 1, "command": "join"}`)
	wantOutput(t, cluster.JoinWorker("slipway", worker), "kubectl delete node mistaken")
}
