package cmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/api/output"
	"slipway/app/base/report"
	"slipway/app/doctor"
	"slipway/app/fleet"
	"slipway/app/objects/stages"
	"slipway/phases/apply"
)

func (c *cli) status() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each node of a cluster file, over ssh",
		Long: "Show each node's role, versions, health, etcd member, first certificate to expire, and drift from the file.\n\n" +
			"It changes no node, works while the API is down, and exits with 1 if it finds a problem. Drift does not count as a problem.",
		Example: "  slipway status -f cluster.yaml",
	}
	var access apply.Access
	complete := c.accessFlags(cmd, &access)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := complete(); err != nil {
			return err
		}
		status, err := apply.Status(cmd.Context(), c.host("status"), access)
		if err != nil {
			return err
		}
		unwell := status.APIProblem != "" || slices.ContainsFunc(status.Nodes, func(node output.NodeStatus) bool { return len(node.Problems) > 0 })
		text := table(statusRows(status)) + statusDetails(status)
		// A script may take the first line for the table's head.
		if unwell && report.IsTerminal(c.Stdout) {
			text = statusHeadline(status) + "\n\n" + text
		}
		if err = show(c, status, text); err == nil && unwell {
			return exitCode(1)
		}
		return err
	}
	return cmd
}

// statusHeadline sums up a cluster that is not well, with the likely causes before their effects.
func statusHeadline(status output.ClusterStatus) string {
	var unreachable, troubled, sentences []string
	for _, node := range status.Nodes {
		switch {
		case len(node.Problems) == 0:
		case node.State == output.NodeUnreachable:
			unreachable = append(unreachable, node.Name)
		default:
			troubled = append(troubled, node.Name)
		}
	}
	if unreachable != nil {
		sentences = append(sentences, "No login to "+report.List(unreachable)+".")
	}
	if !lo.FromPtrOr(status.EtcdHasQuorum, true) {
		sentences = append(sentences, "etcd has no quorum.")
	}
	if status.APIProblem != "" {
		sentences = append(sentences, "The API is down.")
	}
	if troubled != nil {
		sentences = append(sentences, "There are problems on "+report.List(troubled)+".")
	}
	return strings.Join(sentences, " ")
}

func statusRows(status output.ClusterStatus) [][]string {
	rows := [][]string{{"NAME", "ROLE", "STATUS", "CONTROL PLANE", "KUBELET", "HEALTH", "ETCD", "CERTIFICATES", "DRIFT"}}
	for _, node := range status.Nodes {
		state, health, etcd, expiry, drift := string(node.State), "-", "-", "-", "-"
		if node.Ready != nil {
			state = strings.TrimPrefix(state+","+lo.Ternary(*node.Ready, "Ready", "NotReady")+lo.Ternary(node.Cordoned, ",cordoned", ""), string(output.NodeMember)+",")
		} else if node.State == output.NodeMember {
			state = "unknown"
		}
		if count := len(node.Problems); count > 0 {
			health = fmt.Sprintf("%d %s", count, lo.Ternary(count == 1, "problem", "problems"))
		} else if node.State == output.NodeMember {
			health = "ok"
		}
		if member := node.Etcd; member != nil {
			etcd = lo.If(member.Leader, "leader").ElseIf(member.Learner, "learner").Else("voter") + lo.Ternary(member.Healthy, "", ",unhealthy")
		}
		if first := node.FirstExpiry; first != nil {
			expiry = lo.Ternary(first.Seconds > 0, duration.ShortHumanDuration(time.Duration(first.Seconds)*time.Second)+" left", "expired")
		}
		if node.State == output.NodeMember || node.DriftKnown {
			drift = lo.If(len(node.Drift) > 0, "yes").ElseIf(node.DriftKnown, "none").Else("unknown")
		}
		rows = append(rows, []string{node.Name, node.Role, state, cmp.Or(node.ControlPlane, "-"), cmp.Or(node.Kubelet, "-"), health, etcd, expiry, drift})
	}
	return rows
}

func statusDetails(status output.ClusterStatus) string {
	var lines []string
	if status.APIProblem != "" {
		lines = append(lines, "The API does not answer: "+status.APIProblem)
	} else if status.Refusal != "" {
		lines = append(lines, "apply would refuse: "+status.Refusal)
	}
	if status.Unfinished != nil {
		state, _ := stages.Describe(status.Unfinished)
		lines = append(lines, state, "  next: "+fleet.NextStep(status.Unfinished))
	}
	for _, node := range status.Nodes {
		for _, problem := range slices.Concat(node.Problems, node.Warnings) {
			lines = append(lines, node.Name+": "+problem.Message, lo.Ternary(problem.Fix == "", "", "  fix: "+problem.Fix))
		}
		if len(node.APIServers) > 0 {
			lines = append(lines, node.Name+": its proxy sees "+doctor.DescribeServers(node.APIServers))
		}
		if len(node.Drift) > 0 {
			lines = append(lines, node.Name+": apply would "+strings.Join(node.Drift, "; "))
		}
	}
	return lo.Ternary(lines == nil, "", "\n"+strings.Join(lo.Compact(lines), "\n")+"\n")
}
