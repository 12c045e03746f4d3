package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/api/validate"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/check/health"
	"slipway/app/check/preflight"
	"slipway/app/client/cluster"
	"slipway/app/converge"
	"slipway/app/machine/manifest"
	"slipway/app/node"
	"slipway/app/node/resolve"
	"slipway/app/objects/addon"
	"slipway/app/objects/versions"
	"slipway/app/render"
	"slipway/app/saved/checkpoint"
)

// readyTimeout covers a kubelet that has just restarted, and reports every ten seconds, and a component
// that is starting again because it lost its lease while the API was down.
const readyTimeout = 25 * time.Second

// enforcePolicy holds whichever phases run, since nothing may skip a minor.
func (s *Upgrade) enforcePolicy(_ context.Context, h *host.Host) error {
	if !s.Node.ControlPlane {
		return nil
	}
	objections := versions.Judge(s.versions, s.Node.Release, s.Options.UpgradeTarget)
	if objections.Mandatory != nil {
		return report.Refused.WithFix(errors.New("cannot upgrade:\n  "+strings.Join(objections.Mandatory, "\n  ")), "choose another version; --force does not override this")
	}
	if !s.First && s.wouldUndoLastUpgrade(h) {
		return report.Refused.WithFix(fmt.Errorf("this node runs %s and the cluster's config says %s, so this would undo its last upgrade", s.before.Release, s.Node.Release),
			"to go back, run `slipway upgrade rollback` here, which checks that it is safe; to go forward, run `slipway upgrade apply %s`", s.before.Release)
	}
	// For the further nodes, whoever ran upgrade apply has decided.
	if !s.First || !s.Includes("preflight") || objections.Skippable == nil {
		return nil
	}
	if !s.Options.ForceUpgrade {
		return report.Refused.WithFix(errors.New("will not upgrade:\n  "+strings.Join(objections.Skippable, "\n  ")), "fix that, or accept the risk with --force")
	}
	for _, objection := range objections.Skippable {
		h.Log.Warnf("%s", objection)
	}
	return nil
}

// wouldUndoLastUpgrade reports whether the target is the older minor to which a rollback would take this node.
func (s *Upgrade) wouldUndoLastUpgrade(h *host.Host) bool {
	if s.Saved != nil || s.Node.Release.Version.Minor() >= s.before.Release.Version.Minor() {
		return false
	}
	list, _ := checkpoint.List(h)
	index := slices.IndexFunc(list, (*checkpoint.Checkpoint).IsUpgrade)
	return index >= 0 && list[index].State == checkpoint.Done && list[index].From == s.Node.Release.String() && list[index].To == s.before.Release.String()
}

func (s *Upgrade) preflight(ctx context.Context, h *host.Host) error {
	what := lo.Ternary(s.Node.ControlPlane, "this node and the cluster", "this node")
	h.Log.Infof("Checking %s for Kubernetes %s", what, s.Node.Release)
	if err := s.check(ctx, h); err != nil {
		return err
	}
	question := ""
	if s.First {
		question = fmt.Sprintf("Upgrade this node and the cluster's config from %s to %s?", s.before.Release, s.Node.Release)
	}
	if err := s.review(ctx, h, question); err != nil || !s.Node.ControlPlane {
		return err
	}
	images := slices.DeleteFunc(s.withEtcdVersion(ctx, h, s.Node).Images(), func(image string) bool { return s.KeepEtcd && strings.Contains(image, "/etcd:") })
	if s.Includes("addon/pod-network") {
		flannel, err := converge.FlannelImages(ctx, h, s.Client)
		if images = append(images, flannel...); err != nil {
			return err
		}
	}
	return preflight.Images(ctx, h, s.Node.Registration.CRISocket, images, s.Options.ImagePullPolicy, s.Options.PullsSerially(), s.Options.IgnorePreflightErrors)
}

func (s *Upgrade) withEtcdVersion(ctx context.Context, h *host.Host, target *api.Node) *api.Node {
	return render.WithEtcdVersion(node.Description{Node: target}, node.Observe(ctx, h, target, nil))
}

