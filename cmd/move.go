package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/converge/staged"
	"slipway/app/fleet"
	"slipway/phases/move"
)

func (c *cli) move() *cobra.Command {
	return group("move", "Change a node's address, or the cluster's endpoint", c.moveAddress(), c.moveEndpoint())
}

func (c *cli) moveAddress() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "address [IP]",
		Short: "Change a node to its machine's new address",
		Long: "Change a node to its machine's new address: certificates, manifests, kubeconfigs, etcd's member list and the stored config.\n\n" +
			"It works when the old address is gone and the API is down. With -f and no IP, each host moves to the address that the file gives it.",
		Example: `  slipway move address 192.0.2.20
  slipway move address -f cluster.yaml`,
		Args: cobra.MaximumNArgs(1),
	}
	where := c.reachFlags(cmd)
	c.yesFlag(cmd.Flags())
	c.dryRunFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		to, err := parseNodeAddress(lo.FirstOrEmpty(args))
		switch {
		case len(args) == 0 && where.hasFile():
			err = c.across(cmd, where, "move", func(ctx context.Context, h *host.Host, cluster *fleet.Cluster) error {
				return cluster.MoveAddresses(ctx, h, "")
			})
		case err != nil:
		case where.hasFile():
			err = c.across(cmd, where, "move", func(ctx context.Context, h *host.Host, cluster *fleet.Cluster) error {
				return cluster.MoveAddresses(ctx, h, to.String())
			})
		default:
			err = c.changing(cmd, "move", (&move.Address{To: to}).Run)
		}
		if err != nil {
			return err
		}
		return c.showStaged(output.StagedResult{})
	}
	return cmd
}

func (c *cli) moveEndpoint() *cobra.Command {
	work := &move.Endpoint{}
	run := &staged.Run{Work: work}
	cmd := &cobra.Command{
		Use:   "endpoint [HOST:PORT]",
		Short: "Change the address at which the nodes reach the API",
		Long: "Change the address at which the nodes reach the API, or give a cluster its first, so that more control-plane nodes can join.\n\n" +
			"Each node switches to it only after it has reached the cluster there. The old endpoint may be gone already.",
		Example: `  slipway move endpoint api.example.com:6443 -f cluster.yaml

  # From a load balancer, or from one node's address, to a proxy on each node
  slipway move endpoint --api-failover -f cluster.yaml`,
		Args: cobra.MaximumNArgs(1),
	}
	failover := cmd.Flags().Bool("api-failover", false, "Move to a proxy on each node, in the place of HOST:PORT")
	leaveOutFlag(cmd.Flags(), run)
	return c.inStages(cmd, run, func(args []string) (err error) {
		const fix = "give an endpoint, such as api.example.com:6443, or else --api-failover"
		if *failover == (len(args) == 1) {
			return report.Usage.WithFix(errors.New("`move endpoint` takes one destination"), fix)
		}
		text := lo.FirstOr(args, api.FailoverEndpoint)
		if work.To, err = api.ParseEndpoint(text); err != nil {
			return report.Usage.WithFix(fmt.Errorf("%q: %w", text, err), fix)
		}
		work.To.Port = cmp.Or(work.To.Port, api.DefaultBindPort)
		if run.Fallback = work.To.String(); net.ParseIP(work.To.Host).IsUnspecified() {
			return report.Usage.WithFix(fmt.Errorf("%q is not an address that a node can call", text), fix)
		}
		return nil
	}, (*fleet.Cluster).Follow)
}

func parseNodeAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if address = address.Unmap(); err != nil || !address.IsGlobalUnicast() || address.Zone() != "" {
		return address, report.Usage.WithFix(fmt.Errorf("%q is not an IP address at which other nodes could reach this one", text), "give the machine's new address, such as 192.0.2.20")
	}
	return address, nil
}
