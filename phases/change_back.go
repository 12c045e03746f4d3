package phases

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"slipway/api/release"
	"slipway/app/checkpoint"
	"slipway/app/health"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/pki"
	"slipway/app/report"
	"slipway/app/rollout"
	"slipway/app/wait"
)

// orRollBack returns the node to its checkpoint after a failure. An interrupt is no failure.
func (c *change) orRollBack(ctx context.Context, h *host.Host, failure error) error {
	if failure == nil || ctx.Err() != nil || c.saved == nil || h.DryRun() {
		return failure
	}
	h.Log.Warnf("%v; going back to the saved files", failure)
	if err := c.rollBack(ctx, h); err != nil {
		return report.WithFix(fmt.Errorf("%w\ngoing back failed too: %v", failure, err), //nolint:errorlint // Only the first failure's evidence is quoted.
			"`slipway doctor` shows what is wrong now; slipway saved %s", c.saved)
	}
	return errors.Join(fmt.Errorf("the node is back as it was, and healthy; the change failed because %w", failure), c.saved.Mark(ctx, h, checkpoint.RolledBack))
}

// rollBack restores the saved files and waits until the node is healthy. A newer etcd stays,
// unless it has never run: the older one could not read what it has written.
func (c *change) rollBack(ctx context.Context, h *host.Host) error {
	if err := c.saved.Mark(ctx, h, checkpoint.RollingBack); err != nil {
		return err
	}
	forKubelet, others, err := c.savedFiles(ctx, h)
	if err != nil {
		return err
	}
	withoutEtcd := slices.DeleteFunc(slices.Clone(others), func(file host.File) bool { return c.isUpgradedEtcd(ctx, h, file) })
	err = c.rollout(forKubelet, withoutEtcd).Apply(ctx, h)
	switch upgraded := len(withoutEtcd) < len(others); {
	case upgraded && err == nil:
		h.Log.Infof("Keeping the upgraded etcd, which cannot go back a version")
		c.saved.EtcdStarted = true
	case upgraded && ctx.Err() == nil && !c.saved.EtcdStarted && !errors.Is(err, wait.ErrTimeout) && rollout.Stopped(ctx, h, c.node, release.Etcd):
		h.Log.Infof("The new etcd does not start, so it goes back too")
		err = c.rollout(nil, others).Apply(ctx, h)
	}
	if err != nil {
		return err
	}
	for _, entry := range c.saved.Files {
		if entry.Absent && slices.Contains(kubeletFiles, entry.Path) {
			err = errors.Join(err, h.RemoveFile(ctx, entry.Path))
		}
	}
	return err
}

// savedFiles returns what goes back, in an order in which no component is ever newer than its API server.
func (c *change) savedFiles(ctx context.Context, h *host.Host) (forKubelet, others []host.File, err error) {
	for _, entry := range slices.Backward(c.saved.Files) {
		isKubelet, isManifest := slices.Contains(kubeletFiles, entry.Path), strings.HasPrefix(entry.Path, manifest.Dir)
		// A certificate that was only renewed serves both versions, and the saved one is closer to its end.
		isReissued := c.saved.Command == reconfigureCommand && strings.HasSuffix(entry.Path, ".crt")
		if entry.Absent || !isKubelet && !isManifest && !isReissued {
			continue
		}
		file, err := c.saved.Saved(h, entry)
		if err != nil {
			return nil, nil, err
		}
		switch file.Opaque = isReissued; {
		case isKubelet:
			forKubelet = append(forKubelet, file)
		case isManifest || fitsItsKey(h, file):
			others = append(others, file)
		}
	}
	// The installed kubelet may be newer than the saved flags.
	view := h.Trial()
	if err := view.WriteFiles(ctx, forKubelet); err != nil {
		return nil, nil, err
	}
	flags, err := withoutRefusedFlags(ctx, view)
	if flags != nil {
		forKubelet = slices.Concat(flags, slices.DeleteFunc(forKubelet, func(file host.File) bool { return file.Path == kubelet.FlagsFile }))
	}
	return forKubelet, others, err
}

// fitsItsKey is false for a saved certificate whose key a renewal has replaced since.
func fitsItsKey(h *host.Host, cert host.File) bool {
	chain, certErr := pki.ParseCerts(cert.Data)
	key, keyErr := pki.ReadKey(h, strings.TrimSuffix(cert.Path, ".crt")+".key")
	return certErr == nil && keyErr == nil && pki.KeyFits(key, chain[0])
}

// isUpgradedEtcd reports whether saved is etcd's manifest, and a newer etcd may have taken that one's place.
func (c *change) isUpgradedEtcd(ctx context.Context, h *host.Host, saved host.File) bool {
	if saved.Path != manifest.Path(release.Etcd) {
		return false
	}
	before, beforeErr := manifest.Parse(saved.Data)
	now, nowErr := manifest.Read(h, release.Etcd)
	if beforeErr != nil || nowErr != nil || !newerEtcd(now, before) {
		return false
	}
	running, err := rollout.Running(ctx, h, c.node, release.Etcd)
	return c.saved.EtcdStarted || err != nil || running == nil || running.Created.After(c.saved.Created)
}

// apply is a rollout that goes back if it fails.
func (c *change) apply(ctx context.Context, h *host.Host, swap rollout.Rollout) error {
	return c.orRollBack(ctx, h, c.forward(ctx, h, swap))
}

// forward is a rollout that notes, whatever its outcome, whether the etcd of this change has served.
func (c *change) forward(ctx context.Context, h *host.Host, swap rollout.Rollout) error {
	failure := swap.Apply(ctx, h)
	if c.saved == nil || h.DryRun() {
		return failure
	}
	ctx = context.WithoutCancel(ctx)
	running, unknown := rollout.Running(ctx, h, c.node, release.Etcd)
	// If the runtime cannot say which etcd serves, it is safer to take it for the new one.
	mayBeNew := unknown != nil || running != nil && !running.Created.Before(c.saved.Created)
	probe, err := health.For(h, release.Etcd)
	if err != nil || !mayBeNew || probe.Check(ctx) != nil {
		return failure
	}
	c.saved.EtcdStarted = true
	return cmp.Or(failure, c.saved.Mark(ctx, h, c.saved.State))
}
