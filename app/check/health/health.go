// Package health waits for the kubelet and the static pods, by asking their own endpoints.
package health

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/base/web"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

const (
	probeTimeout = 3 * time.Second
	maxAnswer    = 16 << 10
	// recoveryTime outlasts what a change of etcd's leader does to a healthy API server: its check of etcd
	// fails, which can take two seconds, and it repeats that result for another second.
	recoveryTime = 4 * time.Second
)

// AwaitKubelet waits until the kubelet says that it is healthy.
func AwaitKubelet(ctx context.Context, h *host.Host, timeout time.Duration) error {
	probe := ForKubelet(kubelet.ReadSettings(ctx, h))
	if probe.URL == "" {
		return nil
	}
	return await(ctx, h, "the kubelet", probe, timeout)
}

// Await waits until each component says that it is healthy. The first failure ends the wait.
func Await(ctx context.Context, h *host.Host, components []release.Component, timeout time.Duration) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, component := range components {
		group.Go(func() error {
			probe, err := For(h, component)
			if err != nil || probe.URL == "" {
				return err
			}
			return await(ctx, h, string(component), probe, timeout)
		})
	}
	return group.Wait()
}

// ClusterServes reports whether an API server with a certificate from trusted answers at server, and does not stay unready.
// It takes no credentials, so one that has expired cannot make a live cluster look dead.
func ClusterServes(ctx context.Context, log *report.Log, server string, trusted *x509.CertPool) bool {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}}
	return passesSoon(ctx, log, server, func(ctx context.Context) error {
		_, err := web.Get(ctx, client, server+"/readyz", "", probeTimeout, 0)
		if status, answered := errors.AsType[web.Status](err); answered && status < http.StatusInternalServerError {
			return nil
		}
		return err
	})
}

// passesSoon repeats a check for a few seconds if the server is unready or slow, and not if nothing listens.
func passesSoon(ctx context.Context, log *report.Log, server string, check func(context.Context) error) bool {
	return wait.For(ctx, log, server, recoveryTime, func(ctx context.Context) error {
		err := check(ctx)
		if _, answered := errors.AsType[web.Status](err); answered || errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		return wait.Fatal(err)
	}) == nil
}

// Probe is a health endpoint. Its URL is empty for a pod that has no HTTP probe.
type Probe struct {
	URL    string
	client *http.Client
}

// ForKubelet returns the probe of a kubelet with those settings.
func ForKubelet(settings kubelet.Settings) *Probe {
	return &Probe{URL: settings.HealthURL(), client: newClient(nil)}
}

// For returns the probe that a component's manifest describes.
func For(h *host.Host, component release.Component) (*Probe, error) {
	pod, err := manifest.Read(h, component)
	if err != nil {
		return nil, err
	}
	container := manifest.Container(pod)
	probe := cmp.Or(container.ReadinessProbe, container.LivenessProbe, container.StartupProbe)
	// The scheduler is ready only once its caches are filled, which says nothing more about this node.
	if component == release.Scheduler {
		probe = cmp.Or(container.LivenessProbe, probe)
	}
	return &Probe{URL: manifest.ProbeURL(pod, probe), client: newClient(credentials(h, component, pod))}, nil
}

// Check asks once.
func (p *Probe) Check(ctx context.Context) error {
	body, err := web.Get(ctx, p.client, p.URL, "", probeTimeout, maxAnswer)
	var failing []string
	for line := range strings.Lines(string(body)) {
		if check, failed := strings.CutPrefix(line, "[-]"); failed {
			failing = append(failing, strings.TrimSuffix(strings.TrimSpace(check), " failed: reason withheld"))
		}
	}
	if err != nil && failing != nil {
		return fmt.Errorf("%w; failing: %s", err, strings.Join(failing, ", "))
	}
	return err
}

// Serves is for a decision that is only safe if the component has no clients, which one failed Check does not show.
func (p *Probe) Serves(ctx context.Context, log *report.Log) bool {
	defer p.client.CloseIdleConnections()
	return passesSoon(ctx, log, p.URL, p.Check)
}

func await(ctx context.Context, h *host.Host, name string, probe *Probe, timeout time.Duration) error {
	defer probe.client.CloseIdleConnections()
	start := time.Now()
	if err := wait.For(ctx, h.Log, name, timeout, probe.Check); err != nil {
		return err
	}
	h.Log.Detailf("%s is healthy after %.1fs", strings.Replace(name, "the ", "The ", 1), time.Since(start).Seconds())
	return nil
}

// newClient does not verify the server, like the kubelet's own probes: most of them sign for themselves.
func newClient(certificates []tls.Certificate) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}}
}

// credentials lets the probe in where anonymous requests are refused.
func credentials(h *host.Host, component release.Component, pod *corev1.Pod) []tls.Certificate {
	var pair tls.Certificate
	switch args := manifest.Args(pod); {
	case component == release.Etcd:
		pair, _ = pki.ReadPair(h, manifest.FileOf(pod, "peer-cert-file"), manifest.FileOf(pod, "peer-key-file"))
	case component == release.APIServer && (args.Get("anonymous-auth") == "false" || args.Has("authentication-config")):
		if admin, err := kubeconfig.Load(h, kubeconfig.AdminPath); err == nil {
			pair, _ = tls.X509KeyPair(admin.User.ClientCertificateData, admin.User.ClientKeyData)
		}
	}
	if pair.Leaf == nil {
		return nil
	}
	return []tls.Certificate{pair}
}
