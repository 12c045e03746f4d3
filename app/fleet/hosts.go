package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/fleet/remote"
	"slipway/app/saved/checkpoint"
)

// atOnce bounds the logins and copies that run side by side. An sshd, such as a jump host's, begins to drop logins above ten.
const atOnce = 10

// Cluster is a file, and what is known of its hosts.
type Cluster struct {
	File  *File
	Hosts []*Host
	// View is nil if there is no cluster yet, or if its API is down; ViewErr then says why.
	View    *remote.View
	ViewErr error
	// Members are etcd's, as far as any host can tell.
	Members []output.EtcdMember
	// hasQuorum means nothing without Members.
	hasQuorum bool
	// Version is the one that the cluster is to have.
	Version release.Release
	// Notes are what the hosts have left for the operator to do.
	Notes []string
	// archive is nil unless the cluster is being restored.
	archive *archive
	// surveyor is the host through which the View was read.
	surveyor *Host
	warnings warnings
}

// Host is an entry of the file, and what is known of that machine.
type Host struct {
	api.Host
	software *Bundle
	files    []host.File
	patches  map[string][]byte

	session *remote.Session
	// Err is why the host could not be reached or observed. It then has no facts.
	Err error
	// trouble is why a host that has facts cannot be changed.
	trouble error
	Facts   remote.Facts
	// Node is nil if the cluster has none for the host.
	Node *remote.Node
	// kubelet is the version of the installed one, or "" if it has none. It is asked for only if a plan may depend on it.
	kubelet string
	// upgrade and reconfigure are what those commands would do.
	upgrade, reconfigure preview
	// lacksSchedule means that its backups are not set as the file says.
	lacksSchedule bool
}

// Label names the host for people: as its Node is or will be called, where that is known.
func (h *Host) Label() string { return cmp.Or(h.nodeName(), h.SSH) }

func (h *Host) nodeName() string {
	return cmp.Or(lo.FromPtr(h.Node).Name, h.Facts.Name, h.Name, h.Facts.Hostname)
}

func (h *Host) answers() bool { return h.Err == nil }

func (h *Host) stays() bool { return h.State == api.Present }

// isMember is true of a host that has finished its init or join.
func (h *Host) isMember() bool { return h.answers() && len(h.Facts.Traces) > 0 && h.Facts.Setup == "" }

func (h *Host) isNew() bool { return h.stays() && h.answers() && !h.isMember() }

func (h *Host) isControlPlane() bool { return h.isMember() && h.Facts.ControlPlane }

func (h *Host) inUpgrade() bool {
	return h.Facts.Change != "" && h.Facts.Change != checkpoint.Reconfigure
}

func (h *Host) lacksBundle() bool {
	return h.software != nil && (h.Facts.Bundle != h.software.ID || h.Facts.Preparing)
}

func (c *Cluster) where(holds func(*Host) bool) []*Host {
	return lo.Filter(c.Hosts, func(each *Host, _ int) bool { return holds(each) })
}

// each visits hosts side by side, up to a limit.
func each(hosts []*Host, limit int, visit func(*Host)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for _, one := range hosts {
		group.Go(func() error {
			visit(one)
			return nil
		})
	}
	_ = group.Wait()
}

// Connect logs in to every host. With asks, ssh gets a second try, and the terminal, at each login that needs an answer. The caller closes the cluster.
func (c *Cluster) Connect(ctx context.Context, h *host.Host, programs *remote.Programs, asks bool) {
	connect := func(to *Host, asks bool) {
		to.session, to.Err = remote.Connect(ctx, h, lo.Must(api.ParseLogin(to.SSH)), programs, asks)
	}
	waiting := h.Log.Waiting("connecting to the hosts")
	each(c.Hosts, atOnce, func(to *Host) { connect(to, false) })
	waiting.End()
	for _, to := range c.where(func(to *Host) bool { return asks && errors.Is(to.Err, remote.ErrNeedsAnswer) }) {
		connect(to, true)
	}
}

// Close ends every connection.
func (c *Cluster) Close() {
	each(c.where(func(to *Host) bool { return to.session != nil }), -1, func(to *Host) { to.session.Close() })
}

// Lock takes the lock of each host that answers, until Close. Those of the control plane come first and in one order, so that of two runs one gets all.
func (c *Cluster) Lock(ctx context.Context, h *host.Host, holder string) error {
	lock := func(on *Host) error {
		log := h.Log.Named(on.Label())
		waiting := log.Waiting("waiting for the host's lock")
		defer waiting.End()
		defer c.follow(on, log, waiting.Progress)()
		return blame(on, remote.Lock.Do(ctx, on.session, holder))
	}
	first, others := lo.FilterReject(c.where((*Host).answers), func(on *Host, _ int) bool { return on.Role == api.ControlPlane })
	slices.SortFunc(first, func(a, b *Host) int { return strings.Compare(a.SSH, b.SSH) })
	for _, on := range first {
		if err := lock(on); err != nil {
			return err
		}
	}
	var group errgroup.Group
	for _, on := range others {
		group.Go(func() error { return lock(on) })
	}
	return group.Wait()
}

// lead is the host through which the API is called: one that stays, if any of those is a control-plane node yet.
func (c *Cluster) lead() *Host {
	nodes := c.where((*Host).isControlPlane)
	return cmp.Or(c.surveyor, lo.FindOrElse(nodes, lo.FirstOrEmpty(nodes), (*Host).stays))
}
