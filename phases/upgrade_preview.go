package phases

import (
	"context"
	"fmt"
	"io"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/host"
	"slipway/app/report"
	"slipway/app/resolve"
	"slipway/app/upgrade"
)

// Diff prints how the upgrade would change each manifest.
func (s *Upgrade) Diff(ctx context.Context, h *host.Host, context int) error {
	if err := s.prepare(ctx, h); err != nil {
		return err
	}
	pods, err := s.replacements(ctx, h.Rehearsal())
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if _, err := io.WriteString(s.Stdout, podDiff(pod.component, pod.now, pod.next, context)); err != nil {
			return err
		}
	}
	return nil
}

// Plan lists the upgrades that are possible, and warns of what would stand in their way.
// It uses the network only if no version was given.
func (s *Upgrade) Plan(ctx context.Context, h *host.Host) ([]upgrade.Available, error) {
	if err := s.prepare(ctx, h); err != nil {
		return nil, err
	}
	if err := s.check(ctx, h.Rehearsal()); err != nil {
		return nil, err
	}
	targets := []release.Release{s.node.Release}
	if s.Options.KubernetesVersion == "" {
		targets = s.candidates(ctx, h)
	}
	plans := []upgrade.Available{}
	for _, version := range targets {
		objections := upgrade.Judge(s.versions, version, s.Options.UpgradeTarget)
		for _, objection := range objections.Skippable {
			h.Log.Warnf("%s; that needs --force", objection)
		}
		if objections.Mandatory != nil && s.Options.KubernetesVersion != "" {
			return nil, fmt.Errorf("cannot upgrade: %s", objections.Mandatory[0])
		}
		if objections.Mandatory != nil {
			continue
		}
		target, etcdTag := atVersion(report.Discard(), s.node, version), ""
		if *s.Options.EtcdUpgrade && target.Cluster.Etcd.Local != nil {
			etcdTag = api.ImageTag(withRunningEtcd(h, target).EtcdImage())
		}
		plans = append(plans, upgrade.Plan(s.versions, target, fmt.Sprintf("version in the v1.%d series", version.Version.Minor()), etcdTag))
	}
	return plans, nil
}

// candidates are the newest patches of this minor and the next, from the table if the network has none.
func (s *Upgrade) candidates(ctx context.Context, h *host.Host) (found []release.Release) {
	running, online := s.before.Release.Version, true
	channel := "stable"
	if s.Options.AllowExperimentalUpgrades || s.Options.AllowRCUpgrades {
		channel = "latest"
	}
	for minor := running.Minor(); minor <= running.Minor()+1; minor++ {
		var newest release.Release
		for _, known := range release.Known() {
			if known.Version.Minor() == minor {
				newest = known
			}
		}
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
