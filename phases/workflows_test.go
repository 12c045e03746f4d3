package phases_test

import (
	"testing"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/phases"
	"slipway/phases/initialize"
	"slipway/phases/join"
	"slipway/phases/recovery"
	"slipway/phases/reset"
	"slipway/phases/restore"
	"slipway/phases/upgrade"
)

func TestEveryWorkflowCanBeOrdered(t *testing.T) {
	for _, list := range [][]phases.Phase{
		new(initialize.Init).Phases(), new(join.Join).Phases(), new(reset.Reset).Phases(), new(restore.Restore).Phases(),
		new(recovery.Recover).Phases(), new(upgrade.Upgrade).Phases(), (&upgrade.Upgrade{First: true}).Phases(),
	} {
		// The runner orders every phase, and panics at a wrong name or hangs at a cycle, even if none is to run.
		none := phases.Workflow{Selection: phases.Selection{Only: "none"}}
		if err := none.RunPhases(t.Context(), host.New(t.TempDir(), report.Discard()), list); err != nil {
			t.Error(err)
		}
		wantWork(t, list)
	}
}

func wantWork(t *testing.T, list []phases.Phase) {
	t.Helper()
	for _, phase := range list {
		if phase.Run == nil && phase.Sub == nil {
			t.Errorf("%s does nothing", phase.Name)
		}
		wantWork(t, phase.Sub)
	}
}
