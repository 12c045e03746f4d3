package cmd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/app/credential"
	"slipway/app/host"
	"slipway/app/installed"
	"slipway/app/resolve"
	"slipway/phases"
)

// period is a positive duration that may also be written in days.
type period time.Duration

func (p *period) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		parsed = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || parsed <= 0 {
		return errors.New("expected a time such as 30d or 12h")
	}
	*p = period(parsed)
	return nil
}

func (p *period) String() string {
	if *p == 0 {
		return ""
	}
	return time.Duration(*p).String()
}

func (*period) Type() string { return "duration" }

// certSettings are the flags that say where a node's certificates are.
type certSettings struct {
	*settings
	kubeconfig string
}

func newCertSettings(cmd *cobra.Command) *certSettings {
	s := &certSettings{settings: newSettings(cmd.PersistentFlags(), initKinds...)}
	s.certDirFlag()
	kubeconfigFlag(cmd.PersistentFlags(), &s.kubeconfig)
	return s
}

// node is the one that --config describes, or else the one that runs here, or else a default one.
func (s *certSettings) node(ctx context.Context, h *host.Host) (*api.Node, error) {
	cfg, err := s.load(h.Log)
	if err != nil {
		return nil, err
	}
	if s.path == "" {
		if node, err := installed.Offline(ctx, h, s.kubeconfig); err == nil {
			if s.flags.Changed("cert-dir") {
				node.Cluster.CertificatesDir = cfg.Cluster.CertificatesDir
			}
			return node, nil
		}
	}
	return resolve.FirstNode(ctx, h, cfg, false)
}

func (c *cli) renew() *cobra.Command {
	workflow := &phases.Renew{}
	all := &cobra.Command{
		Use:   "all",
		Short: "Renew every certificate of this control-plane node",
		Long: "Renew every certificate of this control-plane node, with new keys and the same names.\n\n" +
			"It works while the API is down, and also renews the kubelet's certificate if that has expired.",
		Example: `  slipway certs renew all --restart

  # From a timer
  slipway certs renew all --if-expiring-within 30d --restart`,
	}
	cmd := group("renew", "Renew certificates", all)
	for _, each := range credential.ControlPlane(&api.ClusterConfiguration{}) {
		cmd.AddCommand(&cobra.Command{Use: each.Name, Short: "Renew " + each.Purpose, Example: "  slipway certs renew " + each.Name + " --restart"})
	}
	s, flags := newCertSettings(cmd), cmd.PersistentFlags()
	flags.BoolVar(&workflow.Restart, "restart", false, "Restart the components that are older than their certificates, and wait until they are healthy")
	flags.Var((*period)(&workflow.Within), "if-expiring-within", "Renew only what expires within this time, such as 30d")
	dryRun := flags.Bool("dry-run", false, dryRunUsage)
	for _, sub := range cmd.Commands() {
		sub.Args, sub.RunE = noArguments, func(sub *cobra.Command, _ []string) error {
			if sub != all {
				workflow.Only = sub.Name()
			}
			workflow.OtherCA = flags.Changed("cert-dir")
			return c.changing(sub, "renew", *dryRun, func(ctx context.Context, h *host.Host) (err error) {
				if workflow.Node, err = s.node(ctx, h); err != nil {
					return err
				}
				return workflow.Run(ctx, h)
			})
		}
	}
	return cmd
}
