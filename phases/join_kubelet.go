package phases

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api/release"
	"slipway/app/cluster"
	"slipway/app/health"
	"slipway/app/host"
	"slipway/app/identity"
	"slipway/app/kubeconfig"
	"slipway/app/kubelet"
	"slipway/app/pki"
	"slipway/app/report"
	"slipway/app/wait"
)

// checkNameIsFree keeps a second machine from taking over a Node that is in use.
func (s *Join) checkNameIsFree(ctx context.Context, h *host.Host) error {
	name := s.node.Registration.Name
	if own, err := kubelet.NodeName(h); err == nil && own == name {
		return nil
	}
	live, err := s.client.Node(ctx, h, name)
	if live == nil {
		return err
	}
	if ready, _ := cluster.ReadyCondition(live); ready.Status != corev1.ConditionTrue {
		return nil
	}
	// A Node stays Ready for most of a minute after its machine has died.
	forget := "`kubectl delete node " + name + "`"
	if localDataDir(s.node) != "" {
		forget = "`slipway etcd member remove " + name + "` on a control-plane node, and " + forget
	}
	return report.WithFix(fmt.Errorf("the cluster has a Node called %s already, and it is Ready", name),
		"choose another name with --node-name; if that Node is this machine's former self, run %s", forget)
}

// usesLocalAPI reports whether the kubelet calls the API server beside it, which needs etcd first.
func (s *Join) usesLocalAPI() bool {
	return s.node.ControlPlane && s.node.Gate(release.ControlPlaneKubeletLocalMode)
}

func (s *Join) kubeletStart(ctx context.Context, h *host.Host) error {
	if err := s.checkNameIsFree(ctx, h); err != nil {
		return err
	}
	if err := s.writeBootstrapFiles(ctx, h); err != nil {
		return err
	}
	if err := s.writeServingCert(ctx, h); err != nil {
		return err
	}
	if err := s.writeKubeletFiles(ctx, h); err != nil {
		return err
	}
	if err := s.startKubelet(ctx, h, kubeconfig.Path(kubeconfig.BootstrapKubelet), s.Config.Join.CACertPath, identity.ServingFile); err != nil {
		return err
	}
	// Before this phase was split in two it also waited, and scripts rely on that.
	if !s.Whole() && !s.usesLocalAPI() {
		return s.awaitRegistration(ctx, h)
	}
	return nil
}

func (s *Join) writeBootstrapFiles(ctx context.Context, h *host.Host) error {
	authorities, err := s.bootstrap.Authorities(h)
	if err != nil {
		return err
	}
	if s.resuming() {
		if err := kubelet.ForgetOtherIdentity(ctx, h, s.node.Registration.Name, &pki.Authority{Bundle: authorities}); err != nil {
			return err
		}
	}
	// Only an unfinished worker's CA is ours to replace: on a control plane it has a key beside it.
	path := s.Config.Join.CACertPath
	if present, _ := pki.ReadCerts(h, path); !h.Exists(path) || s.resuming() && !s.node.ControlPlane && !pki.ShareAuthority(present, authorities) {
		if err := pki.WriteCert(ctx, h, path, authorities...); err != nil {
			return err
		}
	}
	file, err := s.bootstrap.Embedded(h)
	if err != nil {
		return err
	}
	if s.usesLocalAPI() {
		file.Cluster.Server = s.node.LocalEndpoint().URL()
	}
	return file.Write(ctx, h, kubeconfig.Path(kubeconfig.BootstrapKubelet))
}

// awaitRegistration blocks until the kubelet's own certificate can read its own Node.
func (s *Join) awaitRegistration(ctx context.Context, h *host.Host) error {
	if s.registered {
		return nil
	}
	if err := s.hurryBootstrap(ctx, h); err != nil {
		return err
	}
	client := s.client
	if !h.DryRun() {
		err := s.watching(ctx, h, s.watchedForBootstrap(), func(ctx context.Context) (err error) {
			client, err = s.awaitOwnNode(ctx, h)
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := client.RecordSocket(ctx, h, s.node.Registration.Name, s.node.Registration.CRISocket); err != nil {
		return err
	}
	if err := s.reportOnNode(ctx, h, client); err != nil {
		return err
	}
	s.registered = true
	return h.RemoveFile(ctx, kubeconfig.Path(kubeconfig.BootstrapKubelet))
}

func (s *Join) watchedForBootstrap() []release.Component {
	if !s.usesLocalAPI() {
		return nil
	}
	return components(s.node)
}

func (s *Join) awaitOwnNode(ctx context.Context, h *host.Host) (client *cluster.Client, err error) {
	name, timeouts := s.node.Registration.Name, s.node.Timeouts
	if err := health.AwaitKubelet(ctx, h, timeouts.KubeletHealthCheck.Duration); err != nil {
		return nil, err
	}
	err = wait.For(ctx, h.Log, "the kubelet's certificate and Node", timeouts.TLSBootstrap.Duration, func(ctx context.Context) (err error) {
		if client == nil {
			if own, err := kubelet.NodeName(h); err != nil {
				return fmt.Errorf("its request has not been approved and signed: %w", err)
			} else if own != name {
				return wait.Fatal(report.WithFix(fmt.Errorf("the kubelet has the credentials of %s, not %s", own, name), "run `slipway reset`, then join again"))
			}
			if client, err = cluster.Open(h, kubeletKubeconfig, timeouts.KubernetesAPICall.Duration); err != nil {
				return err
			}
		}
		_, err = client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if err == nil {
		h.Log.Infof("The kubelet has its certificate, and Node %s exists", name)
	}
	return client, err
}
