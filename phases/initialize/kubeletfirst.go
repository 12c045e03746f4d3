package initialize

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"slipway/app/base/host"
	"slipway/app/check/health"
	"slipway/app/converge"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/manifest"
	"slipway/phases"
)

// The kubelet takes about as long to start as the keys take to make, and needs only two of them. So on a blank node it starts first, with no pods.
// The manifests follow one by one, beginning with etcd's, since every component waits for etcd.

const (
	kubeletUp = "wait-kubelet"
	// podInterval lets each pod start before the next competes for the processor. On cgroup v1 it also keeps the kubelet from making two pods'
	// cgroups at once, at which it now and then fails, and pauses for ten seconds.
	podInterval = 200 * time.Millisecond
)

var (
	kubeletKeys = []string{"certs/ca", "kubeconfig/kubelet"}
	// etcdKeys also has those that a later run must find beside etcd's data: the CAs, and the keys for tokens and Secrets.
	etcdKeys = []string{"certs/front-proxy-ca", "certs/etcd-ca", "certs/sa", "certs/etcd-server", "certs/etcd-peer"}
)

// mayStartKubeletFirst is false wherever the kubelet could need a file that comes later, or a mistake in one could show only after etcd has data.
// A pod such as kube-vip mounts admin.conf, and the runtime would make a directory in its place.
func (s *Init) mayStartKubeletFirst(ctx context.Context, h *host.Host) bool {
	reordered := []string{"certs", "kubeconfig", "etcd", "control-plane", "kubelet-start", apiUp}
	skipsOne := slices.ContainsFunc(s.Skip, func(path string) bool {
		return slices.ContainsFunc(reordered, func(parent string) bool { return phases.Below(path, parent) })
	})
	if skipsOne || h.DryRun() || s.Resuming() || s.Established() || s.Node.EtcdDataDir() == "" || len(s.Patches.Files) > 0 {
		return false
	}
	for _, dir := range []string{manifest.Dir, s.Node.Cluster.CertificatesDir} {
		// The kubelet's package leaves a hidden file among the manifests.
		if paths, err := h.Visible(dir); err != nil || len(paths) > 0 {
			return false
		}
	}
	if slices.ContainsFunc(kubeconfig.AllPaths(), h.Exists) {
		return false
	}
	kubelet, err := converge.KubeletSettings(ctx, h, s.Description)
	return err == nil && kubelet.Err == nil && kubelet.HealthURL() != "" && kubelet.Config.TLSCertFile == "" && !kubelet.Args.Has("tls-cert-file")
}

// withKubeletFirst changes what the phases wait for. Their lines keep their order.
func (s *Init) withKubeletFirst(list []phases.Phase) []phases.Phase {
	return lo.FlatMap(list, func(phase phases.Phase, _ int) []phases.Phase {
		switch phase.Name {
		case "certs", "kubeconfig":
			for i, sub := range phase.Sub {
				switch path := phase.Name + "/" + sub.Name; {
				case slices.Contains(etcdKeys, path):
					phase.Sub[i].After = slices.Concat(sub.After, []string{"kubelet-start"})
				case !slices.Contains(kubeletKeys, path):
					phase.Sub[i].After = slices.Concat(sub.After, etcdKeys)
				}
			}
		case "etcd":
			phase.After = slices.Concat(etcdKeys, []string{kubeletUp})
		case "control-plane":
			phase.After = []string{"certs", "kubeconfig", "etcd"}
			for i, sub := range phase.Sub {
				phase.Sub[i].Run = afterInterval(sub.Run)
			}
		case "kubelet-start":
			phase.After = kubeletKeys
			return []phases.Phase{phase, {Name: kubeletUp, Hidden: true, After: []string{phase.Name}, Run: s.awaitKubelet}}
		}
		return []phases.Phase{phase}
	})
}

// awaitKubelet comes before the manifests, since the kubelet can miss one for 20 seconds if that appears while it starts.
// A failure is kept for the wait that follows, so that the node has all its files by then, as it would in the usual order.
func (s *Init) awaitKubelet(ctx context.Context, h *host.Host) error {
	h = h.WithLog(h.Log.Named(apiUp)).Silently()
	s.kubeletFailure = s.Watching(ctx, h, nil, func(ctx context.Context) error {
		return health.AwaitKubelet(ctx, h, s.Node.Timeouts.KubeletHealthCheck.Duration)
	})
	return context.Cause(ctx)
}

func afterInterval(step phases.Step) phases.Step {
	return func(ctx context.Context, h *host.Host) error {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(podInterval):
			return step(ctx, h)
		}
	}
}
