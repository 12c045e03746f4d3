package join

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/pki"
	"slipway/app/objects/identity"
)

// adoptIdentity turns an identity file into settings: it is the discovery file, and says who the node is.
func (s *Join) adoptIdentity(h *host.Host) (err error) {
	if s.IdentityFile == "" {
		return nil
	}
	join, registration := s.Config.Join, &s.Config.Join.NodeRegistration
	if join.ControlPlane != nil {
		return report.WithFix(errors.New("--identity joins only a worker"), "join a control-plane node with a token")
	}
	if join.Discovery.BootstrapToken != nil || join.Discovery.File != nil || join.Discovery.TLSBootstrapToken != "" {
		return report.WithFix(errors.New("--identity already says where the cluster is, and needs no token"),
			"remove the endpoint, the tokens and the discovery settings")
	}
	if s.identity, err = identity.Load(h, s.IdentityFile); err != nil {
		return err
	}
	for _, name := range []string{registration.Name, registration.KubeletExtraArgs.Get(kubelet.NameFlag)} {
		if name != "" && name != s.identity.Name {
			return report.WithFix(fmt.Errorf("%s is the identity of %s, not of %s", s.IdentityFile, s.identity.Name, name),
				"remove the node name, or use that node's file")
		}
	}
	for _, flag := range s.identity.KubeletFlags() {
		if given, isGiven := registration.KubeletExtraArgs.Lookup(flag.Name); !isGiven {
			registration.KubeletExtraArgs = append(registration.KubeletExtraArgs, flag)
		} else if given != flag.Value {
			return report.WithFix(fmt.Errorf("the kubelet's --%s is given as %s, but %s needs %s", flag.Name, given, s.IdentityFile, flag.Value), "remove the setting")
		}
	}
	registration.Name, join.Discovery.File = s.identity.Name, &api.FileDiscovery{KubeConfigPath: s.IdentityFile}
	return nil
}

// checkIdentityIsCurrent is for a node that has yet to join. One that has joined no longer depends on the file.
func (s *Join) checkIdentityIsCurrent() error {
	if s.identity == nil {
		return nil
	}
	return s.identity.Current(time.Now())
}

func (s *Join) writeServingCert(ctx context.Context, h *host.Host) error {
	if s.identity == nil {
		return nil
	}
	return h.WriteFile(ctx, host.Secret(identity.ServingFile, s.identity.ServingPEM))
}

// renewServingCert gives a node that has joined the serving certificate of a later identity file.
func (s *Join) renewServingCert(ctx context.Context, h *host.Host) error {
	if s.identity == nil {
		return nil
	}
	present, err := pki.ReadCerts(h, identity.ServingFile)
	if err != nil || !present[0].Equal(s.identity.Serving) {
		if err == nil && present[0].NotBefore.After(s.identity.Serving.NotBefore) {
			h.Log.Warnf("keeping the serving certificate, which was issued after %s", s.IdentityFile)
		} else if err := s.checkIdentityIsCurrent(); err != nil {
			return err
		} else if err := s.writeServingCert(ctx, h); err != nil {
			return err
		}
	}
	// Not every version of the kubelet reloads the file.
	if service, err := h.Service(ctx, kubelet.ServiceName); err == nil && service.Running && h.ModTime(identity.ServingFile).After(service.Started) {
		return h.ControlService(ctx, host.Restart, kubelet.ServiceName)
	}
	return nil
}

// reportOnNode says what is unexpected about the Node, now that it has registered.
func (s *Join) reportOnNode(ctx context.Context, h *host.Host, client *cluster.Client) error {
	if err := s.compareWithIdentity(ctx, h, client); err != nil {
		return err
	}
	return converge.ExplainCloudProvider(ctx, h, client, s.Node)
}

// compareWithIdentity warns of a Node that is not what the inventory took it for.
func (s *Join) compareWithIdentity(ctx context.Context, h *host.Host, client *cluster.Client) error {
	if s.identity == nil {
		return nil
	}
	live, err := client.Node(ctx, h, s.identity.Name)
	if live == nil {
		return err
	}
	if want := s.identity.ProviderID; want != "" && live.Spec.ProviderID != "" && live.Spec.ProviderID != want {
		h.Log.Warnf("Node %s has the provider ID %s of an earlier machine, not %s; delete the Node and restart the kubelet", live.Name, live.Spec.ProviderID, want)
	}
	for _, address := range live.Status.Addresses {
		if address.Type == corev1.NodeInternalIP && s.identity.Serving.VerifyHostname(address.Address) != nil {
			h.Log.Warnf("the serving certificate is not valid for this Node's address %s; add it to the inventory, issue a new file and run this command again", address.Address)
		}
	}
	return nil
}
