package cmd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/app/host"
	"slipway/app/installed"
	"slipway/app/resolve"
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
