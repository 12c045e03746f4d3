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
	c.survey(ctx)
	c.findMembers(ctx)
	each(c.where(func(of *Host) bool { return of.answers() && of.stays() && c.kubeletMatters(of) }), -1, func(of *Host) {
		of.kubelet, of.trouble = remote.KubeletVersion.On(ctx, of.session, remote.Nothing{})
	})
	c.chooseVersion()
	return context.Cause(ctx)
}

// survey asks through one control-plane host after the other, until the API answers.
func (c *Cluster) survey(ctx context.Context) {
	c.View, c.ViewErr, c.surveyor = nil, nil, nil
	staying, leaving := lo.FilterReject(c.where((*Host).isControlPlane), func(each *Host, _ int) bool { return each.stays() })
	for _, through := range append(staying, leaving...) {
		view, err := remote.Survey.On(ctx, through.session, remote.Nothing{})
		if err == nil {
			c.View, c.ViewErr, c.surveyor = &view, nil, through
			c.matchNodes()
			return
		}
		c.ViewErr = cmp.Or(c.ViewErr, blame(through, err))
	}
}

func (c *Cluster) findMembers(ctx context.Context) {
	c.Members = nil
	for _, on := range c.where((*Host).isControlPlane) {
		if c.Members != nil || lo.FromPtr(c.View).ExternalEtcd {
			return
		}
		list, _ := listMembers(ctx, on)
		c.Members, c.hasQuorum = list.Members, list.HasQuorum
	}
}

// listMembers gives the list of an etcd that is not well together with the error.
func listMembers(ctx context.Context, on *Host) (output.EtcdMemberList, error) {
	list, _, err := remote.Ask[output.EtcdMemberList](ctx, on.session, remote.Command{Args: []string{"etcd", "member", "list"}})
	return list, err
}

// kubeletMatters spares the usual run a question that takes longer than all the others.
func (c *Cluster) kubeletMatters(of *Host) bool {
	if of.Node == nil || !of.isMember() {
		return of.software == nil || of.Facts.OthersKubelet || of.isMember()
	}
	return of.Node.Kubelet != c.View.Version || c.File.Version != nil && of.Node.Kubelet != c.File.Version.String()
}

// matchNodes gives each Node to one host at most, and to those that stay first. A host that is to go never gets one that another machine keeps Ready.
func (c *Cluster) matchNodes() {
	free := lo.ToSlicePtr(c.View.Nodes)
	rank := func(of *Host) int { return lo.Ternary(of.stays(), 0, 2) + lo.Ternary(of.Facts.Name != "", 0, 1) }
	for _, by := range slices.SortedStableFunc(slices.Values(c.Hosts), func(a, b *Host) int { return rank(a) - rank(b) }) {
		by.Node, _ = lo.Find(free, func(node *remote.Node) bool {
			goesByAddress := by.Facts.Name == "" && by.Name == "" && (!by.stays() || !by.answers())
			isNamed := node.Name == by.nodeName() || goesByAddress && lo.Some(node.Addresses, by.addresses())
			return isNamed && (by.stays() || !by.answers() || !node.Ready || node.MachineID == by.Facts.MachineID)
		})
		free = lo.Without(free, by.Node)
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
	checkDrain := func(of *Host) {
		of.trouble = remote.Evict.Do(ctx, c.lead().session, drain.Request{Node: of.Node.Name, DeleteUnmanaged: c.File.Drain.DeleteUnmanaged, Check: true})
	}
	each(c.where(func(of *Host) bool { return of.isMember() && of.stays() && of.trouble == nil }), -1, func(of *Host) {
		if of.Node == nil {
			of.trouble = report.Refused.WithFix(errors.New("it has joined, but the cluster has no Node for it"),
				"restart its kubelet, which registers it again, or run `slipway doctor` there; to remove it, mark it `state: absent`")
			return
		}
		of.trouble = cmp.Or(c.previewUpgrade(ctx, of), c.previewReconfigure(ctx, of), c.previewSchedule(ctx, of))
		if of.trouble == nil && c.drains(of) {
			checkDrain(of)
		}
	})
	each(c.where(func(of *Host) bool { return !of.stays() && slices.Contains(c.removalSteps(of), drainNode) }), -1, checkDrain)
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
	isHalfUpgraded := slices.ContainsFunc(c.Hosts, func(other *Host) bool { return cmp.Or(other.Facts.Version, c.View.Version) != c.View.Version })
	if of.Facts.Change != "" || of.Facts.Preparing || of.isControlPlane() && isHalfUpgraded {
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

func (c *Cluster) previewSchedule(ctx context.Context, of *Host) error {
	if c.File.Backup == nil || !of.isControlPlane() {
		return nil
	}
	// The command itself names a store that cannot be reached, and that must not hold up the rest of the plan.
	result, err := dryRun(ctx, of, c.scheduleCommand())
	of.lacksSchedule = result.due || err != nil
	return lo.Ternary(report.Explain(err).Code == report.Unreachable, err, nil)
}

func dryRun(ctx context.Context, on *Host, command remote.Command) (preview, error) {
	command.DryRun = true
	result, outcome, err := remote.Ask[output.Result](ctx, on.session, command)
	changes := slices.Concat(outcome.Copied, lo.Map(result.Changes, func(change output.Change, _ int) string { return change.Target }))
	return preview{due: len(changes) > 0, changes: changes, printed: outcome.Printed}, err
}
