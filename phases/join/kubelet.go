package join

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/check/health"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/objects/identity"
	"slipway/phases"
)

// checkNameIsFree keeps a second machine from taking over a Node that is in use.
func (s *Join) checkNameIsFree(ctx context.Context, h *host.Host) error {
	name := s.Node.Registration.Name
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
	if s.Node.EtcdDataDir() != "" {
		forget = "`slipway etcd member remove " + name + "` on a control-plane node, and " + forget
	}
	return report.WithFix(fmt.Errorf("the cluster has a Node called %s already, and it is Ready", name),
		"choose another name with --node-name; if that Node is this machine's former self, run %s", forget)
}

func (s *Join) kubeletStart(ctx context.Context, h *host.Host) error {
	if err := phases.InOrder(ctx, h, s.checkNameIsFree, s.startFailover, s.writeBootstrapFiles, s.writeServingCert, s.Writing(release.Kubelet)); err != nil {
		return err
	}
	if err := s.StartKubelet(ctx, h, kubeconfig.Path(kubeconfig.BootstrapKubelet), s.Config.Join.CACertPath, identity.ServingFile); err != nil {
		return err
	}
	// Before this phase was split in two it also waited, and scripts rely on that.
	if !s.Whole() && !s.Node.KubeletUsesLocalAPI() {
		return s.awaitRegistration(ctx, h)
	}
	return nil
}

func (s *Join) writeBootstrapFiles(ctx context.Context, h *host.Host) error {
	authorities, err := s.bootstrap.Authorities(h)
	if err != nil {
		return err
	}
	if s.Resuming() {
		if err := kubelet.ForgetOtherIdentity(ctx, h, s.Node.Registration.Name, &pki.Authority{Bundle: authorities}); err != nil {
			return err
		}
	}
	// Only an unfinished worker's CA is ours to replace: on a control plane it has a key beside it.
	path := s.Config.Join.CACertPath
	if present, _ := pki.ReadCerts(h, path); !h.Exists(path) || s.Resuming() && !s.Node.ControlPlane && !pki.ShareAuthority(present, authorities) {
		if err := pki.WriteCert(ctx, h, path, authorities...); err != nil {
			return err
		}
	}
	file, err := s.bootstrap.Embedded(h)
	if err != nil {
		return err
	}
	if s.Node.KubeletUsesLocalAPI() {
		file.Cluster.Server = s.Node.LocalEndpoint().URL()
	}
	return file.Write(ctx, h, kubeconfig.Path(kubeconfig.BootstrapKubelet))
}

// awaitRegistration blocks until the kubelet's own certificate can read its own Node.
func (s *Join) awaitRegistration(ctx context.Context, h *host.Host) error {
	if s.registered {
		return nil
	}
	if err := s.restartStalledKubelet(ctx, h); err != nil {
		return err
	}
	client, watched := s.client, lo.Ternary(s.Node.KubeletUsesLocalAPI(), manifest.Components(s.Node), nil)
	err := s.Awaiting(ctx, h, watched, func(ctx context.Context) (err error) {
		client, err = s.awaitCertificate(ctx, h)
		return err
	})
	if err != nil {
		return err
	}
	if err := s.restartRefusedKubelet(ctx, h, client); err != nil {
		return err
	}
	if err := s.Awaiting(ctx, h, watched, func(ctx context.Context) error { return s.awaitOwnNode(ctx, h, client) }); err != nil {
		return err
	}
	if err := client.RecordSocket(ctx, h, s.Node.Registration.Name, s.Node.Registration.CRISocket); err != nil {
		return err
	}
	if err := s.reportOnNode(ctx, h, client); err != nil {
		return err
	}
	s.registered = true
	return h.RemoveFile(ctx, kubeconfig.Path(kubeconfig.BootstrapKubelet))
}

