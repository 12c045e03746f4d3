// Package discovery is how a joining node comes to trust a cluster.
package discovery

import (
	"context"
	"errors"
	"time"

	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/machine/kubeconfig"
)

// Discover returns a kubeconfig with the cluster's endpoint and CA, and the credentials for the kubelet's bootstrap.
func Discover(ctx context.Context, h *host.Host, config api.Discovery, timeout time.Duration) (*kubeconfig.File, error) {
	var found *kubeconfig.File
	var err error
	if config.File != nil {
		found, err = byFile(ctx, h, config.File.KubeConfigPath, timeout)
	} else {
		found, err = byToken(ctx, h, *config.BootstrapToken, timeout)
	}
	if err != nil {
		return nil, err
	}
	user := found.User
	if config.TLSBootstrapToken != "" {
		user = &clientapi.AuthInfo{Token: config.TLSBootstrapToken}
	} else if !found.HasCredentials() {
		return nil, report.WithFix(errors.New("the discovery file has no credentials with which the kubelet could ask for its certificate"),
			"pass --tls-bootstrap-token, or set discovery.tlsBootstrapToken")
	}
	return kubeconfig.New("kubernetes", found.Cluster, "tls-bootstrap-token-user", user), nil
}

// retry is wait.For that says why it goes on, whenever the reason changes.
func retry(ctx context.Context, h *host.Host, what string, timeout time.Duration, attempt func(context.Context) error) error {
	// A node that waits for its cluster must not flood it: many may be waiting.
	const pause = 100 * time.Millisecond
	var announced string
	return wait.For(ctx, h.Log, what, timeout, func(ctx context.Context) error {
		err := attempt(ctx)
		if err == nil || wait.IsFatal(err) || ctx.Err() != nil {
			return err
		}
		reason, err := explain(err)
		if reason != announced {
			announced = reason
			h.Log.Warnf("retrying for up to %s: %v", timeout, err)
		}
		time.Sleep(pause)
		return err
	})
}
