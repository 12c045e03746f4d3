package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/version"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/check/diagnose"
	"slipway/app/check/health"
	"slipway/app/client/cri"
	"slipway/app/converge"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/software"
)

const (
	startTimeout = 2 * time.Minute
	// steadyTime tells a kubelet that works from one that answers its probe and then exits.
	steadyTime = 3 * time.Second
)

func (m *Machine) runtime(h *host.Host) *cri.Runtime { return cri.At(h, m.Socket) }

func (p part) control(ctx context.Context, h *host.Host, verb host.Verb) error {
	return h.ChangeService(ctx, host.Change{Verb: verb, Target: lo.Ternary(p.name == kubeletPart.name, "the ", "") + p.name}, p.name)
}

// enable makes systemd read a part's unit, and start it at boot.
func (m *Machine) enable(ctx context.Context, h *host.Host, each part) (host.Service, error) {
	service, err := h.Service(ctx, each.name)
	if err != nil || service.Enabled {
		return service, cmp.Or(err, h.ReloadUnit(ctx, each.name))
	}
	return service, each.control(ctx, h, host.Enable)
}

// outdated reports whether a service began before its files were written. Only an unfinished run asks, so that a second one restarts nothing.
func (m *Machine) outdated(h *host.Host, plan *Plan, each part, service host.Service) bool {
	settings := lo.Reject(each.files, func(path string, _ int) bool { return strings.HasPrefix(path, software.ProgramDir) })
	return m.Next != nil && slices.ContainsFunc(append(settings, each.program()), func(path string) bool {
		return plan.willWrite(path) || m.owns(path) && h.ModTime(path).After(service.Started)
	})
}

func (m *Machine) runContainerd(ctx context.Context, h *host.Host, plan *Plan) error {
	if !plan.installs(containerdPart) {
		return nil
	}
	service, err := m.enable(ctx, h, containerdPart)
	if err != nil {
		return err
	}
	if !service.Running || m.outdated(h, plan, containerdPart, service) {
		if err := software.RegroupTasks(ctx, h); err != nil {
			return err
		}
		// Only a restart cuts short the pause between the attempts of a unit that is failing.
		verb := lo.Ternary(service.State == "dead", host.Start, host.Restart)
		err = containerdPart.control(ctx, h, verb)
	}
	if err == nil {
		err = h.Await(ctx, "containerd", startTimeout, m.runtime(h).Ping)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	said, _ := h.Output(ctx, "journalctl", append(host.JournalOf("containerd"), "--lines=8", "--output=cat", "--no-pager")...)
	fix := "fix what containerd complains of, and run this again"
	if slices.Contains(plan.KeptFiles, software.ContainerdConfig) {
		fix = "correct " + software.ContainerdConfig + ", or move it away to get slipway's, and run this again"
	}
	return &report.Failure{Err: err, Evidence: report.Lines(said), Fix: fix, Component: string(diagnose.Runtime)}
}

// servesNode is false of a kubelet that is stopped: its start is for init or join, or it was the operator's choice.
func servesNode(h *host.Host, service host.Service) bool {
	return h.Exists(kubelet.ConfigFile) && (service.State != "dead" || converge.CutShort(h))
}

func (m *Machine) runKubelet(ctx context.Context, h *host.Host, plan *Plan) error {
	if !plan.installs(kubeletPart) {
		return nil
	}
	if err := checkKubelet(ctx, h, plan); err != nil {
		return err
	}
	service, err := m.enable(ctx, h, kubeletPart)
	if err != nil || m.Next == nil || !servesNode(h, service) {
		return err
	}
	restart := lo.Ternary(m.movesControlPlane(ctx, h, plan), m.restartControlPlane, m.restartKubelet)
	if err := restart(ctx, h, plan, m.outdated(h, plan, kubeletPart, service) || !service.Running); err != nil || h.DryRun() {
		return err
	}
	if running, err := kubelet.RunningVersion(ctx, h); err == nil && !isOf(running, plan) {
		return report.WithFix(fmt.Errorf("the kubelet's unit runs v%s, and not %s", running, kubeletPart.program()), "remove the drop-in that names another program; `systemctl cat kubelet` shows it")
	}
	return nil
}

func isOf(program *version.Version, plan *Plan) bool {
	named := version.MustParseSemantic(plan.Bundle.KubernetesVersion)
	return program.Minor() == named.Minor() && program.Patch() == named.Patch()
}

// restartKubelet waits for the kubelet, after a restart if it is new.
func (m *Machine) restartKubelet(ctx context.Context, h *host.Host, _ *Plan, isNew bool) error {
	since := time.Now()
	if isNew {
		if err := kubeletPart.control(ctx, h, host.Restart); err != nil {
			return err
		}
	}
	if h.DryRun() {
		return nil
	}
	return diagnose.During(ctx, h, diagnose.Scope{Socket: m.Socket, Since: since}, func(ctx context.Context) error {
		if err := health.AwaitKubelet(ctx, h, startTimeout); err != nil {
			return err
		}
		return h.Await(ctx, "the kubelet to stay up", startTimeout, func(ctx context.Context) error {
			service, err := h.Service(ctx, kubeletPart.name)
			if err == nil && (!service.Running || time.Since(service.Started) < steadyTime) {
				err = fmt.Errorf("it is %s, and began %s ago", service.State, time.Since(service.Started).Round(time.Second))
			}
			return err
		})
	})
}

// checkKubelet runs the new program before any service does. The guards have judged it by the version that the bundle names.
func checkKubelet(ctx context.Context, h *host.Host, plan *Plan) error {
	if h.DryRun() || !plan.replaces(kubeletPart) {
		return nil
	}
	installed, err := kubelet.VersionOf(ctx, h, h.Path(kubeletPart.program()))
	if err != nil {
		return report.WithFix(fmt.Errorf("the bundle's kubelet does not run: %w", err), "check that %s is not mounted noexec, and where the bundle's kubelet came from", software.ProgramDir)
	}
	if !isOf(installed, plan) {
		return report.InvalidBundle.WithFix(fmt.Errorf("the bundle is for Kubernetes %s, but its kubelet is v%s", plan.Bundle.KubernetesVersion, installed),
			"make it again, with the --kubernetes-version of the kubelet that you give it")
	}
	return nil
}
