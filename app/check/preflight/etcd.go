package preflight

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/web"
	"slipway/app/machine/pki"
)

const (
	externalEtcdPrefix = "ExternalEtcd"
	etcdAnswerTime     = 5 * time.Second
	maxVersionReply    = 4 << 10
)

// WithoutExternalEtcd drops the checks that need etcd's client certificates, for a join that has yet to download them.
func WithoutExternalEtcd(checks []Check) []Check {
	return slices.DeleteFunc(slices.Clone(checks), func(check Check) bool { return strings.HasPrefix(check.Name, externalEtcdPrefix) })
}

func externalEtcdChecks(external *api.ExternalEtcd) []Check {
	return []Check{
		{externalEtcdPrefix + "ClientCertificates", func(_ context.Context, h *host.Host) Result {
			_, err := pki.ClientTLS(h, external.CAFile, external.CertFile, external.KeyFile)
			return FailIf(err != nil, "%v; put there the files that etcd.external names", err)
		}},
		{externalEtcdPrefix + "Version", func(ctx context.Context, h *host.Host) Result {
			config, err := pki.ClientTLS(h, external.CAFile, external.CertFile, external.KeyFile)
			if err != nil {
				return Warnf("not checked, for lack of the client certificates")
			}
			return checkEtcdVersions(ctx, config, lo.CoalesceSliceOrEmpty(external.HTTPEndpoints, external.Endpoints))
		}},
	}
}

// checkEtcdVersions only warns about a silent member while another answers, since the API server can then work.
func checkEtcdVersions(ctx context.Context, config *tls.Config, endpoints []string) Result {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	versions, errs := make([]release.EtcdVersion, len(endpoints)), make([]error, len(endpoints))
	parallel.ForEach(endpoints, func(endpoint string, i int) { versions[i], errs[i] = etcdVersion(ctx, client, endpoint) })

	var result, silent Result
	for i, endpoint := range endpoints {
		if errs[i] != nil {
			silent.add(Failf("cannot learn the version of etcd at %s: %v; check etcd.external and that this member runs", endpoint, errs[i]))
		} else if versions[i].LessThan(release.MinExternalEtcd.Version) {
			result.add(Failf("etcd at %s is version %s; upgrade it to %s or newer", endpoint, versions[i], release.MinExternalEtcd))
		}
	}
	if len(silent.Errors) < len(endpoints) {
		silent = silent.asWarnings()
	}
	result.add(silent)
	return result
}

func etcdVersion(ctx context.Context, client *http.Client, endpoint string) (release.EtcdVersion, error) {
	body, err := web.Get(ctx, client, strings.TrimSuffix(endpoint, "/")+"/version", "", etcdAnswerTime, maxVersionReply)
	if err != nil {
		return release.EtcdVersion{}, err
	}
	var reply struct{ EtcdServer string }
	if err := json.Unmarshal(body, &reply); err != nil {
		return release.EtcdVersion{}, fmt.Errorf("the answer is not etcd's: %w", err)
	}
	return release.ParseEtcd(reply.EtcdServer)
}
