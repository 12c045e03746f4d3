package etcd

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/machine/pki"
)

// Listens reports whether something accepts connections at a URL, unless its certificate shows
// that it belongs to another authority than trusted. A nil pool counts everything.
// It takes no credentials, so one that has expired cannot make a live member look dead.
func Listens(ctx context.Context, address string, trusted *x509.CertPool) bool {
	parsed, err := url.Parse(address)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", parsed.Host)
	if err != nil {
		return false
	}
	defer conn.Close()
	if trusted == nil {
		return true
	}
	err = tls.Client(conn, &tls.Config{RootCAs: trusted, ServerName: parsed.Hostname(), MinVersion: tls.VersionTLS12}).HandshakeContext(ctx)
	_, foreign := errors.AsType[x509.UnknownAuthorityError](err)
	return !foreign
}

// CheckOthersGone fails while a member other than local is alive: a new cluster beside it would split the data in two.
func (ms Members) CheckOthersGone(ctx context.Context, h *host.Host, local Local) error {
	authorities, err := pki.ReadCerts(h, local.certs.Cert(pki.EtcdCA))
	if err != nil {
		return err
	}
	alive := lo.Compact(parallel.Map(ms, func(member Member, _ int) string {
		if slices.Contains(member.PeerURLs, local.PeerURL) || len(member.ClientURLs) == 0 || !Listens(ctx, member.ClientURLs[0], pki.Pool(authorities)) {
			return ""
		}
		return fmt.Sprintf("%s at %s", member.Label(), member.ClientURLs[0])
	}))
	if len(alive) == 0 {
		return context.Cause(ctx)
	}
	return report.WithFix(errors.New("members of the old etcd cluster still answer: "+strings.Join(lo.Uniq(alive), ", ")),
		"look at `slipway etcd member list` there: with a quorum, replace the lost nodes by joining; without, see `slipway etcd recover`. "+
			"To go on here and lose what only they hold, first move /etc/kubernetes/manifests/etcd.yaml away on each")
}
