package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/fleet/remote"
)

// This file holds what ends a run before its first change. Each rule is a pure function of the facts.

// blame puts a host's name in front of its error. blame(nil) is nil.
func blame(of *Host, err error) error {
	return report.Wrap(err, "%s", lo.Ternary(of.Label() == of.SSH, of.SSH, of.Label()+" ("+of.SSH+")"))
}

func refusal(fix, format string, args ...any) error {
	return report.Refused.WithFix(fmt.Errorf(format, args...), "%s", fix)
}

// Refuse fails if the hosts are not one cluster that can safely become what the file says. A later rule may rely on the earlier ones.
func (c *Cluster) Refuse() error {
	for _, rule := range []func() error{
		c.onEach(c.mustAnswer), c.onEach(c.mustBeOurs), c.onEach(c.mustBeAsListed), c.onEach(c.mustBeUnique),
		c.mustHaveAPI, c.onEach(c.mustKeepItsMember), c.mustSuitVersion, c.onEach(c.mustHaveSoftware), c.onEach(c.mustBeRemovable), c.mustHoldControlPlane,
	} {
		if err := rule(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) onEach(rule func(*Host) error) func() error {
	return func() error {
		return errors.Join(lo.Map(c.Hosts, func(each *Host, _ int) error { return blame(each, rule(each)) })...)
	}
}

// creates reports whether no host is a control-plane node yet, so that the only way on is an init.
func (c *Cluster) creates() bool { return c.lead() == nil }

// founder is the host of that init: the one that has begun it, or else the first.
func (c *Cluster) founder() *Host {
	candidates := c.where(func(each *Host) bool { return each.stays() && each.Role == api.ControlPlane })
	return lo.FindOrElse(candidates, candidates[0], func(each *Host) bool { return each.Facts.Setup == "init" })
}

// mustAnswer lets a cluster that exists do without a worker, and without a host that is to go.
func (c *Cluster) mustAnswer(of *Host) error {
	switch {
	case c.creates() && !of.answers():
		return fmt.Errorf("%w\nno cluster is created while a host cannot be examined, since that one may hold it", of.Err)
	case of.stays() && of.Role == api.ControlPlane:
		return cmp.Or(of.Err, of.trouble, remote.AsError(of.Facts.Blocked))
	}
	return nil
}

const startAgain = "if the host is the right one and what it holds may go, run `slipway reset` there; otherwise correct the file"

func (c *Cluster) mustBeOurs(of *Host) error {
	first := cmp.Or(c.lead(), c.founder())
	switch facts := of.Facts; {
	case !of.answers():
	case facts.Blank() && c.creates() && facts.EndpointServes && first.Facts.Setup != "init":
		return refusal("list a control-plane host of that cluster, or give this one another controlPlaneEndpoint", "it is blank, but a server answers it at the cluster's endpoint, and no second cluster is created")
	case facts.Blank():
	case len(facts.Traces) == 0 && of.stays() && of.Role == api.ControlPlane:
		return refusal("if no other copy of the cluster is left, see docs/backup.md; otherwise move that directory's contents away, since a node that joins gets its data from the others",
			"it is not a node, but has the data of an etcd in %s", facts.EtcdData)
	case len(facts.Traces) == 0:
	case of == first && (!c.creates() || facts.Setup == "init"):
	case c.creates() && (first.Facts.Setup != "init" || !lo.Some(facts.CAs, first.Facts.CAs)):
		return refusal("list a control-plane host of its cluster; "+startAgain, "it is or was a node, since it has %s, and no second cluster is created", facts.Traces[0])
	case len(facts.CAs) > 0 && !lo.Some(facts.CAs, first.Facts.CAs):
		return refusal(startAgain, "it belongs to another cluster than %s, with another CA", first.Label())
	case len(facts.CAs) == 0 && facts.Setup != "join" && of.stays():
		return refusal(startAgain, "it has %s, but no CA that shows which cluster it belongs to", facts.Traces[0])
	}
	return nil
}

func (c *Cluster) mustBeAsListed(of *Host) error {
	const moveIt = "; to change it, mark the host `state: absent` for one run, and then list it again"
	role := lo.Ternary(of.Facts.ControlPlane, api.ControlPlane, api.Worker)
	addresses := append([]string{of.Facts.Address}, lo.FromPtr(of.Node).Addresses...)
	switch {
	case of.Facts.Name != "" && of.Name != "" && of.Name != of.Facts.Name && of.isMember():
		return refusal("write `name: "+of.Facts.Name+"`"+lo.Ternary(of.stays(), moveIt, ""), "the file calls it %s", of.Name)
	case !of.stays():
	case of.isMember() && of.Role != role, of.Facts.Setup == "init" && of.Role != api.ControlPlane:
		return refusal("write `role: "+string(lo.Ternary(of.isMember(), role, api.ControlPlane))+"`"+moveIt, "the file lists it as %s, which it is not", of.Role)
	case of.isMember() && of.Node != nil && of.Address != "" && !slices.Contains(addresses, of.Address):
		return refusal("write its present address, or run `slipway move address -f FILE`", "the file gives it the address %s, and it has %s", of.Address, report.List(lo.Uniq(addresses)))
	}
	return nil
}

// mustKeepItsMember finds a control-plane node that etcd has gone on without, as after `etcd recover`. A member that matches no host may be this one's.
func (c *Cluster) mustKeepItsMember(of *Host) error {
	hasHost := func(member output.EtcdMember) bool {
		return slices.ContainsFunc(c.Hosts, func(each *Host) bool { return isMemberOf(member, each) })
	}
	if _, hasMember := c.member(of); hasMember || !of.stays() || !of.isControlPlane() || len(c.Members) == 0 || !lo.EveryBy(c.Members, hasHost) {
		return nil
	}
	return refusal("reset it as docs/etcd.md shows under \"Lost quorum\"; the next apply joins it again", "it is a control-plane node, but no longer a member of etcd")
}

func (c *Cluster) mustBeUnique(of *Host) error {
	address := func(of *Host) string {
		return lo.Ternary(of.isMember() && !of.Facts.ControlPlane, of.Address, cmp.Or(of.Address, of.Facts.Address))
	}
	if !of.isNew() {
		return nil
	}
	for _, other := range c.where(func(other *Host) bool { return other != of && other.answers() && (other.stays() || other.isMember()) }) {
		if other.nodeName() == of.nodeName() {
			return refusal("give it a `name` of its own", "%s has the same name", other.SSH)
		} else if address(of) != "" && address(other) == address(of) {
			return refusal("give each host the `address` at which the others reach it", "%s has the same address, %s", other.SSH, address(of))
		}
	}
	if of.Facts.Blank() && of.Node != nil && of.Node.Ready && of.Node.MachineID != of.Facts.MachineID {
		return refusal("give it a `name` of its own; if it replaces that machine, wait until the Node is not Ready", "another machine is the Node %s, and is Ready", of.Node.Name)
	}
	return nil
}

// mustHaveAPI lets work go on that was cut short, since that may be why the API is down.
func (c *Cluster) mustHaveAPI() error {
	if c.ViewErr == nil || c.interrupted() != nil {
		return nil
	}
	return report.WithFix(fmt.Errorf("the cluster's API does not answer: %w", c.ViewErr), "`slipway status -f FILE` shows each node's health")
}

// interrupted is a control-plane host whose unfinished command must end before the rest can be planned, or nil.
func (c *Cluster) interrupted() *Host {
	found, _ := lo.Find(c.Hosts, func(each *Host) bool {
		if each.Facts.Setup == "init" {
			return each.stays() && slices.ContainsFunc(c.Hosts, (*Host).isMember)
		}
		return c.ViewErr != nil && each.stays() && each.isControlPlane() && (each.Facts.Change != "" || each.Facts.Preparing && each.software != nil)
	})
	return found
}

func (c *Cluster) mustSuitVersion() error {
	if c.Version.Version == nil {
		return refusal("name a `bundle`, or install a container runtime and the kubelet on the hosts", "nothing says which version of Kubernetes to use, and %s has no kubelet", c.founder().Label())
	}
	present := append(lo.Map(c.where((*Host).isControlPlane), func(each *Host, _ int) string { return each.Facts.Version }), lo.FromPtr(c.View).Version)
	for _, text := range present {
		// An image with a tag of its own has no version to judge.
		switch running, _ := release.Parse(text); {
		case running.Version == nil:
		case c.Version.Version.LessThan(running.Version):
			return refusal("give the file that version; to go back, run `slipway upgrade rollback` on the nodes", "the control plane has %s, which is newer than %s", running, c.Version)
		case c.Version.Version.Minor() > running.Version.Minor()+1:
			return refusal(fmt.Sprintf("apply a file with 1.%d first", running.Version.Minor()+1), "an upgrade from %s to %s would skip a minor", running, c.Version)
		}
	}
	return nil
}

func (c *Cluster) mustHaveSoftware(of *Host) error {
	switch {
	case !of.stays() || !of.answers() || of.trouble != nil:
	case of.software != nil && of.software.Architecture != of.Facts.Architecture:
		return refusal("give the host a `bundle` from `slipway bundle create --arch "+of.Facts.Architecture+"`", "it is %s, and the bundle is for %s", of.Facts.Architecture, of.software.Architecture)
	case of.software == nil && of.Facts.Preparing:
		return refusal("run it again there, or name a `bundle`", "`slipway prepare` has not finished")
	case of.software == nil && of.isNew() && of.kubelet == "":
		return refusal("name a `bundle`, or run `slipway prepare` there", "it has no kubelet")
	}
	return nil //nolint:nilerr // A host that is in trouble is refused or left out elsewhere.
}

const twoRuns = "replace the node in one run, and upgrade in the next"

func (c *Cluster) mustBeRemovable(of *Host) error {
	if c.View == nil {
		return nil
	}
	if of.stays() {
		return lo.Ternary(of.isNew() && c.hadControlPlane(of) && c.upgrades(), refusal(twoRuns, "it must join the control plane again, which an upgrade would wait for"), nil)
	}
	endpoint, _ := api.ParseEndpoint(c.View.Endpoint)
	member, _ := c.member(of)
	switch {
	case !of.answers() && (lo.FromPtr(of.Node).Ready || member.Healthy):
		return fmt.Errorf("%w\nit is still running, and cannot be reset", of.Err)
	case of.isControlPlane() && slices.Contains(append(of.addresses(), of.Facts.Address, of.Label()), endpoint.Host):
		return refusal("keep the host", "the cluster's endpoint %s is this host, so every node would lose the API with it", c.View.Endpoint)
	case of == c.lead() && (c.upgrades() || len(c.where((*Host).isControlPlane)) > 1):
		return refusal(twoRuns+"; `slipway status -f FILE` shows the other nodes' health", "no control-plane node that stays reaches the API")
	}
	return of.trouble
}

// mustHoldControlPlane makes any two runs share a host, whose lock only one of them gets.
func (c *Cluster) mustHoldControlPlane() error {
	planned := c.where(func(each *Host) bool { return each.stays() && each.Role == api.ControlPlane })
	hasEndpoint := lo.FromPtr(c.File.Config.Cluster).ControlPlaneEndpoint != "" || c.File.APIFailover
	if c.View != nil {
		hasEndpoint = c.View.HasEndpoint
	}
	if c.View != nil && c.File.APIFailover && c.View.Endpoint != api.FailoverEndpoint {
		return refusal("remove `apiFailover`, or run `slipway move endpoint --api-failover -f FILE`", "the cluster has no API failover, and its nodes reach it at %s", c.View.Endpoint)
	}
	if joins := lo.CountBy(planned, (*Host).isNew); !hasEndpoint && c.interrupted() == nil && joins > lo.Ternary(c.creates(), 1, 0) {
		return report.Refused.WithFix(errNoEndpoint, "a new cluster takes `apiFailover: true`, or the address of a load balancer in its ClusterConfiguration; one that exists gets either from `slipway move endpoint`")
	}
	unlisted := lo.FilterMap(c.unlisted(), func(node remote.Node, _ int) (string, bool) {
		return node.Name, lo.HasKey(node.Labels, api.ControlPlaneRole)
	})
	const fix = "list each control-plane node, with `state: absent` if it is gone"
	switch {
	case len(unlisted) == 0:
	case c.upgrades():
		return refusal(fix, "an upgrade needs every control-plane node, and the file lacks %s", strings.Join(unlisted, ", "))
	case len(unlisted) >= len(c.where((*Host).isControlPlane)):
		return refusal(fix, "the file must list most of the control plane, so that no other run can work beside this one, and it lacks %s", strings.Join(unlisted, ", "))
	}
	return nil
}

// unlisted returns the Nodes that are no host's.
func (c *Cluster) unlisted() []remote.Node {
	return lo.Reject(lo.FromPtr(c.View).Nodes, func(node remote.Node, _ int) bool {
		return slices.ContainsFunc(c.Hosts, func(each *Host) bool { return lo.FromPtr(each.Node).Name == node.Name })
	})
}
