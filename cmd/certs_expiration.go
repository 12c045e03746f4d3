package cmd

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"slipway/api/output"
	"slipway/app/base/report"
	"slipway/app/machine/credential"
)

// expiring is the exit status of --fail-within, apart from the 1 of an error.
const expiring exitCode = 2

func (c *cli) checkExpiration() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check-expiration",
		Short: "List when this node's certificates expire",
		Long:  "List when this node's certificates expire, and what renews them.",
		Example: `  slipway certs check-expiration

  # For monitoring: exit with 2 if one expires within 30 days
  slipway certs check-expiration --fail-within 30d`,
	}
	s := c.newCertSettings(cmd)
	var within time.Duration
	cmd.Flags().Var(positive(&within), "fail-within", "Exit with 2 if a certificate or a CA expires within this time, such as 30d")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		h := c.host("check-expiration")
		node, err := s.node(cmd.Context(), h)
		if err != nil {
			return err
		}
		info, err := credential.Expiries(h, &node.Cluster)
		if err != nil {
			return err
		}
		info.Header = output.KubeadmKind("CertificateExpirationInfo")
		if err := show(c, info, table(expiryRows(info))+renewers(info)); err != nil {
			return err
		}
		warnOfShortCAs(h.Log, info)
		return judgeExpiry(h.Log, info, within)
	}
	return cmd
}

func expiryRows(i output.CertificateExpiration) [][]string {
	row := func(e output.Expiry, more ...string) []string {
		if e.Missing {
			return append([]string{"!MISSING! " + e.Name, "", "", ""}, make([]string, len(more))...)
		}
		left := duration.ShortHumanDuration(time.Duration(e.Seconds) * time.Second)
		external := lo.Ternary(e.External, "yes", "no")
		return slices.Concat([]string{e.Name, e.Expires.UTC().Format("Jan 02, 2006 15:04 MST"), left}, more, []string{external})
	}
	rows := [][]string{{"CERTIFICATE", "EXPIRES", "RESIDUAL TIME", "CERTIFICATE AUTHORITY", "EXTERNALLY MANAGED"}}
	for _, leaf := range i.Certificates {
		rows = append(rows, row(leaf, leaf.CAName))
	}
	rows = append(rows, nil, []string{"CERTIFICATE AUTHORITY", "EXPIRES", "RESIDUAL TIME", "EXTERNALLY MANAGED"})
	for _, authority := range i.Authorities {
		rows = append(rows, row(authority))
	}
	if len(i.Kubelet) > 0 {
		rows = append(rows, nil, []string{"KUBELET CERTIFICATE", "EXPIRES", "RESIDUAL TIME", "RENEWED BY"})
	}
	for _, leaf := range i.Kubelet {
		rows = append(rows, append(row(leaf)[:3], leaf.RenewedBy))
	}
	return rows
}

// renewers stands below the tables that kubeadm has, since scripts count their columns and search them by name.
func renewers(i output.CertificateExpiration) string {
	ways := lo.Uniq(lo.Compact(lo.Map(i.Certificates, func(e output.Expiry, _ int) string { return e.RenewedBy })))
	if len(ways) == 0 {
		return ""
	}
	return fmt.Sprintf("\nThose of the first table are renewed by %s.\nThe authorities are renewed by %s.\n", strings.Join(ways, ", or by "), credential.ByHand)
}

func warnOfShortCAs(log *report.Log, i output.CertificateExpiration) {
	for _, ca := range i.Authorities {
		outlives := func(leaf output.Expiry) bool {
			return leaf.CAName == ca.Name && leaf.Expires.Sub(ca.Expires.Time) > time.Hour
		}
		if !ca.Missing && slices.ContainsFunc(i.Certificates, outlives) {
			log.Warnf("the CA %s expires on %s, before certificates that it has signed, and they stop working with it", ca.Name, ca.Expires.Format(time.DateOnly))
		}
	}
}

func judgeExpiry(log *report.Log, i output.CertificateExpiration, within time.Duration) error {
	if within == 0 {
		return nil
	}
	// No command renews these, so they would keep an alert firing.
	for _, leaf := range i.Kubelet {
		if time.Until(leaf.Expires.Time) < within {
			log.Warnf("%s expires on %s; it is renewed by %s", leaf.Name, leaf.Expires.Format(time.DateOnly), leaf.RenewedBy)
		}
	}
	present := slices.DeleteFunc(slices.Concat(i.Certificates, i.Authorities), func(e output.Expiry) bool { return e.Missing })
	if len(present) == 0 {
		return report.WithFix(errors.New("found no certificate to check"), "run this on a node, or name the directory with --cert-dir")
	}
	names := lo.FilterMap(present, func(e output.Expiry, _ int) (string, bool) { return e.Name, time.Until(e.Expires.Time) < within })
	if len(names) == 0 {
		return nil
	}
	log.PrintWarning(fmt.Sprintf("expiring within %s: %s", duration.HumanDuration(within), strings.Join(names, ", ")))
	return expiring
}
