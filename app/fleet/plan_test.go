package fleet

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/fleet/remote"
	"slipway/app/objects/drain"
	"slipway/app/saved/checkpoint"
)

const older, newer = "v1.33.4", "v1.34.3"

func softwareOf(version string) *Bundle {
	software := &Bundle{ID: version}
	software.KubernetesVersion, software.Architecture = version, "amd64"
	return software
}

// blankCluster has a host for each name. Those that begin with c are for the control plane.
func blankCluster(names ...string) *Cluster {
	c := &Cluster{File: &File{Config: &api.Config{Cluster: &api.ClusterConfiguration{ControlPlaneEndpoint: "api.test:6443"}}}}
	c.File.ParallelWorkers = 2
	for i, name := range names {
		c.Hosts = append(c.Hosts, &Host{
			Host:  api.Host{SSH: name, Role: lo.Ternary(name[0] == 'c', api.ControlPlane, api.Worker), State: api.Present},
			Facts: remote.Facts{Hostname: name, MachineID: name, Architecture: "amd64", Address: fmt.Sprint("192.0.2.", i+1), HasProgram: true},
		})
	}
	c.want(older)
	return c
}

func (c *Cluster) want(version string) {
	c.Version = lo.Must(release.Parse(version))
	for _, each := range c.Hosts {
		each.software = softwareOf(version)
	}
}

// runningCluster is as its file says.
func runningCluster(names ...string) *Cluster {
	c := blankCluster(names...)
	c.View = &remote.View{Version: older, Endpoint: "api.test:6443", HasEndpoint: true}
	for _, each := range c.Hosts {
		facts := &each.Facts
		facts.Traces, facts.CAs, facts.Name, facts.Bundle = []string{"kubelet.conf"}, []string{"ours"}, facts.Hostname, older
		node := remote.Node{Name: facts.Name, MachineID: facts.MachineID, Kubelet: older, Ready: true, Addresses: []string{facts.Address}}
		if each.Role == api.ControlPlane {
			facts.ControlPlane, facts.Version, node.Labels = true, older, map[string]string{api.ControlPlaneRole: ""}
			c.Members = append(c.Members, output.EtcdMember{Name: facts.Name, ID: facts.Name, Healthy: true, Version: "3.5.21", PeerURLs: []string{"https://" + facts.Address + ":2380"}})
		}
		c.View.Nodes = append(c.View.Nodes, node)
	}
	return c
}

func (h *Host) wipe() {
	h.Facts = remote.Facts{Hostname: h.Facts.Hostname, MachineID: h.Facts.MachineID, Architecture: "amd64", Address: h.Facts.Address, HasProgram: true}
}

// die stops the machine of the host at that index, which is also that of its Node and its member.
func (c *Cluster) die(i int) {
	c.View.Nodes[i].Ready = false
	if i < len(c.Members) {
		c.Members[i].Healthy, c.Members[i].Version = false, ""
	}
}

func (c *Cluster) cutOff(i int) {
	c.Hosts[i].Err, c.Hosts[i].Facts = errors.New("no answer"), remote.Facts{}
}

func (c *Cluster) upgradeDue() {
	c.want(newer)
	for _, each := range c.Hosts {
		each.upgrade.due = true
	}
}

// decide returns the refusal, or else each stage on a line.
func decide(c *Cluster) string {
	if c.View != nil {
		c.matchNodes()
	}
	if err := c.Refuse(); err != nil {
		return "refused: " + err.Error()
	}
	return strings.Join(lo.Map(c.Plan().stages, func(s stage, _ int) string {
		return strings.Join(lo.Map(s.tasks, func(t task, _ int) string { return fmt.Sprint(t.host.Label(), t.steps) }), lo.Ternary(s.limit == 1, " ", " & "))
	}), "\n")
}

