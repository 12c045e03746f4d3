package upgrade

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/patch"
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
func (s *Upgrade) enforcePolicy(h *host.Host) error {
	if !s.Node.ControlPlane {
		return nil
	}
	objections := versions.Judge(s.versions, s.Node.Release, s.Options.UpgradeTarget)
	if objections.Mandatory != nil {
		return report.WithFix(errors.New("cannot upgrade:\n  "+strings.Join(objections.Mandatory, "\n  ")), "choose another version; --force does not pass this")
	}
	if !s.First && s.wouldUndoLastUpgrade(h) {
		return report.WithFix(fmt.Errorf("this node runs %s and the cluster's config says %s, so this would undo its last upgrade", s.before.Release, s.Node.Release),
			"to go back, run `slipway upgrade rollback` here, which checks that it is safe; to go forward, run `slipway upgrade apply %s`", s.before.Release)
	}
	// For the further nodes, whoever ran upgrade apply has decided.
	if !s.First || !s.Includes("preflight") || objections.Skippable == nil {
		return nil
	}
	if !s.Options.ForceUpgrade {
		return report.WithFix(errors.New("will not upgrade:\n  "+strings.Join(objections.Skippable, "\n  ")), "fix that, or accept the risk with --force")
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
	index := slices.IndexFunc(list, isUpgrade)
	return index >= 0 && list[index].State == checkpoint.Done && list[index].From == s.Node.Release.String() && list[index].To == s.before.Release.String()
}

func (s *Upgrade) preflight(ctx context.Context, h *host.Host) error {
	if !s.Node.ControlPlane {
		return s.checkWorker(ctx, h)
	}
	h.Log.Infof("Checking this node and the cluster for Kubernetes %s", s.Node.Release)
	if err := s.check(ctx, h); err != nil {
		return err
	}
	if err := s.showHandEdits(ctx, h); err != nil {
		return err
	}
	if s.First && !s.Options.ForceUpgrade && !h.DryRun() {
		if err := h.Confirm("Upgrade this node and the cluster's config from %s to %s?", s.before.Release, s.Node.Release); err != nil {
			return err
		}
	}
	images := render.WithRunningEtcd(h, s.Node).Images()
	if !*s.Options.EtcdUpgrade {
		images = slices.DeleteFunc(images, func(image string) bool { return strings.Contains(image, "/etcd:") })
	}
	return preflight.Images(ctx, h, s.Node.Registration.CRISocket, images, s.Options.ImagePullPolicy, *s.Options.ImagePullSerial, s.Options.IgnorePreflightErrors)
}

// machineChecks judge the machine by the kubelet's config as the upgrade will write it.
func (s *Upgrade) machineChecks(ctx context.Context, h *host.Host) ([]preflight.Check, error) {
	files, _, err := kubelet.ConfigFiles(ctx, h.Trial(), s.Node, s.patches)
	if err != nil {
		return nil, err
	}
	settings, err := kubelet.SettingsWith(ctx, h, files)
	return preflight.Upgrade(s.Node, settings), err
}

func (s *Upgrade) checkWorker(ctx context.Context, h *host.Host) error {
	h.Log.Infof("Checking this node for Kubernetes %s", s.Node.Release)
	checks, err := s.machineChecks(ctx, h)
	if err != nil {
		return err
	}
	return preflight.Run(ctx, h, checks, s.Options.IgnorePreflightErrors)
}

func (s *Upgrade) check(ctx context.Context, h *host.Host) error {
	checks, err := s.machineChecks(ctx, h)
	if err != nil {
		return err
	}
	pods, err := s.replacements(ctx, h)
	if err != nil {
		return err
	}
	checks = append(checks, preflight.Check{Name: "Config", Run: s.checkConfig}, preflight.Check{
		Name: "ManifestEdits", Run: func(context.Context, *host.Host) (result preflight.Result) {
			for _, objection := range converge.Objections(pods, converge.Address, converge.Data) {
				result.Errors = append(result.Errors, objection.Reason+"; "+cmp.Or(objection.Fix, converge.KeepSettingAdvice))
			}
			return result
		}})
	if s.client != nil {
		checks = append(checks,
			preflight.Check{Name: "ControlPlaneNodesReady", Run: s.checkNodesReady},
			preflight.Check{Name: "ControlPlaneHealth", Run: checkComponents},
			preflight.Check{Name: "CoreDNSUnsupportedPlugins", Run: s.checkingDNS(unknownPlugins)},
			preflight.Check{Name: "CoreDNSMigration", Run: s.checkingDNS(corefileMigrates)})
	}
	if err := preflight.Run(ctx, h, checks, s.Options.IgnorePreflightErrors); err != nil {
		return err
	}
	return s.checkEtcd(ctx, h, pods)
}

// checkConfig finds what the target version refuses in the stored config.
func (s *Upgrade) checkConfig(_ context.Context, h *host.Host) (result preflight.Result) {
	own := &api.InitConfiguration{LocalAPIEndpoint: s.Node.Local, Patches: s.Node.Patches}
	cfg := &api.Config{Init: own, Cluster: &render.WithRunningEtcd(h, s.Node).Cluster, Kubelet: s.Node.Kubelet}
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
		nodes, err := s.client.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: api.ControlPlaneRole})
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
	if err != nil {
		return preflight.Failf("%v; `slipway doctor` on that node says more", err)
	}
	return preflight.Result{}
}

