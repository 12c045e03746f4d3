package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"syscall"
	"time"

	"slipway/test/lab"
)

const (
	usualWorkers = 5
	operatorHost = 199
	// plans is how many empty ones are timed in each cluster.
	plans = 5
)

// manualCreate and manualUpgrade follow kubeadm's manual over ssh. $0 is the number of workers, $1 how many may be drained at once, and $2 the flags for preflight.
// Like apply, the first begins by copying its program to the hosts. The second repeats what fails, since a new kubelet restarts the API server.
const (
	manualCreate = `first=10.77.0.1
seq $(($0 + 1)) | xargs -P 10 -I N sh -c 'ssh 10.77.0.N "cat >/root/kubeadm && chmod +x /root/kubeadm && mv /root/kubeadm /usr/local/bin" </usr/local/bin/kubeadm'
ssh $first kubeadm init $2 --kubernetes-version v` + oldVersion + ` --pod-network-cidr ` + lab.PodSubnet + `
join=$(ssh $first kubeadm token create --print-join-command)
seq 2 $(($0 + 1)) | xargs -P 0 -I N ssh 10.77.0.N "$join $2"`

	manualUpgrade = `first=10.77.0.1
export preflight=$2 kubectl="ssh $first kubectl --kubeconfig /etc/kubernetes/admin.conf"
patiently() { for _ in $(seq 120); do "$@" && return; sleep 1; done; false; }
install() { ssh 10.77.0.$1 ln -sf /opt/kubernetes/` + newVersion + `/$2 /usr/local/bin; }
swap() {
	patiently $kubectl drain node$1 --ignore-daemonsets
	install $1 kubelet
	ssh 10.77.0.$1 'systemctl daemon-reload && systemctl restart kubelet'
	patiently $kubectl uncordon node$1
}
worker() { install $1 kubeadm; patiently ssh 10.77.0.$1 kubeadm upgrade node $preflight; swap $1; }
export -f patiently install swap worker
install 1 kubeadm
ssh $first kubeadm upgrade apply $2 v` + newVersion + ` --yes
swap 1
seq 2 $(($0 + 1)) | xargs -P $1 -I N bash -ec 'worker N'`

	// allReady ends both tools' times. $0 is the number of nodes, and $1 their version.
	allReady = `until [ "$(kubectl get nodes --no-headers | grep -c " Ready .* v$1")" = $0 ]; do sleep 0.25; done`
)

// clusterRows are those of a cluster with that many workers: its creation, its upgrade and an empty plan.
func clusterRows(workers int) []row {
	var rows []row
	for _, what := range []string{"creating, until all Nodes are Ready", "creating, until the DNS Service also answers", "upgrading, until all Nodes are Ready", "a plan that finds nothing to do"} {
		rows = append(rows, row{name: fmt.Sprintf("%d workers: %s", workers, what), unit: inSeconds})
	}
	return rows
}

func applyFile(ctx context.Context, t *trial) error { return t.wholeCluster(ctx, usualWorkers, true) }

func largeFleet(ctx context.Context, t *trial) error { return t.wholeCluster(ctx, *workers, true) }

func newFleet(ctx context.Context, t *trial) error { return t.wholeCluster(ctx, *workers, false) }

// wholeCluster begins from hosts that have the runtime, both kubelets and all images, since kubeadm installs none of those.
func (t *trial) wholeCluster(ctx context.Context, workers int, upgrades bool) error {
	hosts := "- {ssh: root@10.77.0.1, role: control-plane}\n"
	for number := 1; number <= workers+1; number++ {
		host, err := t.bootOne(ctx, number, oldVersion)
		if err != nil {
			return err
		}
		if number > 1 {
			hosts += fmt.Sprintf("- {ssh: root@%s, role: worker}\n", host.IP())
		}
	}
	nodes := t.hosts
	operator, err := t.lab.Boot(ctx, operatorHost, lab.WithVersion(oldVersion))
	if err != nil {
		return err
	}
	t.hosts = append(t.hosts, operator)
	// With one share in twenty-one, the controller manager loses its lease while the kubelets start.
	if err := cmp.Or(installPodNetwork(nodes), operator.InstallProduct(), nodes[0].ShareCPU(workers)); err != nil {
		return err
	}
	atOnce := fmt.Sprint((workers + 3) / 4)
	figures := clusterRows(workers)
	createRow, usableRow, upgradeRow, planRow := figures[0], figures[1], figures[2], figures[3]
	var started time.Time
	timed := func(r row, version, manual string) error {
		file := "apiVersion: cluster.slipway/v1\nkind: Cluster\nhosts:\n" + hosts +
			"---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v" + version + "\nnetworking: {podSubnet: " + lab.PodSubnet + "}\n"
		if err := operator.WriteFile("/root/cluster.yaml", []byte(file), 0o600); err != nil {
			return err
		}
		syscall.Sync()
		script := map[string]string{kubeadm: manual, slipway: "slipway apply -f /root/cluster.yaml -y -v=1"}[t.tool]
		started = time.Now()
		if _, _, err := runOn(ctx, operator, "bash", "-euo", "pipefail", "-c", script, fmt.Sprint(workers), atOnce, strings.Join(nodes[0].PreflightFlags(kubeadm), " ")); err != nil {
			return err
		}
		if _, err := nodes[0].Output(ctx, "bash", "-c", allReady, fmt.Sprint(len(nodes)), version); err != nil {
			return err
		}
		t.record(r, time.Since(started).Seconds())
		return nil
	}
	if err := timed(createRow, oldVersion, manualCreate); err != nil {
		return err
	}
	if err := awaitDNS(ctx, nodes[workers]); err != nil {
		return err
	}
	t.record(usableRow, time.Since(started).Seconds())
	if !upgrades {
		return nil
	}
	if err := cmp.Or(awaitNodes(ctx, nodes[0], nodes...), kubectlWait(ctx, nodes[0], "rollout", "status", "deployment/coredns")); err != nil {
		return err
	}
	if t.tool == slipway {
		for range plans {
			if err := t.timed(ctx, planRow, operator, "apply", "-f", "/root/cluster.yaml", "--dry-run", "--exit-code"); err != nil {
				return err
			}
		}
		// With no bundle, the operator installs the kubelets. The manual's script takes one link for each.
		for _, node := range nodes {
			if err := node.SetVersion(newVersion, "kubelet"); err != nil {
				return err
			}
		}
	}
	return timed(upgradeRow, newVersion, manualUpgrade)
}
