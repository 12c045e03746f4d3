package converge

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/converge/rollout"
	"slipway/app/machine/manifest"
	"slipway/app/saved/checkpoint"
)

// kept names the parts of a change that stay when the rest goes back, because stored data may depend on them.
type kept struct{ etcd, encryption bool }

// rollbackPlan is what takes a node back to its checkpoint.
type rollbackPlan struct {
	swap rollout.Rollout
	pods []Replacement
	// kept is what the plan leaves as it is, although the checkpoint differs.
	kept kept
}

// OrRollBack returns the node to its checkpoint after a failure. An interrupt is no failure.
func (c *Change) OrRollBack(ctx context.Context, h *host.Host, failure error) error {
	if failure == nil || ctx.Err() != nil || c.Saved == nil || h.DryRun() {
		return failure
	}
	h.Log.Warnf("%v; going back to the saved files", failure)
	stayed, err := c.rollBack(ctx, h, kept{etcd: true, encryption: !c.apiServerCannotStart(failure)})
	if err != nil {
		return report.WithFix(fmt.Errorf("%w\ngoing back failed too: %v", failure, err), //nolint:errorlint // Only the first failure's evidence is quoted.
			"`slipway doctor` shows what is wrong now; slipway saved %s", c.Saved)
	}
	outcome := "back as it was"
	if stayed.encryption {
		outcome = "back, except for its encryption config"
	}
	return errors.Join(fmt.Errorf("the node is %s, and healthy; the change failed because %w", outcome, failure), c.Saved.Mark(ctx, h, checkpoint.RolledBack))
}

// RollBack restores the saved files and waits until the node is healthy. A newer etcd and a new
// encryption config stay, unless they are known never to have served.
func (c *Change) RollBack(ctx context.Context, h *host.Host) error {
	_, err := c.rollBack(ctx, h, kept{etcd: true, encryption: true})
	return err
}

// RollBackObjections lists why RollBack would refuse.
func (c *Change) RollBackObjections(ctx context.Context, h *host.Host) ([]Objection, error) {
	plan, err := c.planRollback(ctx, h, kept{etcd: true, encryption: true})
	return Objections(plan.pods, Data, Start), err
}

func (c *Change) rollBack(ctx context.Context, h *host.Host, keep kept) (kept, error) {
	plan, err := c.planRollback(ctx, h, keep)
	if err != nil {
		return keep, err
	}
	if err := c.Saved.Mark(ctx, h, checkpoint.RollingBack); err != nil {
		return keep, err
	}
	switch err = c.roll(ctx, h, plan.swap, plan.pods); {
	case err == nil:
		return plan.kept, c.finishRollback(ctx, h, plan.kept)
	case ctx.Err() != nil:
	case plan.kept.etcd && c.etcdCannotStart(ctx, h, err):
		h.Log.Infof("The new etcd does not start, so it goes back too")
		return c.rollBack(ctx, h, kept{encryption: keep.encryption})
	case plan.kept.encryption && c.apiServerCannotStart(err):
		h.Log.Infof("The API server does not start with the new encryption config, so that goes back too")
		return c.rollBack(ctx, h, kept{etcd: keep.etcd})
	case plan.kept.encryption:
		err = report.WithFix(err, "--%s has stayed, since Secrets may be stored with it; if that is the cause, repair its file and run this again", encryptionFlag)
	}
	return plan.kept, err
}

func (c *Change) finishRollback(ctx context.Context, h *host.Host, stayed kept) (err error) {
	if stayed.etcd {
		h.Log.Infof("Keeping the upgraded etcd, which cannot go back a version")
		c.Saved.EtcdStarted = true
	}
	if stayed.encryption {
		h.Log.Warnf("keeping the API server's --%s and its volumes, since Secrets may be stored with it by now; every API server needs it, "+
			"so see that the cluster's config has it", encryptionFlag)
	}
	for _, entry := range c.Saved.Files {
		h.DiscardDraft(entry.Path)
		if entry.Absent && slices.Contains(kubeletFiles, entry.Path) {
			err = errors.Join(err, h.RemoveFile(ctx, entry.Path))
		}
	}
	return err
}

func (c *Change) etcdCannotStart(ctx context.Context, h *host.Host, failure error) bool {
	return !c.Saved.EtcdStarted && !errors.Is(failure, wait.ErrTimeout) && rollout.Stopped(ctx, h, c.Node, release.Etcd)
}

// apiServerCannotStart is false after a timeout, since an API server takes writes before it is ready.
func (c *Change) apiServerCannotStart(failure error) bool {
	return c.apiServerUnused && !errors.Is(failure, wait.ErrTimeout) && report.Culprit(failure) == string(release.APIServer)
}

func (c *Change) planRollback(ctx context.Context, h *host.Host, keep kept) (plan rollbackPlan, err error) {
	forKubelet, saved, err := c.savedFiles(ctx, h)
	if err != nil {
		return plan, err
	}
	var files []host.File
	for _, file := range saved {
		if keep.etcd && c.isUpgradedEtcd(ctx, h, file) {
			plan.kept.etcd = true
			continue
		}
		if keep.encryption && file.Path == manifest.Path(release.APIServer) {
			if file, plan.kept.encryption, err = withPresentEncryption(h, file); err != nil {
				return plan, err
			}
		}
		files = append(files, file)
	}
	plan.swap = c.Rollout(forKubelet, files)
	plan.pods, err = replacementsIn(h, c.Node, files)
	for i, r := range plan.pods {
		// A newer etcd that may have served has been left out above.
		unusedEtcd := r.Component == release.Etcd && r.Now != nil && newerEtcd(r.Now, r.Next)
		plan.pods[i].neverServed = unusedEtcd || r.Component == release.APIServer && !keep.encryption
	}
	return plan, err
}
