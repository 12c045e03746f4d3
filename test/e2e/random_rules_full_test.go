//go:build e2e && full

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"slipway/test/labtest"
)

// randomPatience covers the kubelet's back-off after a few crashes in a row.
const randomPatience = 4 * time.Minute

// checkRules requires one cluster, whose members all serve every acknowledged write and Secret.
func (r *randomRun) checkRules(step int) {
	members := r.members()
	var names, clusters []string
	for _, host := range members {
		names = append(names, host.Name())
		labtest.Eventually(r.t, randomPatience, "the etcd of "+host.Name()+" to have a quorum", func() error {
			id, err := servingCluster(host)
			if err == nil {
				clusters = append(clusters, id)
			}
			return err
		})
	}
	if len(slices.Compact(clusters)) != 1 {
		r.t.Errorf("%v serve the clusters %v", names, clusters)
	}
	for _, host := range r.hosts {
		if slices.Contains(members, host) {
			awaitEtcdVoters(r.t, host, names...)
			continue
		}
		if left := host.Run("pgrep", "-lx", "etcd|kube-apiserver"); left.Code == 0 {
			r.t.Errorf("%s is no member, and runs %s", host.Name(), left.Stdout)
		}
		// Reset leaves this to the operator, and an upgrade refuses while a control-plane node is not Ready.
		r.kubectl(members[0], "delete", "node", host.Name(), "--ignore-not-found")
	}

	secret, through := fmt.Sprint("step-", step), pick(r, members...)
	through.WriteFile("/root/secret.json", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": %q}, "stringData": {"value": %[1]q}}`, secret))
	r.kubectl(through, "apply", "--server-side", "--validate=false", "--filename", "/root/secret.json")
	r.secrets = append(r.secrets, secret)
	for _, host := range members {
		values := strings.Fields(r.kubectl(host, "get", "secrets", "-o", `go-template={{range .items}}{{.data.value | base64decode}} {{end}}`))
		if lost := slices.DeleteFunc(slices.Clone(r.secrets), func(name string) bool { return slices.Contains(values, name) }); len(lost) > 0 {
			r.t.Errorf("%s lacks the Secrets %v", host.Name(), lost)
		}
	}
	r.writer.AwaitWrites(1)
	if lost := slices.DeleteFunc(r.writer.Lost(through), func(name string) bool { return r.forgiven[name] }); len(lost) > 0 {
		r.t.Errorf("acknowledged writes are lost: %v", lost)
	}
}

// servingCluster returns the ID of the cluster that answers a linearizable read at the host's member.
func servingCluster(host *labtest.Host) (string, error) {
	var answer struct {
		Header struct {
			ID string `json:"cluster_id"`
		}
	}
	result := askLocalEtcd(host, "kv/range", `{"key": "AA=="}`)
	if err := result.Err(); err != nil {
		return "", err
	}
	err := json.Unmarshal([]byte(result.Stdout), &answer)
	return answer.Header.ID, err
}

// awaitQuorum requires that the members but one serve, with no help.
func (r *randomRun) awaitQuorum(except *labtest.Host) {
	for _, host := range r.members() {
		if host != except {
			labtest.Eventually(r.t, time.Minute, "the etcd of "+host.Name()+" to have a quorum", func() error {
				_, err := servingCluster(host)
				return err
			})
		}
	}
}

// kubectl asks the host's own API server, until that answers.
func (r *randomRun) kubectl(host *labtest.Host, args ...string) string {
	var result labtest.Result
	labtest.Eventually(r.t, randomPatience, "the API server of "+host.Name(), func() error {
		result = host.Run(append([]string{"kubectl", "--request-timeout=10s", "--server=https://" + host.APIEndpoint()}, args...)...)
		return result.Err()
	})
	return result.Stdout
}
