//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/lab"
	"slipway/test/labtest"
)

// doctorProblems returns doctor's problems, each as "check: message evidence fix".
func doctorProblems(t *testing.T, host *labtest.Host) []string {
	t.Helper()
	result := host.Run("slipway", "doctor", "-o", "json")
	var report struct {
		APIVersion string
		Findings   []struct {
			Check, Status, Message, Fix string
			Evidence                    []string
		}
	}
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil || report.APIVersion == "" {
		t.Fatalf("no report (%v): %s", err, result)
	}
	var problems []string
	for _, finding := range report.Findings {
		if finding.Status != "problem" {
			continue
		}
		if finding.Fix == "" {
			t.Errorf("no fix for %+v", finding)
		}
		problems = append(problems, fmt.Sprint(finding.Check, ": ", finding.Message, finding.Evidence, finding.Fix))
	}
	if result.Code != min(len(problems), 1) {
		t.Fatalf("the exit code does not fit %d problems: %s", len(problems), result)
	}
	return problems
}

// awaitDoctor waits until doctor finds a problem for each pattern, or no problem if there is no pattern.
func awaitDoctor(t *testing.T, host *labtest.Host, patterns ...string) {
	t.Helper()
	labtest.Eventually(t, host.Allow(time.Minute), fmt.Sprintf("doctor on %s to find %q", host.Name(), patterns), func() error {
		problems := doctorProblems(t, host)
		unfound := func(pattern string) bool {
			return !slices.ContainsFunc(problems, regexp.MustCompile(pattern).MatchString)
		}
		if slices.ContainsFunc(patterns, unfound) || len(patterns) == 0 && len(problems) > 0 {
			return fmt.Errorf("it found:\n%s", strings.Join(problems, "\n"))
		}
		t.Logf("%s:\n%s", host.Name(), strings.Join(problems, "\n"))
		return nil
	})
}

// The control plane is kubeadm's, and the worker slipway's.
func TestDoctor(t *testing.T) {
	l := labtest.New(t)
	// containerd 2 tells the kubelet its cgroup driver, so that the two cannot differ.
	controlPlane, worker := l.Node(1), l.Boot(2, lab.WithContainerd(lab.Containerd17))
	worker.InstallProduct()
	awaitDoctor(t, worker, "setup: .*not a node")

	printed := controlPlane.Init("kubeadm").Printed
	worker.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--bogus\n")
	worker.Run(worker.JoinCommand("slipway", printed)...)
	awaitDoctor(t, worker, "setup: .*join", "kubeconfigs: .*not got its certificate", "kubelet: .*unknown flag: --bogus")

	worker.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--cloud-provider=external\n")
	worker.Must(worker.JoinCommand("slipway", printed)...)
	awaitDoctor(t, worker, "pod-network: ", "node: .*external cloud provider")

	worker.InstallPodNetwork()
	controlPlane.Must("kubectl", "taint", "node", "node2", "node.cloudprovider.kubernetes.io/uninitialized-")
	const listFiles = `find /etc/kubernetes /var/lib/kubelet/{config.yaml,kubeadm-flags.env} -printf '%p %T@\n'`
	before := controlPlane.Shell(listFiles).Stdout
	awaitDoctor(t, controlPlane)
	awaitDoctor(t, worker)
	if after := controlPlane.Shell(listFiles).Stdout; after != before {
		t.Errorf("doctor changed files:\n%s\nbecame\n%s", before, after)
	}

	worker.WriteFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--cgroup-driver=cgroupfs\n")
	awaitDoctor(t, worker, "cgroup-driver: .*remove --cgroup-driver")
	worker.Must("systemctl", "stop", "containerd")
	awaitDoctor(t, worker, "runtime: .*containerd is stopped")
	worker.Destroy()

	controlPlane.Shell(`cd /etc/kubernetes/manifests
sed -i 's/- kube-scheduler$/&\n    - --bogus/' kube-scheduler.yaml
cp kube-controller-manager.yaml copy.yaml.bak
echo 'spec: [' >broken.yaml
cd ../pki
openssl req -new -key front-proxy-client.key -subj /CN=front-proxy-client |
  openssl x509 -req -CA front-proxy-ca.crt -CAkey front-proxy-ca.key -set_serial 2 -days -1 -out expired
mv expired front-proxy-client.crt
: >../admin.conf`)
	awaitDoctor(t, controlPlane, "kube-scheduler: .*unknown flag: --bogus", "manifests: .*copy.yaml.bak", "manifests: .*broken.yaml",
		"certificates: .*front-proxy-client.crt expired", "kubeconfigs: .*admin.conf.*empty")

	controlPlane.Shell("ip address del 10.77.0.1/24 dev eth0; ip address add 10.77.0.9/24 dev eth0")
	awaitDoctor(t, controlPlane, "address: etcd listens on 10.77.0.1", "node: the API .*cannot be reached")
}