// awaitCertificate returns a client with the kubelet's own credentials.
func (s *Join) awaitCertificate(ctx context.Context, h *host.Host) (client *cluster.Client, err error) {
	name, timeouts := s.Node.Registration.Name, s.Node.Timeouts
	if err := health.AwaitKubelet(ctx, h, timeouts.KubeletHealthCheck.Duration); err != nil {
		return nil, err
	}
	s.kubeletUp = time.Now()
	err = wait.For(ctx, h.Log, "the kubelet's certificate and Node", timeouts.TLSBootstrap.Duration, func(context.Context) (err error) {
		if own, err := kubelet.NodeName(h); err != nil {
			return fmt.Errorf("its request has not been approved and signed: %w", err)
		} else if own != name {
			return wait.Fatal(report.WithFix(fmt.Errorf("the kubelet has the credentials of %s, not %s", own, name), "run `slipway reset`, then join again"))
		}
		client, err = cluster.Open(h, kubeconfig.KubeletPath, timeouts.KubernetesAPICall.Duration)
		return err
	})
	return client, err
}

// awaitOwnNode has as much of the timeout as awaitCertificate has left.
func (s *Join) awaitOwnNode(ctx context.Context, h *host.Host, client *cluster.Client) error {
	name, timeout := s.Node.Registration.Name, s.Node.Timeouts.TLSBootstrap.Duration-time.Since(s.kubeletUp).Truncate(time.Second)
	err := wait.For(ctx, h.Log, "the kubelet's certificate and Node", timeout, func(ctx context.Context) error {
		_, err := client.Core.Nodes().Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if err == nil {
		h.Log.Infof("The kubelet has its certificate, and Node %s exists", name)
	}
	return err
}

// A kubelet's pauses between attempts grow with the time for which it has been refused. A restart is quicker once that
// time is longRefusal, and also refusalInStarts times what the kubelet took to start, which on a busy machine is seconds.
const (
	longRefusal     = 1500 * time.Millisecond
	refusalInStarts = 3
)

// restartRefusedKubelet restarts a kubelet whose certificate came late, as in a cluster's first seconds. It has
// been calling the API without one, and would wait for up to seven seconds to register, and longer to ask for its pods.
func (s *Join) restartRefusedKubelet(ctx context.Context, h *host.Host, client *cluster.Client) error {
	if !s.Whole() || h.DryRun() {
		return nil
	}
	service, _ := h.Service(ctx, kubelet.ServiceName)
	if !service.Running || h.ModTime(kubelet.ClientCert).Sub(s.kubeletUp) < max(longRefusal, refusalInStarts*s.kubeletUp.Sub(service.Started)) {
		return nil
	}
	if _, err := client.Core.Nodes().Get(ctx, s.Node.Registration.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return nil
	}
	return h.Quietly().ControlService(ctx, host.Restart, kubelet.ServiceName)
}

// restartStalledKubelet restarts a kubelet that has been asking its own API server for a certificate since
// before that was up, and by now pauses for longer between attempts than a restart takes.
func (s *Join) restartStalledKubelet(ctx context.Context, h *host.Host) error {
	if !s.Node.KubeletUsesLocalAPI() || !s.Whole() || h.Exists(kubelet.ClientCert) {
		return nil
	}
	if !h.DryRun() {
		err := s.Watching(ctx, h, manifest.Components(s.Node), func(ctx context.Context) error { return s.awaitLocalAPI(ctx, h) })
		if service, _ := h.Service(ctx, kubelet.ServiceName); err != nil || !service.Running || h.Exists(kubelet.ClientCert) {
			return err
		}
	}
	return h.ControlService(ctx, host.Restart, kubelet.ServiceName)
}

// awaitLocalAPI returns once this node's API server accepts the bootstrap credentials, which is a second or
// two before it is ready. If it is ready and refuses them, the kubelet's own complaint will say why.
func (s *Join) awaitLocalAPI(ctx context.Context, h *host.Host) error {
	local, err := s.client.At(s.Node.LocalEndpoint().URL())
	if err != nil {
		return err
	}
	probe, err := health.For(h, release.APIServer)
	if err != nil || probe.URL == "" {
		return err
	}
	return wait.For(ctx, h.Log, string(release.APIServer), s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration, func(ctx context.Context) error {
		if local.Ping(ctx) == nil {
			return nil
		}
		return probe.Check(ctx)
	})
}
