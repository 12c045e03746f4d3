// Package etcd manages the members of the etcd cluster that runs on the control-plane nodes.
package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

// callTimeout bounds one request. Etcd answers in milliseconds, or not at all.
const callTimeout = 3 * time.Second

// Client talks to the members of one etcd cluster.
type Client struct {
	// Local is this node's member, whether or not it has joined. It is zero for an external etcd.
	Local Local
	etcd  *clientv3.Client
	tls   *tls.Config
	// timeout bounds the retries of each operation.
	timeout time.Duration
}

// Connect returns a client for the member that an etcd pod describes, or for the etcd that an API server's pod calls.
// Endpoints, if any, are asked instead. It does not wait for a member: the first call shows whether one answers.
func Connect(h *host.Host, pod *corev1.Pod, timeout time.Duration, endpoints ...string) (_ *Client, err error) {
	client, args := &Client{timeout: timeout}, manifest.Args(pod)
	urls := strings.Split(args.Get("etcd-servers"), ",")
	if args.Has("etcd-servers") {
		file := func(flag string) string { return manifest.FileOf(pod, flag) }
		client.tls, err = pki.ClientTLS(h, file("etcd-cafile"), file("etcd-certfile"), file("etcd-keyfile"))
	} else {
		client.Local = LocalOf(pod)
		urls = client.Local.ClientURLs
		client.tls, err = client.Local.certs.EtcdClientTLS(h)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load the client certificate for etcd: %w", err)
	}
	client.etcd, err = client.dial(lo.CoalesceSliceOrEmpty(endpoints, urls)...)
	return client, err
}

// Within returns the same client with another bound on its retries.
func (c *Client) Within(timeout time.Duration) *Client {
	bounded := *c
	bounded.timeout = timeout
	return &bounded
}

// Close ends the connections.
func (c *Client) Close() { _ = c.etcd.Close() }

func (c *Client) dial(endpoints ...string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{
		Endpoints: endpoints,
		TLS:       c.tls,
		Logger:    zap.NewNop(),
		// A snapshot has no deadline, so this is what ends one whose member has vanished.
		DialKeepAliveTime:    20 * time.Second,
		DialKeepAliveTimeout: time.Minute,
		// wait.For does the retrying, and keeps the last error.
		MaxUnaryRetries: 1,
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: callTimeout,
		})},
	})
}

// Endpoints asks Kubernetes where the members are. A member's pod can be late to appear there,
// so the API servers' own addresses are candidates too.
func Endpoints(ctx context.Context, h *host.Host, client *cluster.Client) ([]string, error) {
	pods, err := client.StaticPods(ctx, h, release.Etcd)
	if err != nil {
		return nil, err
	}
	var endpoints []string
	for _, pod := range pods {
		endpoints = append(endpoints, lo.Compact(strings.Split(pod.Annotations[manifest.EtcdURLsAnnotation], ","))...)
	}
	servers := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes", Namespace: metav1.NamespaceDefault}}
	if _, err := client.Get(ctx, h, servers); err != nil {
		return nil, err
	}
	for _, server := range servers.Endpoints {
		for _, address := range server.Addresses {
			endpoints = append(endpoints, api.Endpoint{Host: address, Port: manifest.EtcdClientPort}.URL())
		}
	}
	slices.Sort(endpoints)
	return slices.Compact(endpoints), nil
}
