package identity

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
)

// Reserved holds the hosts under which clients call an API server, each with what it is. They trust
// the cluster's CA, so a worker with a certificate for one could pass for the API server.
type Reserved map[string]string

// Add reserves hosts, which may have a port. One that is empty or a wildcard is skipped.
func (r Reserved) Add(what string, hosts ...string) {
	for _, text := range hosts {
		if endpoint, err := api.ParseEndpoint(text); err == nil && r[pki.CanonicalSAN(endpoint.Host)] == "" {
			r[pki.CanonicalSAN(endpoint.Host)] = what
		}
	}
}

// AddConfig reserves what a cluster's config names.
func (r Reserved) AddConfig(config *api.ClusterConfiguration) {
	r.Add("the control-plane endpoint", config.ControlPlaneEndpoint)
	// A config that is in use has valid ranges.
	subnets, _ := api.ParseSubnets(config.Networking.ServiceSubnet)
	for _, subnet := range subnets {
		r.Add("the API Service's IP", subnet.Addr().Next().String())
	}
	r.Add("one of apiServer.certSANs", config.APIServer.CertSANs...)
}

// AddCertificate reserves what the API server's certificate in dir is valid for, if there is one.
func (r Reserved) AddCertificate(h *host.Host, dir pki.Dir) {
	if chain, err := pki.ReadCerts(h, dir.Cert(pki.APIServer)); err == nil {
		r.Add("in the API server's certificate", pki.IdentityOf(chain[0]).SANs...)
	}
}

// AddCluster reserves what a running cluster says of its control plane.
func (r Reserved) AddCluster(ctx context.Context, h *host.Host, client *cluster.Client) error {
	stored, err := client.StoredConfig(ctx, h)
	if err != nil {
		return err
	}
	r.AddConfig(stored.Cluster)
	r.Add("the control-plane endpoint", strings.SplitN(strings.TrimPrefix(client.Config.Host, "https://"), "/", 2)[0])
	if err := r.addControlPlaneNodes(ctx, h, client); err != nil {
		return err
	}
	// This covers an API server whose Node has no label yet, or that has no Node.
	discovery, err := discoveryclient.NewForConfig(client.Config)
	if err != nil {
		return err
	}
	return cluster.Each(ctx, h, client, "the API Service's endpoints", discovery.EndpointSlices(metav1.NamespaceDefault).List,
		metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=kubernetes"}, func(slice *discoveryv1.EndpointSlice) {
			for _, endpoint := range slice.Endpoints {
				r.Add("an API server's address", endpoint.Addresses...)
			}
		})
}

func (r Reserved) addControlPlaneNodes(ctx context.Context, h *host.Host, client *cluster.Client) error {
	names := map[string]bool{}
	selector := metav1.ListOptions{LabelSelector: api.ControlPlaneRole}
	err := cluster.Each(ctx, h, client, "the control-plane Nodes", client.Core.Nodes().List, selector, func(node *corev1.Node) {
		names[node.Name] = true
		r.Add("the name of a control-plane node", node.Name)
		for _, address := range node.Status.Addresses {
			r.Add("an address of the control-plane node "+node.Name, address.Address)
		}
	})
	if err != nil {
		return err
	}
	// With an external provider a Node may have no address, but its API server's pod names one.
	pods, err := client.StaticPods(ctx, h, release.APIServer)
	for i, pod := range pods {
		if names[pod.Spec.NodeName] {
			r.Add("an address of the control-plane node "+pod.Spec.NodeName, manifest.LocalAPI(&pods[i]).AdvertiseAddress)
		}
	}
	return err
}

// Check returns an error for the first host that a worker's certificate may not be valid for.
func (r Reserved) Check(hosts []string) error {
	for _, name := range hosts {
		if what := r.describe(pki.CanonicalSAN(name)); what != "" {
			return fmt.Errorf("%s is %s, so a worker with a certificate for it could pass for the API server", name, what)
		}
	}
	return nil
}

func (r Reserved) describe(name string) string {
	address, _ := netip.ParseAddr(name)
	switch {
	case address.IsLoopback(), name == "localhost", name == "localhost.localdomain", name == "ip6-localhost", name == "ip6-loopback", strings.HasSuffix(name, ".localhost"):
		return "loopback"
	case address.IsUnspecified(), strings.Contains(name, "*"):
		return "a wildcard"
	case name == "kubernetes", name == "kubernetes.default", strings.HasPrefix(name+".", "kubernetes.default.svc."):
		return "a name of the API Service"
	}
	return r[name]
}
