package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/fleet/remote"
	"slipway/app/objects/drain"
)

// preview is what the dry run of a node's command has shown.
type preview struct {
	// due means that the command has work to do, or that this cannot be known yet.
	due bool
	// changes are the targets of what it would change, and printed is all that it said.
	changes []string
	printed string
}

// Observe gathers the facts of the hosts, and what the API and etcd say. It changes nothing.
func (c *Cluster) Observe(ctx context.Context, h *host.Host) error {
	defer h.Log.Waiting("gathering the hosts' facts").End()
	config := lo.FromPtr(c.File.Config.Cluster)
	question := remote.Question{EtcdDataDir: lo.FromPtr(config.Etcd.Local).DataDir}
	if endpoint, err := api.ParseEndpoint(config.ControlPlaneEndpoint); err == nil {
		endpoint.Port = cmp.Or(endpoint.Port, lo.FromPtr(c.File.Config.Init).LocalAPIEndpoint.BindPort, api.DefaultBindPort)
		question.Endpoint = endpoint.String()
	}
	each(c.where((*Host).answers), -1, func(of *Host) {
		*of = Host{Host: of.Host, software: of.software, files: of.files, patches: of.patches, session: of.session}
		if registration, _ := c.File.registration(of); of.stays() {
			of.Name = registration.Name
		}
		of.Facts, of.Err = remote.Observe.On(ctx, of.session, lo.Ternary(of.Role == api.ControlPlane, question, remote.Question{}))
	})
	c.View, c.ViewErr, c.Members = nil, nil, nil
	if lead := c.lead(); lead != nil {
		view, err := remote.Survey.On(ctx, lead.session, remote.Nothing{})
		if c.ViewErr = blame(lead, err); err == nil {
			c.View = &view
			c.matchNodes()
		}
		c.findMembers(ctx)
	}
	each(c.where(func(of *Host) bool { return of.answers() && of.stays() && c.kubeletMatters(of) }), -1, func(of *Host) {
		of.kubelet, of.trouble = remote.KubeletVersion.On(ctx, of.session, remote.Nothing{})
	})
	c.chooseVersion()
	return context.Cause(ctx)
}

func (c *Cluster) findMembers(ctx context.Context) {
	for _, on := range c.where((*Host).isControlPlane) {
		if c.Members != nil || lo.FromPtr(c.View).ExternalEtcd {
			return
		}
		c.Members, _ = listMembers(ctx, on)
	}
}

// listMembers gives the list of an etcd that is not well together with the error.
func listMembers(ctx context.Context, on *Host) ([]output.EtcdMember, error) {
	list, _, err := remote.Ask[output.EtcdMemberList](ctx, on.session, remote.Command{Args: []string{"etcd", "member", "list"}})
	return list.Members, err
}

// kubeletMatters spares the usual run a question that takes longer than all the others.
func (c *Cluster) kubeletMatters(of *Host) bool {
	if of.Node == nil || !of.isMember() {
		return of.software == nil || of.Facts.OthersKubelet || of.isMember()
	}
	return of.Node.Kubelet != c.View.Version || c.File.Version != nil && of.Node.Kubelet != c.File.Version.String()
}

// matchNodes finds a member's Node by the name in its certificate. That of a host which is to go and has none is found by
// its name or address, unless another machine is using it.
func (c *Cluster) matchNodes() {
	free := lo.ToSlicePtr(c.View.Nodes)
	claim := func(by *Host, matches func(*remote.Node) bool) {
		by.Node, _ = lo.Find(free, matches)
		free = lo.Without(free, by.Node)
	}
	for _, by := range c.where(func(by *Host) bool { return by.Facts.Name != "" }) {
		claim(by, func(node *remote.Node) bool { return node.Name == by.Facts.Name })
	}
	for _, stays := range []bool{true, false} {
		for _, by := range c.where(func(by *Host) bool { return by.Facts.Name == "" && by.stays() == stays }) {
			claim(by, func(node *remote.Node) bool {
				isNamed := node.Name == by.nodeName() || by.Name == "" && (!stays || !by.answers()) && lo.Some(node.Addresses, by.addresses())
				return isNamed && (stays || !by.answers() || !node.Ready || node.MachineID == by.Facts.MachineID)
			})
		}
	}
}

// addresses are those under which the cluster may know the host.
func (h *Host) addresses() []string {
	return lo.Compact([]string{h.Address, lo.Must(api.ParseLogin(h.SSH)).Host, lo.Ternary(h.Address == "", h.Facts.Address, "")})
}

