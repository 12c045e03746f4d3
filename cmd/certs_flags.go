package cmd

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"slipway/api"
	"slipway/app/base/host"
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

func (p *period) String() string { return lo.Ternary(*p == 0, "", time.Duration(*p).String()) }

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

func (s *certSettings) node(ctx context.Context, h *host.Host) (*api.Node, error) {
	return s.givenOrInstalled(ctx, h, s.kubeconfig, false)
}
