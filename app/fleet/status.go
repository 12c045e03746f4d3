package fleet

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/doctor"
	"slipway/app/fleet/remote"
)

// Status describes each host, and each Node that the file lacks, after Observe and Preview.
func (c *Cluster) Status(ctx context.Context, h *host.Host) output.ClusterStatus {
	defer h.Log.Waiting("examining the nodes").End()
	status := output.ClusterStatus{Header: output.SlipwayKind("ClusterStatus"), Version: lo.FromPtr(c.View).Version, Nodes: make([]output.NodeStatus, len(c.Hosts))}
	status.Unfinished = lo.FromPtr(c.View).Unfinished
	if c.ViewErr != nil {
		status.APIProblem = report.Redact(c.ViewErr.Error())
	}
	if c.Members != nil {
		status.EtcdHasQuorum = new(c.hasQuorum)
	}
	pending := map[*Host][]string{}
	if err := c.Refuse(); err != nil {
		status.Refusal = report.Redact(err.Error())
	} else if c.ViewErr == nil {
		for _, t := range c.Plan().tasks() {
			// Whether operators find slipway on a host is no drift of the node.
			for _, s := range lo.Without(t.steps, install, checkQuorum, awaitReady) {
				change := c.describe(s, t.host)
				pending[t.host] = append(pending[t.host], string(change.Verb)+" "+change.Target)
			}
		}
	}
	each(c.Hosts, -1, func(of *Host) {
		node := c.statusOf(ctx, of)
		if status.Refusal == "" && c.ViewErr == nil && of.problem() == nil {
			node.Drift, node.DriftKnown = pending[of], true
		} else if of.isMember() {
			node.Drift, node.DriftKnown = c.driftAlone(ctx, of)
		}
		status.Nodes[slices.Index(c.Hosts, of)] = node
	})
	for _, node := range c.unlisted() {
		status.Nodes = append(status.Nodes, output.NodeStatus{
			Name: node.Name, Role: string(lo.Ternary(lo.HasKey(node.Labels, api.ControlPlaneRole), api.ControlPlane, api.Worker)),
			State: output.NodeUnlisted, Kubelet: node.Kubelet, Ready: &node.Ready, Cordoned: node.Unschedulable,
		})
	}
	return status
}

func (c *Cluster) statusOf(ctx context.Context, of *Host) output.NodeStatus {
	node := output.NodeStatus{Name: of.Label(), SSH: of.SSH, Role: string(of.Role), State: output.NodeMember, ControlPlane: of.Facts.Version, Kubelet: of.kubelet, APIServers: of.Facts.Servers}
	if of.Node != nil {
		node.Kubelet, node.Ready, node.Cordoned = of.Node.Kubelet, &of.Node.Ready, of.Node.Unschedulable
	}
	if member, found := c.member(of); found {
		node.Etcd = &member
	}
	fail := func(check string, err error) {
		if err != nil {
			node.Problems = append(node.Problems, output.Finding{Check: check, Status: doctor.Problem, Message: report.Redact(err.Error()), Fix: lo.FirstOrEmpty(report.Explain(err).Fixes)})
		}
	}
	switch {
	case !of.answers():
		node.State = output.NodeUnreachable
		fail("ssh", lo.Ternary(of.stays() || of.Node != nil, of.Err, nil))
		return node
	case len(of.Facts.Traces) == 0:
		node.State = output.NodeBlank
		return node
	}
	node.Role = string(lo.Ternary(of.Facts.ControlPlane, api.ControlPlane, api.Worker))
	fail("apply", of.trouble)
	exam, _, err := remote.Ask[output.DoctorReport](ctx, of.session, remote.Command{Args: []string{"doctor"}})
	fail("doctor", err)
	node.Problems = append(node.Problems, lo.Filter(exam.Findings, func(finding output.Finding, _ int) bool { return finding.Status == doctor.Problem })...)
	node.Warnings = lo.Filter(exam.Findings, func(finding output.Finding, _ int) bool {
		return finding.Check == doctor.BackupCheck && finding.Status == doctor.Warning
	})
	// The doctor has named a certificate that cannot be read.
	dates, _, _ := remote.Ask[output.CertificateExpiration](ctx, of.session, remote.Command{Args: []string{"certs", "check-expiration"}})
	for _, date := range slices.Concat(dates.Certificates, dates.Authorities, dates.Kubelet) {
		if !date.Missing && (node.FirstExpiry == nil || date.Seconds < node.FirstExpiry.Seconds) {
			node.FirstExpiry = &date
		}
	}
	return node
}

// driftAlone compares a node's files with the file's documents, for when there is no plan to read the drift from.
func (c *Cluster) driftAlone(ctx context.Context, of *Host) (drift []string, known bool) {
	if c.File.Config.Cluster == nil || c.Version.Version == nil {
		return nil, false
	}
	cfg := c.shared(cmp.Or(of.Facts.Version, c.Version.String()))
	paths, err := remote.Differences.On(ctx, of.session, marshal(cfg))
	drift = lo.Map(paths, func(path string, _ int) string { return "write " + path })
	if cmp.Or(of.Facts.Version, c.Version.String()) != c.Version.String() || of.lacksBundle() {
		drift = append(drift, "upgrade to Kubernetes "+c.Version.String())
	}
	return drift, err == nil
}