// checkComponents makes sure that there is a healthy state to go back to.
func checkComponents(ctx context.Context, h *host.Host) preflight.Result {
	if err := health.Await(ctx, h.Quietly(), manifest.Present(h), readyTimeout); err != nil {
		return preflight.Failf("%v; `slipway doctor` says more", err)
	}
	return preflight.Result{}
}

func (s *Upgrade) checkingDNS(check func(addon.LiveDNS, *api.Node) preflight.Result) func(context.Context, *host.Host) preflight.Result {
	return func(ctx context.Context, h *host.Host) preflight.Result {
		if s.Node.Cluster.DNS.Disabled || !s.Includes("addon/coredns") {
			return preflight.Result{}
		}
		live, err := addon.FindDNS(ctx, h, s.client)
		if err != nil {
			return preflight.Failf("%v", err)
		}
		return check(live, s.Node)
	}
}

func unknownPlugins(live addon.LiveDNS, node *api.Node) preflight.Result {
	if plugins := live.UnknownPlugins(node); plugins != nil {
		return preflight.Warnf("these parts of the Corefile cannot be migrated, and stay as they are: %s", strings.Join(plugins, ", "))
	}
	return preflight.Result{}
}

func corefileMigrates(live addon.LiveDNS, node *api.Node) preflight.Result {
	if _, err := live.Corefile(node); err != nil {
		return preflight.Failf("%v; if this check is ignored, the Corefile stays as it is", err)
	}
	return preflight.Result{}
}

// checkEtcd cannot be ignored: it is about the quorum, and about an etcd that could not start.
func (s *Upgrade) checkEtcd(ctx context.Context, h *host.Host, pods []converge.Replacement) error {
	if s.Node.Cluster.Etcd.External != nil {
		h.Log.Warnf("etcd is external, so no snapshot of it is saved; take one yourself first")
	}
	if err := converge.Refuse(pods, converge.Start); err != nil {
		return err
	}
	if s.client == nil || pods[0].Component != release.Etcd {
		return nil
	}
	client, own, members, err := node.OwnMember(ctx, h, s.Node)
	if err != nil {
		return err
	}
	client.Close()
	if !members.HasQuorum() {
		return members.Unhealthy()
	}
	target, targetErr := release.ParseEtcd(manifest.Tag(pods[0].Next))
	for _, member := range members {
		running, err := release.ParseEtcd(member.Version)
		if err != nil || targetErr != nil {
			continue
		}
		if member.ID == own.ID && target.Minor() < running.Minor() {
			return report.WithFix(fmt.Errorf("etcd runs %s, and would go back to %s", running, target), "pass --etcd-upgrade=false, or set etcd.local.imageTag")
		}
		if wanted, short := running.WantedBefore(target); short {
			h.Log.Warnf("etcd member %s runs %s, and etcd asks for %s or later before a move to %s; to go there first, set etcd.local.imageTag with `slipway reconfigure`",
				member.Label(), running, wanted, target)
		}
	}
	return rollout.CanSpare(members, own)
}

// showHandEdits prints how each manifest differs from what the config gives for the version that it runs.
func (s *Upgrade) showHandEdits(ctx context.Context, h *host.Host) error {
	pods, err := s.replacements(ctx, h)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if pod.Now == nil || manifest.Same(pod.Now, pod.Next) {
			continue
		}
		before := *s.before
		if running, err := manifest.ReleaseOf(pod.Now); err == nil && pod.Component != release.Etcd {
			before.Release = running
		}
		unedited, err := converge.Replacements(ctx, h.Trial(), &before, s.patches, []release.Component{pod.Component})
		if err != nil {
			// Patches for the new version need not fit the old one.
			if unedited, err = converge.Replacements(ctx, h.Trial(), &before, &patch.Set{}, []release.Component{pod.Component}); err != nil {
				return err
			}
		}
		manifest.Container(unedited[0].Next).Image = manifest.Container(pod.Now).Image
		if diff := converge.PodDiff(pod.Component, pod.Now, unedited[0].Next, 1); diff != "" {
			h.Log.Warnf("%s is not what the config and the patches give, and the upgrade erases the difference:\n%s", manifest.Path(pod.Component), strings.TrimSpace(diff))
		}
	}
	return nil
}
