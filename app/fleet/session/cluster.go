package session

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/output"
	"slipway/app/base/host"
	"slipway/app/client/cluster"
	"slipway/app/fleet/remote"
	"slipway/app/machine/encryption"
	"slipway/app/machine/failover"
	"slipway/app/machine/kubeconfig"
	"slipway/app/node"
	"slipway/app/objects/addon"
	"slipway/app/objects/certshare"
	"slipway/app/objects/drain"
	"slipway/app/objects/stages"
	"slipway/app/objects/token"
)

const (
	// apiTimeout outlasts the restart of a single API server.
	apiTimeout = time.Minute
	// tokenLife bounds the harm of a token that a killed run has left.
	tokenLife = time.Hour
)

// calling runs a step as the cluster's admin.
func (s *Host) calling(step func(context.Context, *host.Host, *cluster.Client) error) error {
	h := s.machine.Silently()
	client, err := cluster.Open(h, kubeconfig.AdminPath, apiTimeout)
	if err != nil {
		return sent(err)
	}
	return sent(step(s.connected, h, client))
}

// Survey fails at once if the API is down, so that the next host can be asked.
func (s *Host) Survey(_ remote.Nothing, view *remote.View) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		if err := client.Within(node.ShortTimeout).Call(ctx, h, "the API at "+client.Config.Host, client.Ping); err != nil {
			return err
		}
		client = client.Within(5 * node.ShortTimeout)
		stored, err := client.StoredConfig(ctx, h)
		if err != nil {
			return err
		}
		admin, err := kubeconfig.Load(h, kubeconfig.AdminPath)
		if err != nil {
			return err
		}
		config := stored.Cluster
		*view = remote.View{
			Version: config.KubernetesVersion, PodSubnet: config.Networking.PodSubnet, Endpoint: admin.Endpoint(),
			HasEndpoint: config.ControlPlaneEndpoint != "", ExternalEtcd: config.Etcd.External != nil, Encrypted: config.APIServer.ExtraArgs.Has(encryption.Flag),
		}
		if view.Unfinished, err = stages.Survey(ctx, h, client); err != nil {
			return err
		}
		if view.HasFlannel, err = client.Get(ctx, h, addon.FlannelDaemonSet()); err != nil {
			return err
		}
		return client.EachNode(ctx, h, func(live *corev1.Node) { view.Nodes = append(view.Nodes, summarize(live)) })
	})
}

func summarize(live *corev1.Node) remote.Node {
	ready, _ := cluster.ReadyCondition(live)
	return remote.Node{
		Name: live.Name, MachineID: live.Status.NodeInfo.MachineID, Kubelet: live.Status.NodeInfo.KubeletVersion,
		Addresses: lo.Map(live.Status.Addresses, func(address corev1.NodeAddress, _ int) string { return address.Address }),
		Ready:     ready.Status == corev1.ConditionTrue, NotReady: ready.Message, Unschedulable: live.Spec.Unschedulable,
		Labels: live.Labels, Annotations: live.Annotations, Taints: live.Spec.Taints,
	}
}

// GetNode leaves the answer empty if there is no such Node.
func (s *Host) GetNode(name string, found *remote.Node) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		live, err := client.Node(ctx, h, name)
		if live != nil {
			*found = summarize(live)
		}
		return err
	})
}

// Kubeconfig returns admin.conf, with all that it refers to, for a machine that is no node.
func (s *Host) Kubeconfig(_ remote.Nothing, text *[]byte) error {
	file, err := kubeconfig.LoadEmbedded(s.machine, kubeconfig.AdminPath)
	if err != nil {
		return sent(err)
	}
	endpoint, err := failover.FromOutside(s.machine, file.Endpoint())
	if endpoint != file.Endpoint() {
		file.Cluster.Server = "https://" + endpoint
	}
	*text = file.Bytes()
	return sent(err)
}

// Invite makes a token, and for control-plane nodes also uploads the shared keys.
func (s *Host) Invite(controlPlane bool, invitation *output.Invitation) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		admin, err := kubeconfig.Load(h, kubeconfig.AdminPath)
		if err != nil {
			return err
		}
		if *invitation, err = token.Invite(h, admin); err != nil {
			return err
		}
		wanted := api.BootstrapToken{Description: "Made by apply, for its hosts to join with.", TTL: &metav1.Duration{Duration: tokenLife}}
		wanted.Default()
		value, err := token.Put(ctx, h, client, wanted)
		if invitation.Token = value.Reveal(); err != nil {
			return err
		}
		if err := client.SignInfo(ctx, h.Quietly(), value); err != nil {
			h.Log.Debugf("The controller manager will sign for the token: %v", err)
		}
		if !controlPlane {
			return nil
		}
		stored, err := client.StoredConfig(ctx, h)
		if err != nil {
			return err
		}
		invitation.CertificateKey = certshare.NewKey()
		return certshare.Upload(ctx, h, client, stored.Cluster, invitation.CertificateKey)
	})
}

// Revoke deletes the token of an invitation.
func (s *Host) Revoke(invitation output.Invitation, _ *remote.Nothing) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		value, err := api.ParseToken(invitation.Token)
		if err == nil {
			_, err = client.Delete(ctx, h, token.Stub(value.ID()))
		}
		return err
	})
}

// Mark sets a Node's labels and taints.
func (s *Host) Mark(wanted remote.NodeMarks, _ *remote.Nothing) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		return client.EditNode(ctx, h, wanted.Node, "the labels and taints", wanted.Set)
	})
}

// Cordon is drain.Cordon.
func (s *Host) Cordon(name string, _ *remote.Nothing) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		return drain.Cordon(ctx, h, client, name)
	})
}

// Uncordon is drain.Uncordon.
func (s *Host) Uncordon(name string, _ *remote.Nothing) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		return drain.Uncordon(ctx, h, client, name)
	})
}

// Evict is drain.Evict.
func (s *Host) Evict(request drain.Request, remaining *[]string) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) (err error) {
		*remaining, err = drain.Evict(ctx, h, client, request)
		return err
	})
}

// DeleteNode succeeds for one that is gone already.
func (s *Host) DeleteNode(name string, _ *remote.Nothing) error {
	return s.calling(func(ctx context.Context, h *host.Host, client *cluster.Client) error {
		_, err := client.Delete(ctx, h, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
		return err
	})
}
