package web

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/samber/lo"

	"slipway/app/base/report"
	"slipway/app/base/wait"
)

// ProxyDialer gives up on a proxy before the request's own deadline, whose error would not name it.
var ProxyDialer = &net.Dialer{Timeout: 3 * time.Second, KeepAlive: 30 * time.Second}

// ProxyOf returns the proxy that the environment names for a server, or nil.
func ProxyOf(server string) *url.URL {
	parsed, err := url.Parse(server)
	if err != nil {
		return nil
	}
	// A proxy that cannot be parsed is ignored by the transport too.
	proxy, _ := http.ProxyFromEnvironment(&http.Request{URL: parsed})
	return proxy
}

// BlameProxy adds to the error of a request that went through such a proxy. If that cannot be reached, it is wait.Fatal.
func BlameProxy(server *url.URL, err error) error {
	if err == nil {
		return nil
	}
	proxy := ProxyOf(server.String())
	if proxy == nil {
		return err
	}
	variable := lo.Ternary(os.Getenv("HTTPS_PROXY") == "", "https_proxy", "HTTPS_PROXY")
	exceptions := lo.Ternary(os.Getenv("NO_PROXY") == "", "no_proxy", "NO_PROXY")
	fix := fmt.Sprintf("add %s to %s, or unset %s", server.Hostname(), exceptions, variable)
	// The proxy's host alone, since the rest may hold a password.
	if failed, isNetwork := errors.AsType[*net.OpError](err); isNetwork && failed.Op == "proxyconnect" {
		return wait.Fatal(report.ProxyFailed.WithFix(fmt.Errorf("%s names the proxy %s, which cannot be reached (%v)", variable, proxy.Host, failed.Err), "%s", fix)) //nolint:errorlint // It is not the server's error.
	}
	return report.WithFix(fmt.Errorf("%w (through the proxy %s, which %s names)", err, proxy.Host, variable), "unless that proxy is meant for the cluster, %s", fix)
}