func TestPlans(t *testing.T) {
	for name, test := range map[string]struct {
		from   func(...string) *Cluster
		change func(*Cluster)
		want   string
	}{
		"nothing to do": {runningCluster, func(*Cluster) {}, ""},
		"a new cluster": {blankCluster, func(*Cluster) {},
			"c1[prepare] & c2[prepare] & c3[prepare] & w1[prepare] & w2[prepare]\nc1[init]\nc2[join] c3[join]\nw1[join] & w2[join]"},
		"an init goes on where it began": {blankCluster, func(c *Cluster) {
			c.Hosts, c.Hosts[1].Facts.Setup, c.Hosts[1].Facts.Traces = c.Hosts[:2], "init", []string{"marker"}
		}, "c1[prepare] & c2[prepare]\nc2[init]\nc1[join]"},
		"a blank host that is listed first joins": {runningCluster, func(c *Cluster) { c.Hosts[0].wipe(); c.die(0) },
			"c1[prepare]\nc1[member]\nc1[join]\nc1[ready]"},
		"an upgrade": {runningCluster, (*Cluster).upgradeDue, `c1[images] & c2[images] & c3[images] & w1[images] & w2[images]
c1[upgrade apply] c2[upgrade node] c3[upgrade node]
c1[drain prepare uncordon] c2[drain prepare uncordon] c3[drain prepare uncordon]
w1[upgrade node drain prepare uncordon] & w2[upgrade node drain prepare uncordon]`},
		"a kubelet that the operator has installed": {runningCluster, func(c *Cluster) {
			c.upgradeDue()
			c.Hosts, c.View.Nodes = []*Host{c.Hosts[0], c.Hosts[3]}, []remote.Node{c.View.Nodes[0], c.View.Nodes[3]}
			c.Hosts[0].software, c.Hosts[0].kubelet, c.Hosts[1].software, c.Hosts[1].kubelet = nil, newer, nil, older
		}, "c1[drain upgrade apply kubelet uncordon]\nw1[upgrade node reconfigure]"},
		"a patch takes no drain": {runningCluster, func(c *Cluster) {
			c.upgradeDue()
			c.want("v1.33.5")
			c.Hosts, c.View.Nodes = c.Hosts[:1], c.View.Nodes[:1]
		}, "c1[images]\nc1[upgrade apply]\nc1[prepare]"},
		"an upgrade that was cut short and left the API down": {runningCluster, func(c *Cluster) {
			c.want(newer)
			c.View, c.ViewErr, c.Hosts[1].Facts.Change = nil, errors.New("down"), checkpoint.UpgradeApply
		}, "c2[upgrade apply]"},
		"the cordon of a killed run": {runningCluster, func(c *Cluster) { c.View.Nodes[3].Annotations = map[string]string{drain.CordonAnnotation: ""} }, "w1[uncordon]"},
		"only the kubelets' config concerns the workers": {runningCluster, func(c *Cluster) {
			c.Hosts[0].reconfigure = preview{due: true, changes: []string{"ConfigMap kube-system/kubeadm-config"}}
		}, "c1[reconfigure]"},
		"the kubelets' config": {runningCluster, func(c *Cluster) {
			c.Hosts[0].reconfigure = preview{due: true, changes: []string{"ConfigMap kube-system/kubelet-config"}}
		}, "c1[reconfigure]\nw1[reconfigure] & w2[reconfigure]"},
		"a host that is left out stays": {runningCluster, func(c *Cluster) { c.Hosts = c.Hosts[:4] }, ""},
		"removals": {runningCluster, func(c *Cluster) { c.Hosts[0].State, c.Hosts[3].State = api.Absent, api.Absent },
			"w1[drain reset delete]\nc1[quorum drain quorum reset member delete]"},
		"a removal that was killed after the reset": {runningCluster, func(c *Cluster) { c.Hosts[3].State = api.Absent; c.Hosts[3].wipe() }, "w1[delete]"},
		"another machine has taken an absent host's name": {runningCluster, func(c *Cluster) {
			c.Hosts[3].State, c.View.Nodes[3].MachineID = api.Absent, "another"
			c.Hosts[3].wipe()
		}, ""},
		"a machine that has been replaced comes back": {runningCluster, func(c *Cluster) {
			c.Hosts[3].State, c.Hosts[3].Facts.Name, c.View.Nodes = api.Absent, "w2", slices.Delete(c.View.Nodes, 3, 4)
		}, "w2[reset]"},
		"a removal waits for a host that could not join": {runningCluster, func(c *Cluster) {
			c.Hosts[3].State, c.View.Nodes = api.Absent, c.View.Nodes[:4]
			c.cutOff(4)
		}, ""},
		"a removal waits for a node that is not Ready": {runningCluster, func(c *Cluster) { c.Hosts[3].State = api.Absent; c.die(4) }, "w2[ready]\nw1[drain reset delete]"},
		"the server at the endpoint is that of an unfinished init": {blankCluster, func(c *Cluster) {
			c.Hosts, c.Hosts[0].Facts.Setup, c.Hosts[0].Facts.Traces, c.Hosts[1].Facts.EndpointServes = c.Hosts[:2], "init", []string{"marker"}, true
		}, "c1[prepare] & c2[prepare]\nc1[init]\nc2[join]"},
		"a dead member goes before anything restarts": {runningCluster, func(c *Cluster) {
			c.Hosts[2].State, c.Hosts[2].SSH, c.Hosts[0].reconfigure = api.Absent, "root@192.0.2.3", preview{due: true, changes: []string{"a file"}}
			c.die(2)
			c.cutOff(2)
		}, "c3[member drain delete]\nc1[reconfigure]"},
		"a worker that does not answer is left out": {runningCluster, func(c *Cluster) { c.cutOff(3); c.Hosts[4].Labels = map[string]string{"a": "b"} }, "w2[mark]"},
	} {
		c := test.from("c1", "c2", "c3", "w1", "w2")
		if test.change(c); decide(c) != test.want {
			t.Errorf("%s: got\n%s\nwant\n%s", name, decide(c), test.want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for want, test := range map[string]struct {
		from   func(...string) *Cluster
		change func(*Cluster)
	}{
		"no cluster is created while":         {blankCluster, func(c *Cluster) { c.Hosts[3].State = api.Absent; c.cutOff(3) }},
		"w1: it is or was a node":             {blankCluster, func(c *Cluster) { c.Hosts[3].Facts.Traces = []string{"kubelet.conf"} }},
		"c2: it is not a node, but has the":   {blankCluster, func(c *Cluster) { c.Hosts[1].Facts.EtcdData = "/var/lib/etcd" }},
		"a server answers it":                 {blankCluster, func(c *Cluster) { c.Hosts[1].Facts.EndpointServes = true }},
		"has the same name":                   {blankCluster, func(c *Cluster) { c.Hosts[3].Facts.Hostname = "c1" }},
		"has the same address":                {blankCluster, func(c *Cluster) { c.Hosts[3].Facts.Address = "192.0.2.1" }},
		"need a controlPlaneEndpoint":         {blankCluster, func(c *Cluster) { c.File.Config.Cluster = nil }},
		"it is arm64":                         {blankCluster, func(c *Cluster) { c.Hosts[3].Facts.Architecture = "arm64" }},
		"it has no kubelet":                   {blankCluster, func(c *Cluster) { c.Hosts[3].software = nil }},
		"w1: it belongs to another":           {runningCluster, func(c *Cluster) { c.Hosts[3].State, c.Hosts[3].Facts.CAs = api.Absent, []string{"theirs"} }},
		"c3: it is a control-plane node, but": {runningCluster, func(c *Cluster) { c.Members = c.Members[:2] }},
		"c2: no answer":                       {runningCluster, func(c *Cluster) { c.cutOff(1) }},
		"lists it as worker":                  {runningCluster, func(c *Cluster) { c.Hosts[1].Role = api.Worker }},
		"the file calls it other":             {runningCluster, func(c *Cluster) { c.Hosts[3].Name = "other" }},
		"the address 192.0.2.99":              {runningCluster, func(c *Cluster) { c.Hosts[3].Address = "192.0.2.99" }},
		"API does not answer":                 {runningCluster, func(c *Cluster) { c.View, c.ViewErr = nil, errors.New("down") }},
		"newer than v1.33.3":                  {runningCluster, func(c *Cluster) { c.want("v1.33.3") }},
		"would skip a minor":                  {runningCluster, func(c *Cluster) { c.want("v1.35.4") }},
		"an upgrade needs every":              {runningCluster, func(c *Cluster) { c.want(newer); c.Hosts = c.Hosts[1:] }},
		"must list most":                      {runningCluster, func(c *Cluster) { c.Hosts = c.Hosts[2:] }},
		"is this host":                        {runningCluster, func(c *Cluster) { c.Hosts[0].State, c.View.Endpoint = api.Absent, "192.0.2.1:6443" }},
		"it is still running":                 {runningCluster, func(c *Cluster) { c.Hosts[3].State, c.Hosts[3].Name = api.Absent, "w1"; c.cutOff(3) }},
		"another machine is the Node w1":      {runningCluster, func(c *Cluster) { c.Hosts[3].wipe(); c.View.Nodes[3].MachineID = "another" }},
	} {
		c := test.from("c1", "c2", "c3", "w1")
		if test.change(c); !strings.HasPrefix(decide(c), "refused: ") || !strings.Contains(decide(c), want) {
			t.Errorf("want a refusal with %q, got %s", want, decide(c))
		}
	}
}

// Each host is a member, blank or unreachable, and stays or goes, in every combination.
func TestNoPlanMakesASecondClusterOrRemovesAHostThatStays(t *testing.T) {
	creations := 0
	for combination := range 6 * 6 * 6 * 6 {
		c := runningCluster("c1", "c2", "c3", "w1")
		for i, each := range c.Hosts {
			each.State = lo.Ternary(i > 0 && combination%2 == 1, api.Absent, api.Present)
			[]func(){func() {}, each.wipe, func() { c.cutOff(i) }}[combination%3]()
			combination /= 6
		}
		if c.creates() {
			c.View, c.Members = nil, nil
		}
		if strings.HasPrefix(decide(c), "refused") {
			continue
		}
		for _, task := range c.Plan().tasks() {
			if slices.Contains(task.steps, initialize) {
				if creations++; slices.ContainsFunc(c.Hosts, func(each *Host) bool { return !each.answers() || !each.Facts.Blank() }) {
					t.Fatalf("a second cluster:\n%s", decide(c))
				}
			}
			if task.host.stays() && lo.Some(task.steps, []step{reset, deleteNode}) {
				t.Fatalf("a host that stays is removed:\n%s", decide(c))
			}
		}
	}
	if creations == 0 {
		t.Error("no case has created a cluster")
	}
}
