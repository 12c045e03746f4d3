package upgrade

import (
	"context"
	"fmt"
	"io"

	"github.com/samber/lo"

	"slipway/api"
	"slipway/api/output"
	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/converge"
	"slipway/app/node"
	"slipway/app/node/resolve"
	"slipway/app/objects/versions"
	"slipway/app/render"
)

// Diff prints how the upgrade would change each manifest.
func (s *Upgrade) Diff(ctx context.Context, h *host.Host, context int) error {
	if err := s.look(ctx, h); err != nil {
		return err
	}
	s.Options.CertificateRenewal = new(false)
	plan, err := s.plan(ctx, h.AsDryRun())
	for _, component := range s.components() {
		if err != nil {
			break
		}
		if now, next := plan.Pods(component); next != nil {
			_, err = io.WriteString(s.Stdout, converge.PodDiff(component, now, next, context))
		}
	}
	return err
}

// look is prepare for a command that changes nothing.
func (s *Upgrade) look(ctx context.Context, h *host.Host) error {
	if err := s.Recall(h, s.Options.Patches); err != nil {
		return err
	}
	return s.prepare(ctx, h)
}

// Plan lists the upgrades that are possible, and warns of what would stand in their way.
// It uses the network only if no version was given.
func (s *Upgrade) Plan(ctx context.Context, h *host.Host) ([]output.AvailableUpgrade, error) {
	s.Options.CertificateRenewal = new(true)
	if err := s.look(ctx, h); err != nil {
		return nil, err
	}
	if err := s.check(ctx, h.AsDryRun()); err != nil {
		return nil, err
	}
	targets := []release.Release{s.Node.Release}
	if s.Options.KubernetesVersion == "" {
		targets = s.candidates(ctx, h)
	}
	plans := []output.AvailableUpgrade{}
	for _, version := range targets {
		objections := versions.Judge(s.versions, version, s.Options.UpgradeTarget)
		for _, objection := range objections.Skippable {
			h.Log.Warnf("%s; that needs --force", objection)
		}
		if objections.Mandatory != nil && s.Options.KubernetesVersion != "" {
			return nil, fmt.Errorf("cannot upgrade: %s", objections.Mandatory[0])
		}
		if objections.Mandatory != nil {
			continue
		}
		target, etcdTag := render.AtVersion(report.Discard(), s.Node, version), ""
		if !s.KeepEtcd && target.Cluster.Etcd.Local != nil {
			etcdTag = api.ImageTag(s.withEtcdVersion(ctx, h, target).EtcdImage())
		}
		plans = append(plans, versions.Plan(s.versions, target, fmt.Sprintf("version in the v1.%d series", version.Version.Minor()), etcdTag))
	}
	return plans, nil
}

// Standing says, after Plan, what an earlier upgrade has left to do.
type Standing struct {
	// State and Step are empty if nothing is.
	State, Step string
	// Applied is the version that needs no `upgrade apply` any more, or "".
	Applied string
}

// Standing looks at the versions that Plan has found.
func (s *Upgrade) Standing(h *host.Host) (standing Standing) {
	if operations, _ := node.Unfinished(h); len(operations) > 0 {
		return Standing{State: operations[0].Summary, Step: operations[0].Fix}
	}
	lag := s.versions.Lag()
	standing.State, standing.Step = lag.NextStep()
	// The add-ons follow the last control-plane node.
	proxy := api.ImageTag(render.AtVersion(report.Discard(), s.Node, lag.Configured).Image(release.Proxy))
	if len(lag.Behind) > 0 || s.versions.Proxy == "" || s.versions.Proxy == proxy || s.Node.Cluster.Proxy.Disabled {
		standing.Applied = lag.Configured.String()
	}
	return standing
}

// candidates are the newest patches of this minor and the next, from the table if the network has none.
func (s *Upgrade) candidates(ctx context.Context, h *host.Host) (found []release.Release) {
	running, online := s.before.Release.Version, true
	channel := lo.Ternary(s.Options.AllowExperimentalUpgrades || s.Options.AllowRCUpgrades, "latest", "stable")
	for minor := running.Minor(); minor <= running.Minor()+1; minor++ {
		newest, _ := lo.Find(release.Known(), func(known release.Release) bool { return known.Version.Minor() == minor })
		if online {
			published, err := resolve.Label(ctx, resolve.ReleaseSite, fmt.Sprintf("%s-1.%d", channel, minor))
			if online = err == nil; online {
				newest = published
			} else if newest.Version != nil {
				h.Log.Warnf("%v; listing the newest versions that this slipway knows of", err)
			}
		}
		if newest.Version != nil && running.LessThan(newest.Version) {
			found = append(found, newest)
		}
	}
	return found
}