// review shows, once, what the upgrade erases, and then asks the question, if there is one. It also asks before a whole
// upgrade erases what may be a patch, on a node that has no record of its patches.
func (s *Upgrade) review(ctx context.Context, h *host.Host, question string) error {
	if s.reviewed {
		return nil
	}
	s.reviewed = true
	var components []release.Component
	if s.Includes("control-plane") || s.Includes("preflight") {
		components = s.components()
	}
	if s.Includes("kubelet-config") || s.Includes("preflight") {
		components = append(components, release.Kubelet)
	}
	unexplained, err := converge.ShowEdits(ctx, h, s.Description, s.before, components...)
	if err == nil && s.Node.ControlPlane && s.Whole() {
		var lost bool
		lost, err = converge.ShowAddonEdits(ctx, h, s.Client, s.Description, s.before, s.addons()...)
		unexplained = unexplained || lost
	}
	switch {
	case err != nil || s.Options.ForceUpgrade:
		return err
	case question != "" && !s.Agreed:
		return h.Confirm("%s", question)
	case unexplained && s.Whole() && !s.Remembered && !s.PatchesGiven:
		return h.Confirm("This node has no record of its patches; to keep them, name their directory with --patches. Erase the difference above?")
	}
	return nil
}

func (s *Upgrade) check(ctx context.Context, h *host.Host) error {
	// The machine is judged by the kubelet's config as the upgrade will write it.
	settings, err := converge.KubeletSettings(ctx, h, s.Description)
	checks := preflight.Upgrade(s.Node, settings)
	if err != nil {
		return err
	} else if !s.Node.ControlPlane {
		return preflight.Run(ctx, h, checks, s.Options.IgnorePreflightErrors)
	}
	plan, err := s.plan(ctx, h.Trial())
	if err != nil {
		return err
	}
	edits := plan.Objections(converge.Address, converge.Data)
	checks = append(checks, preflight.Check{Name: "Config", Run: s.checkConfig}, preflight.Check{
		Name: "ManifestEdits", Run: func(context.Context, *host.Host) (result preflight.Result) {
			for _, objection := range edits {
				result.Errors = append(result.Errors, objection.Reason+"; "+cmp.Or(objection.Fix, converge.KeepSettingAdvice))
			}
			return result
		}})
	if s.Client != nil {
		checks = append(checks,
			preflight.Check{Name: "ControlPlaneNodesReady", Run: s.checkNodesReady},
			preflight.Check{Name: "ControlPlaneHealth", Run: checkComponents},
			preflight.Check{Name: "CoreDNSUnsupportedPlugins", Run: s.checkingDNS(unknownPlugins)},
			preflight.Check{Name: "CoreDNSMigration", Run: s.checkingDNS(corefileMigrates)})
	}
	if err := preflight.Run(ctx, h, checks, s.Options.IgnorePreflightErrors); err != nil {
		// A copy of a manifest may be why a component is not healthy.
		return errors.Join(err, plan.Refuse(converge.Start))
	}
	return s.checkEtcd(ctx, h, plan)
}

// checkConfig finds what the target version refuses in the stored config.
func (s *Upgrade) checkConfig(ctx context.Context, h *host.Host) (result preflight.Result) {
	own := &api.InitConfiguration{LocalAPIEndpoint: s.Node.Local, Patches: s.Node.Patches}
	cfg := &api.Config{Init: own, Cluster: &s.withEtcdVersion(ctx, h, s.Node).Cluster, Kubelet: s.Node.Kubelet}
	cfg.Default()
	fatal, _ := validate.Config(cfg, resolve.Machine(h)).Split(api.Error)
	for _, problem := range fatal {
		result.Errors = append(result.Errors, "in the cluster's config, "+problem.String())
	}
	return result
}

