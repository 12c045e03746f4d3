package phases

import (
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
	"slipway/app/addon"
	"slipway/app/cluster"
	"slipway/app/health"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/patch"
	"slipway/app/preflight"
	"slipway/app/report"
	"slipway/app/resolve"
	"slipway/app/rollout"
	"slipway/app/upgrade"
	"slipway/app/wait"
)

// readyPatience covers a kubelet that has just restarted, and reports every ten seconds, and a component
// that is starting again because it lost its lease while the API was down.
const readyPatience = 25 * time.Second

const keepEditAdvice = "keep the present setting with --patches, or put it into the ConfigMap kube-system/kubeadm-config"

// enforcePolicy holds whichever phases run, since nothing may skip a minor.
func (s *Upgrade) enforcePolicy(h *host.Host) error {
	if !s.node.ControlPlane {
		return nil
	}
	objections := upgrade.Judge(s.versions, s.node.Release, s.Options.UpgradeTarget)
	if objections.Mandatory != nil {
		return report.WithFix(errors.New("cannot upgrade:\n  "+strings.Join(objections.Mandatory, "\n  ")), "choose another version; --force does not pass this")
	}
	// For the further nodes, whoever ran upgrade apply has decided.
	if !s.First || !s.Includes("preflight") || objections.Skippable == nil {
		return nil
	}
	if !s.Options.ForceUpgrade {
		return report.WithFix(errors.New("will not upgrade:\n  "+strings.Join(objections.Skippable, "\n  ")), "mend that, or accept the risk with --force")
	}
	for _, objection := range objections.Skippable {
		h.Log.Warnf("%s", objection)
	}
	return nil
}

func (s *Upgrade) preflight(ctx context.Context, h *host.Host) error {
	if !s.node.ControlPlane {
		return s.checkWorker(ctx, h)
	}
	h.Log.Infof("Checking this node and the cluster for Kubernetes %s", s.node.Release)
	if err := s.check(ctx, h); err != nil {
		return err
	}
	if err := s.showHandEdits(ctx, h); err != nil {
		return err
	}
	if s.First && !s.Options.ForceUpgrade && !h.DryRun() {
		if err := s.Confirm(fmt.Sprintf("Upgrade this node and the cluster's config from %s to %s?", s.before.Release, s.node.Release)); err != nil {
			return err
		}
	}
	images := withRunningEtcd(h, s.node).Images()
	if !*s.Options.EtcdUpgrade {
		images = slices.DeleteFunc(images, func(image string) bool { return strings.Contains(image, "/etcd:") })
	}
	return preflight.Images(ctx, h, s.node.Registration.CRISocket, images, s.Options.ImagePullPolicy, *s.Options.ImagePullSerial, s.Options.IgnorePreflightErrors)
}

// machineChecks judge the machine by the kubelet's config as the upgrade will write it.
func (s *Upgrade) machineChecks(ctx context.Context, h *host.Host) ([]preflight.Check, error) {
	files, _, err := kubelet.ConfigFiles(ctx, h.Trial(), s.node, s.patches)
	if err != nil {
		return nil, err
	}
	settings, err := kubelet.SettingsWith(ctx, h, files)
	return preflight.Upgrade(s.node, settings), err
}

func (s *Upgrade) checkWorker(ctx context.Context, h *host.Host) error {
	h.Log.Infof("Checking this node for Kubernetes %s", s.node.Release)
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
			for _, pod := range pods {
				for _, hazard := range pod.hazards() {
					result.Errors = append(result.Errors, hazard+"; "+keepEditAdvice)
				}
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
	own := &api.InitConfiguration{LocalAPIEndpoint: s.node.Local, Patches: s.node.Patches}
	cfg := &api.Config{Init: own, Cluster: &withRunningEtcd(h, s.node).Cluster, Kubelet: s.node.Kubelet}
	cfg.Default()
	fatal, _ := validate.Config(cfg, resolve.Machine(h)).Split(api.Error)
	for _, problem := range fatal {
		result.Errors = append(result.Errors, "in the cluster's config, "+problem.String())
	}
	return result
}

func (s *Upgrade) checkNodesReady(ctx context.Context, h *host.Host) preflight.Result {
	if s.saved != nil {
		return preflight.Result{}
	}
	err := wait.For(ctx, h.Log, "the control-plane nodes", readyPatience, func(ctx context.Context) error {
		nodes, err := s.client.Core.Nodes().List(ctx, metav1.ListOptions{LabelSelector: api.ControlPlaneRole})
		if err != nil {
			return err
		}
		for _, node := range nodes.Items {
			ready, reported := cluster.ReadyCondition(&node)
			if !reported || ready.Status == corev1.ConditionTrue {
				continue
			}
			if err = fmt.Errorf("%s is not Ready: %s", node.Name, ready.Message); time.Since(ready.LastTransitionTime.Time) > readyPatience {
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
	if err := health.Await(ctx, h.Quietly(), manifest.Present(h), readyPatience); err != nil {
		return preflight.Failf("%v; `slipway doctor` says more", err)
	}
	return preflight.Result{}
}

func (s *Upgrade) checkingDNS(check func(addon.LiveDNS, *api.Node) preflight.Result) func(context.Context, *host.Host) preflight.Result {
	return func(ctx context.Context, h *host.Host) preflight.Result {
		if s.node.Cluster.DNS.Disabled || !s.Includes("addon/coredns") {
			return preflight.Result{}
		}
		live, err := addon.FindDNS(ctx, h, s.client)
		if err != nil {
			return preflight.Failf("%v", err)
		}
		return check(live, s.node)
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

// checkEtcd cannot be waived: it is about the quorum, and about an etcd that could not start.
func (s *Upgrade) checkEtcd(ctx context.Context, h *host.Host, pods []replacement) error {
	if s.node.Cluster.Etcd.External != nil {
		h.Log.Warnf("etcd is external, so no snapshot of it is saved; take one yourself first")
	}
	if s.client == nil || pods[0].component != release.Etcd {
		return nil
	}
	if err := pods[0].checkEtcdFlags(); err != nil {
		return err
	}
	client, own, members, err := ownMember(ctx, h, s.node)
	if err != nil {
		return err
	}
	client.Close()
	if !members.HasQuorum() {
		return members.Unwell()
	}
	target, targetErr := release.ParseEtcd(manifest.Tag(pods[0].next))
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
		if pod.now == nil || manifest.Same(pod.now, pod.next) {
			continue
		}
		before := *s.before
		if running, err := manifest.ReleaseOf(pod.now); err == nil && pod.component != release.Etcd {
			before.Release = running
		}
		unedited, err := replacements(ctx, h.Trial(), &before, s.patches, []release.Component{pod.component})
		if err != nil {
			// Patches for the new version need not fit the old one.
			if unedited, err = replacements(ctx, h.Trial(), &before, &patch.Set{}, []release.Component{pod.component}); err != nil {
				return err
			}
		}
		manifest.Container(unedited[0].next).Image = manifest.Container(pod.now).Image
		if diff := podDiff(pod.component, pod.now, unedited[0].next, 1); diff != "" {
			h.Log.Warnf("%s is not what the config and the patches give, and the upgrade erases the difference:\n%s", manifest.Path(pod.component), strings.TrimSpace(diff))
		}
	}
	return nil
}
