package install

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/client/cri"
	"slipway/app/converge"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/app/saved/prepared"
)

// A kubelet names a static pod by a hash of its own Pod type, which mostly changes with the minor. The new kubelet would then replace
// the control plane by itself: slowly, and whatever the state of etcd. So slipway restarts it, in the node's turn and under the quorum guard.

// movesControlPlane reports whether the node has one whose pods a kubelet of another minor than the plan's may have started.
func (m *Machine) movesControlPlane(ctx context.Context, h *host.Host, plan *Plan) bool {
	if !h.Exists(manifest.Path(release.APIServer)) {
		return false
	}
	minorOf := func(software *prepared.Install) uint {
		return version.MustParseSemantic(software.Bundle.KubernetesVersion).Minor()
	}
	running, err := kubelet.RunningVersion(ctx, h)
	return err == nil && running.Minor() != minorOf(&plan.Install) ||
		slices.ContainsFunc(lo.Compact([]*prepared.Install{m.Current, m.Next}), func(other *prepared.Install) bool { return minorOf(other) != minorOf(&plan.Install) })
}

// restartControlPlane restarts the kubelet if it is new, and the components whose pods are another kubelet's.
func (m *Machine) restartControlPlane(ctx context.Context, h *host.Host, plan *Plan, isNew bool) error {
	replaced := lo.Ternary(plan.replaces(kubeletPart), time.Now(), h.ModTime(kubeletPart.program()))
	return m.restartWithPods(ctx, h, isNew, plan.sparesBefore, replaced)
}

// StartInstalledKubelet replaces a running kubelet by the one that somebody else has installed, if that is of another version.
func (m *Machine) StartInstalledKubelet(ctx context.Context, h *host.Host) error {
	installed, err := kubelet.VersionOf(ctx, h, kubeletPart.name)
	if err != nil {
		return err
	}
	running, err := kubelet.RunningVersion(ctx, h)
	switch {
	case err == nil && running.EqualTo(installed):
		return nil
	case h.Exists(manifest.Path(release.APIServer)) && (err != nil || running.Minor() != installed.Minor()):
		return m.restartWithPods(ctx, h, true, time.Time{}, time.Now())
	}
	return m.restartKubelet(ctx, h, nil, true)
}

// restartWithPods also restarts the components whose pods were created between the two times.
func (m *Machine) restartWithPods(ctx context.Context, h *host.Host, isNew bool, from, until time.Time) error {
	self, err := node.Local(h)
	if err != nil {
		return err
	}
	change := converge.Change{Description: node.Description{Node: self}}
	restart, err := change.Plan(ctx, h, nil)
	if err != nil {
		return err
	}
	restart.NewKubelet, restart.Triggers = isNew, []string{kubeletPart.program()}
	for _, component := range manifest.Present(h) {
		// A runtime that does not answer fails the restart.
		pods, _ := m.runtime(h).StaticPods(ctx, component)
		if slices.ContainsFunc(pods, func(pod cri.Pod) bool { return pod.Created.After(from) && pod.Created.Before(until) }) {
			restart.Outdated = append(restart.Outdated, component)
		}
	}
	return change.Apply(ctx, h, restart)
}