func (s *Upgrade) checkNodesReady(ctx context.Context, h *host.Host) preflight.Result {
	if s.Saved != nil {
		return preflight.Result{}
	}
	err := wait.For(ctx, h.Log, "the control-plane nodes", readyTimeout, func(ctx context.Context) error {
		nodes, err := s.Client.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: api.ControlPlaneRole})
		if err != nil {
			return err
		}
		for _, node := range nodes.Items {
			ready, reported := cluster.ReadyCondition(&node)
			if !reported || ready.Status == corev1.ConditionTrue {
				continue
			}
			if err = fmt.Errorf("%s is not Ready: %s", node.Name, ready.Message); time.Since(ready.LastTransitionTime.Time) > readyTimeout {
				return wait.Fatal(err)
			}
		}
		return err
	})
	return preflight.FailIf(err != nil, "%v; `slipway doctor` on that node says more", err)
}

// checkComponents makes sure that there is a healthy state to go back to.
func checkComponents(ctx context.Context, h *host.Host) preflight.Result {
	err := health.Await(ctx, h.Quietly(), manifest.Present(h), readyTimeout)
	return preflight.FailIf(err != nil, "%v; `slipway doctor` says more", err)
}

func (s *Upgrade) checkingDNS(check func(addon.LiveDNS, *api.Node) preflight.Result) func(context.Context, *host.Host) preflight.Result {
	return func(ctx context.Context, h *host.Host) preflight.Result {
		if s.Node.Cluster.DNS.Disabled || !s.Includes("addon/coredns") {
			return preflight.Result{}
		}
		live, err := addon.FindDNS(ctx, h, s.Client)
		if err != nil {
			return preflight.Failf("%v", err)
		}
		return check(live, s.Node)
	}
}

func unknownPlugins(live addon.LiveDNS, node *api.Node) preflight.Result {
	plugins := live.UnknownPlugins(node)
	return preflight.WarnIf(plugins != nil, "these parts of the Corefile cannot be migrated, and stay as they are: %s", strings.Join(plugins, ", "))
}

func corefileMigrates(live addon.LiveDNS, node *api.Node) preflight.Result {
	_, err := live.Corefile(node)
	return preflight.FailIf(err != nil, "%v; if this check is ignored, the Corefile stays as it is", err)
}

// checkEtcd cannot be ignored: it is about the quorum, and about an etcd that could not start.
func (s *Upgrade) checkEtcd(ctx context.Context, h *host.Host, plan *converge.Plan) error {
	if s.Node.Cluster.Etcd.External != nil {
		h.Log.Warnf("etcd is external, so no snapshot of it is saved; take one yourself first")
	}
	if err := cmp.Or(plan.Refuse(converge.Start), s.FindRestarts(ctx, h.Trial(), plan)); err != nil {
		return err
	}
	s.Warn(h, plan)
	if s.Client == nil || s.components()[0] != release.Etcd {
		return nil
	}
	client, members, err := node.ExamineEtcd(ctx, h, s.Node, node.RestartTimeout)
	if err != nil {
		return err
	}
	client.Close()
	if plan.Facts.Members = node.Known(members); !members.HasQuorum() {
		return members.Unhealthy()
	}
	now, next := plan.Pods(release.Etcd)
	target, targetErr := release.ParseEtcd(manifest.Tag(cmp.Or(next, now)))
	for _, member := range members {
		running, err := release.ParseEtcd(member.Version)
		if err != nil || targetErr != nil {
			continue
		}
		if member.Own && target.Minor() < running.Minor() {
			return report.Refused.WithFix(fmt.Errorf("etcd runs %s, and would go back to %s", running, target), "pass --etcd-upgrade=false, or set etcd.local.imageTag")
		}
		if wanted, short := running.WantedBefore(target); short {
			h.Log.Warnf("etcd member %s runs %s, and etcd asks for %s or later before a move to %s; to go there first, set etcd.local.imageTag with `slipway reconfigure`",
				member.Label(), running, wanted, target)
		}
	}
	return plan.Refuse(converge.Quorum)
}
