package cmd

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"slipway/api/output"
	"slipway/app/client/etcd"
	"slipway/phases/member"
	"slipway/phases/recovery"
)

func (c *cli) etcd() *cobra.Command {
	return group("etcd", "Look after the etcd that runs on the control-plane nodes",
		group("member", "List and remove etcd's members", c.memberList(), c.memberRemove()), c.etcdRecover())
}

func (c *cli) memberList() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List etcd's members with their health, role and size",
		Long:  "List etcd's members with their health, role and size.\n\nIt works while the API is down, and exits with 1 if etcd has no quorum.",
		Example: `  slipway etcd member list
  slipway etcd member list -o json`,
	}
	var kubeconfigPath string
	kubeconfigFlag(cmd.Flags(), &kubeconfigPath)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		members, err := member.List(cmd.Context(), c.host("etcd"), kubeconfigPath)
		if err != nil {
			return err
		}
		err = show(c, describeMembers(members), table(memberRows(members)))
		if err == nil && !members.HasQuorum() {
			return members.Unhealthy()
		}
		return err
	}
	return cmd
}

func describeMembers(members etcd.Members) output.EtcdMemberList {
	list := output.EtcdMemberList{Header: output.SlipwayKind("EtcdMemberList"), HasQuorum: members.HasQuorum()}
	for _, m := range members {
		info := output.EtcdMember{
			Name: m.Name, ID: m.HexID(), Healthy: m.Problem == nil, Leader: m.Leader, Learner: m.Learner, Version: m.Version,
			DBSizeBytes: m.DBSize, AppliedIndex: m.Applied, Alarms: m.Alarms, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs,
		}
		if m.Problem != nil {
			info.Problem = m.Problem.Error()
		}
		list.Members = append(list.Members, info)
	}
	return list
}

func memberRows(members etcd.Members) [][]string {
	rows := [][]string{{"NAME", "ID", "ROLE", "VERSION", "SIZE", "INDEX", "PEER URL", "HEALTH"}}
	for _, m := range members {
		role, version, size, index, health := "voter", "-", "-", "-", "healthy"
		if m.Learner {
			role = "learner"
		} else if m.Leader {
			role = "leader"
		}
		if m.Answers {
			version, size, index = m.Version, megabytes(m.DBSize), strconv.FormatUint(m.Applied, 10)
		}
		if m.Problem != nil {
			health = m.Problem.Error()
		} else if m.Alarms != nil {
			health = strings.Join(m.Alarms, "; ")
		}
		rows = append(rows, []string{m.Label(), m.HexID(), role, version, size, index, strings.Join(m.PeerURLs, ","), health})
	}
	return rows
}

func (c *cli) memberRemove() *cobra.Command {
	workflow := &member.Remove{}
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Take a member out of etcd, unless that would cost the quorum",
		Long: "Take a member out of etcd, unless that would cost the quorum. NAME is its name or its ID.\n\n" +
			"This is for a machine that is gone. One that still runs leaves with `slipway reset`.",
		Example: "  slipway etcd member remove node3",
	}
	kubeconfigFlag(cmd.Flags(), &workflow.Kubeconfig)
	c.yesFlag(cmd.Flags())
	c.dryRunFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		workflow.Name = args[0]
		return c.changing(cmd, "etcd", workflow.Run)
	}
	return cmd
}

func (c *cli) etcdRecover() *cobra.Command {
	workflow := &recovery.Recover{}
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "After the quorum is lost for good, make this node's member a cluster of one",
		Long: "After the quorum is lost for good, make this node's member a cluster of one, with the data that it has.\n\n" +
			"First try to revive the other members. It refuses while one of them answers, and keeps the old data beside the new.\n" +
			"The other control-plane nodes are then reset and join again. If it is killed, run it again.",
		Example: "  slipway etcd recover",
	}
	kubeconfigFlag(cmd.Flags(), &workflow.Kubeconfig)
	c.yesFlag(cmd.Flags())
	c.dryRunFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return c.reporting(cmd, "etcd", &workflow.Workflow, workflow.Run)
	}
	return cmd
}
