package initialize

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"sigs.k8s.io/yaml"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/client/etcd"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/app/objects/addon"
	"slipway/app/objects/token"
	"slipway/app/saved/unfinished"
	"slipway/phases"
)

// checkResumable refuses the two corrections that the data of an earlier attempt cannot follow.
func (s *Init) checkResumable(h *host.Host) error {
	hasData := etcd.HasData(h, s.Node.EtcdDataDir())
	if s.Node.Cluster.Etcd.External != nil {
		hasData = h.Exists(manifest.Path(release.APIServer))
	}
	for _, setting := range []struct{ name, earlier, now string }{
		{"kubernetesVersion", s.Earlier.KubernetesVersion, s.Node.Release.String()},
		{"networking.serviceSubnet", s.Earlier.ServiceSubnet, s.Node.Cluster.Networking.ServiceSubnet},
	} {
		if hasData && setting.earlier != setting.now {
			return report.WithFix(fmt.Errorf("%s is %s, but etcd holds the data of an unfinished init with %s", setting.name, setting.now, setting.earlier),
				"go back to %s, or run `slipway reset` to discard that attempt", setting.earlier)
		}
	}
	h.Log.Infof("Resuming an init that did not finish")
	return nil
}

// confirmFinished reports whether an established node is what the config describes, and healthy.
// If it is not, the difference is kept for preflight's refusal. Nothing is changed either way.
func (s *Init) confirmFinished(ctx context.Context, h *host.Host) (finished bool, err error) {
	if s.difference, err = s.fileDifference(ctx, h); err != nil || s.difference != nil {
		return false, err
	}
	if s.Includes(apiUp) {
		if err := s.AwaitControlPlane(ctx, h); err != nil {
			return false, fmt.Errorf("this node is set up as the config says, but is not healthy: %w", err)
		}
	}
	if s.Includes("upload-config/kubeadm") || s.Includes("bootstrap-token") {
		if err := s.consultCluster(ctx, h); err != nil || s.difference != nil {
			return false, err
		}
	}
	h.Log.Infof("This node is set up as the config says; nothing was changed")
	if s.Includes("show-join-command") && h.Exists(s.adminPath()) {
		return true, s.showJoinCommand(ctx, h)
	}
	return true, nil
}

// consultCluster compares the stored config, and looks up the token.
func (s *Init) consultCluster(ctx context.Context, h *host.Host) error {
	client, err := s.reader(ctx, h)
	switch {
	case err != nil:
		return fmt.Errorf("this node is set up as the config says, but its cluster does not answer: %w", err)
	case client == nil:
		h.Log.Warnf("no kubeconfig of this node may read the cluster's stored config, so only files were compared")
		return nil
	}
	if s.difference = s.storedDifference(ctx, h, client); s.difference == nil {
		s.recallToken(ctx, h, client)
		s.warnOfOtherProxy(ctx, h, client)
		s.warnOfNoPodNetwork(ctx, h, client.Within(node.ShortTimeout))
	}
	return nil
}

// fileDifference makes a dry run of the phases that write files.
func (s *Init) fileDifference(ctx context.Context, h *host.Host) ([]string, error) {
	probe := &Init{Config: s.Config, KubeconfigDir: s.KubeconfigDir, Setup: s.Setup}
	probe.Earlier = &unfinished.Marker{}
	// An admin may have taken these away on purpose.
	for _, spec := range kubeconfig.Specs {
		if (spec.File == kubeconfig.Admin || spec.File == kubeconfig.SuperAdmin) && !h.Exists(kubeconfig.Path(spec.File)) {
			probe.Skip = append(probe.Skip, "kubeconfig/"+spec.Name())
		}
	}
	probe.Skip = append(probe.Skip, s.Skip...)
	list := slices.DeleteFunc(probe.Phases(), func(phase phases.Phase) bool {
		return !slices.Contains([]string{"certs", "kubeconfig", "etcd", "control-plane"}, phase.Name)
	})
	dryRun := h.Trial()
	if err := probe.RunPhases(ctx, dryRun, append(list, phases.Phase{Name: "kubelet-start", Run: probe.Writing(release.Kubelet)})); err != nil {
		if ctx.Err() != nil {
			return nil, err
		}
		return []string{err.Error()}, nil
	}
	return describe(dryRun.Changes()), nil
}

func (s *Init) storedDifference(ctx context.Context, h *host.Host, client *cluster.Client) []string {
	if !s.Includes("upload-config/kubeadm") {
		return nil
	}
	stored, err := client.StoredConfig(ctx, h)
	if err != nil {
		return []string{err.Error()}
	}
	// What was read from YAML can be marshalled.
	before, _ := yaml.Marshal(stored.Cluster)
	after, _ := yaml.Marshal(s.Node.Cluster)
	return report.Lines(report.Diff("ConfigMap kube-system/"+cluster.ConfigName, string(before), string(after), 1))
}

// reader returns a client that may read the stored config, or nil: an admin may have withdrawn
// any of the node's kubeconfigs, or its rights.
func (s *Init) reader(ctx context.Context, h *host.Host) (*cluster.Client, error) {
	for _, path := range []string{s.adminPath(), kubeconfig.Path(kubeconfig.SuperAdmin), kubeconfig.KubeletPath} {
		if !h.Exists(path) {
			continue
		}
		client, err := cluster.Open(h, path, s.Node.Timeouts.KubernetesAPICall.Duration)
		if err != nil {
			return nil, err
		}
		var denied bool
		err = client.Call(ctx, h, "the API at "+client.Config.Host, func(ctx context.Context) error {
			_, err := client.Core.ConfigMaps(metav1.NamespaceSystem).Get(ctx, cluster.ConfigName, metav1.GetOptions{})
			denied = apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
			return utilerrors.FilterOut(err, apierrors.IsForbidden, apierrors.IsUnauthorized, apierrors.IsNotFound)
		})
		if !denied {
			return client, err
		}
	}
	return nil, nil
}

// recallToken finds the first token of the config among the live ones. One that is gone stays gone,
// and one that the client may not read is not printed.
func (s *Init) recallToken(ctx context.Context, h *host.Host, client *cluster.Client) {
	live, _ := token.List(ctx, h, client.Within(node.ShortTimeout))
	if found, isLive := token.FindLive(live, s.tokens()[0]); isLive {
		s.invitation.Token = found.Reveal()
	}
}

// warnOfOtherProxy cannot refuse, since a changed config looks the same as an edited add-on.
func (s *Init) warnOfOtherProxy(ctx context.Context, h *host.Host, client *cluster.Client) {
	if s.Node.Cluster.Proxy.Disabled {
		return
	}
	live := &corev1.ConfigMap{ObjectMeta: cluster.System(cluster.ProxyName)}
	if found, _ := client.Within(node.ShortTimeout).Get(ctx, h, live); found && live.Data[cluster.ProxyKey] != addon.ProxyConfigMap(s.Node).Data[cluster.ProxyKey] {
		h.Log.Warnf("kube-proxy's settings in the cluster differ from the config, and stay; `slipway init phase addon kube-proxy` overwrites them")
	}
}

// describe turns changes into evidence.
func describe(changes []host.Change) []string {
	var lines []string
	for _, change := range changes {
		if change.Diff == "" {
			lines = append(lines, fmt.Sprintf("would %s %s", change.Verb, change.Target))
		}
		lines = append(lines, report.Lines(change.Diff)...)
	}
	return lines
}