// member returns the one of etcd's that is or was the host's.
func (c *Cluster) member(of *Host) (output.EtcdMember, bool) {
	return lo.Find(c.Members, func(member output.EtcdMember) bool { return isMemberOf(member, of) })
}

func isMemberOf(member output.EtcdMember, of *Host) bool {
	peers := api.Hosts(strings.Join(member.PeerURLs, ","))
	if of.isControlPlane() && slices.Contains(peers, of.Facts.Address) || of.Node != nil && member.Name == of.Node.Name {
		return true
	}
	// One that is running is some other machine's.
	return !member.Healthy && (member.Name == of.nodeName() && member.Name != "" || lo.Some(peers, of.addresses()))
}

// chooseVersion leaves it unset if nothing names one, which the plan refuses.
func (c *Cluster) chooseVersion() {
	if c.File.Version != nil {
		c.Version = *c.File.Version
		return
	}
	candidates := []string{lo.FromPtr(c.View).Version}
	for _, of := range c.where(func(of *Host) bool { return of.Role == api.ControlPlane && of.stays() }) {
		candidates = append(candidates, of.Facts.ChangeTo, of.Facts.Version, of.kubelet)
	}
	c.Version, _ = release.Parse(cmp.Or(candidates...))
}

// Preview asks each member what an upgrade and a reconfigure would do to it.
func (c *Cluster) Preview(ctx context.Context, h *host.Host) error {
	if c.View == nil || c.Version.Version == nil {
		return nil
	}
	defer h.Log.Waiting("comparing the nodes with the file").End()
	each(c.where(func(of *Host) bool { return of.isMember() && of.stays() && of.trouble == nil }), -1, func(of *Host) {
		if of.Node == nil {
			of.trouble = report.Refused.WithFix(errors.New("it has joined, but the cluster has no Node for it"),
				"restart its kubelet, which registers it again, or run `slipway doctor` there; to remove it, mark it `state: absent`")
			return
		}
		of.trouble = cmp.Or(c.previewUpgrade(ctx, of), c.previewReconfigure(ctx, of))
		if of.trouble == nil && c.drains(of) {
			of.trouble = remote.Evict.Do(ctx, c.lead().session, drain.Request{Node: of.Node.Name, DeleteUnmanaged: c.File.Drain.DeleteUnmanaged, Check: true})
		}
	})
	return context.Cause(ctx)
}

func (c *Cluster) previewUpgrade(ctx context.Context, of *Host) (err error) {
	switch {
	case of.inUpgrade() || of.Facts.Preparing:
		of.upgrade.due = of.inUpgrade() || c.upgrades()
	case of.isControlPlane() && c.lags(of):
		// This is where edits by hand and refusals show. A member that the plan first removes would stand in its way.
		if !slices.ContainsFunc(c.Members, func(member output.EtcdMember) bool { return !member.Healthy }) {
			of.upgrade, err = dryRun(ctx, of, c.upgradeCommand(of, true))
		}
		of.upgrade.due = true
	case of.isControlPlane():
	case c.upgrades():
		of.upgrade.due = true
	case of.Node.Kubelet != c.View.Version:
		of.upgrade, err = dryRun(ctx, of, c.upgradeCommand(of, false))
	}
	return err
}

func (c *Cluster) previewReconfigure(ctx context.Context, of *Host) (err error) {
	if of.Facts.Change != "" || of.Facts.Preparing || of.isControlPlane() && cmp.Or(of.Facts.Version, c.View.Version) != c.View.Version {
		of.reconfigure.due = true
		return nil
	}
	of.reconfigure, err = dryRun(ctx, of, c.reconfigureCommand(of))
	// The file may suit only the new version, and a dead member may be one that the plan first removes.
	if code := report.Explain(err).Code; code == report.InvalidConfig && c.upgrades() || code != report.Unreachable && err != nil && len(c.deadMembers()) > 0 {
		of.reconfigure, err = preview{due: true}, nil
	}
	return err
}

func dryRun(ctx context.Context, on *Host, command remote.Command) (preview, error) {
	command.DryRun = true
	result, outcome, err := remote.Ask[output.Result](ctx, on.session, command)
	changes := append(outcome.Copied, lo.Map(result.Changes, func(change output.Change, _ int) string { return change.Target })...)
	return preview{due: len(changes) > 0, changes: changes, printed: outcome.Printed}, err
}
