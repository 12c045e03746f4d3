package node

import (
	"slices"
	"testing"

	"slipway/api/release"
	"slipway/app/machine/manifest"
	"slipway/app/saved/backup"
	"slipway/app/saved/checkpoint"
	"slipway/app/saved/unfinished"
	"slipway/internal/fixture"
)

func TestWhatAnUnfinishedCommandBlocks(t *testing.T) {
	const restoring = `{"formatVersion": 1, "backup": "id"}`
	commands := []string{"backup create", "backup restore", "certs renew all", "etcd member remove", "etcd recover", "init", "reconfigure", "reset", "upgrade apply phase preflight"}
	for name, test := range map[string]struct {
		files      map[string]string
		change     string
		operations int
		unreadable bool
		blocked    []string
	}{
		"nothing":                             {},
		"an init":                             {files: map[string]string{unfinished.Path: `{"formatVersion": 1, "command": "init"}`}, operations: 1},
		"an upgrade":                          {change: checkpoint.UpgradeNode, operations: 1, blocked: []string{"reconfigure"}},
		"a reconfiguration":                   {change: checkpoint.Reconfigure, operations: 1},
		"a finished restore":                  {files: map[string]string{backup.RecordPath: `{"formatVersion": 1, "backup": "id", "finished": true}`}},
		"a restore that has started the node": {files: map[string]string{backup.RecordPath: restoring, manifest.Path(release.APIServer): ""}, operations: 1},
		"a restore between its files": {files: map[string]string{backup.RecordPath: restoring}, operations: 1,
			blocked: []string{"backup create", "certs renew all", "etcd member remove", "etcd recover", "reconfigure", "upgrade apply phase preflight"}},
		"a recovery": {files: map[string]string{ParkedEtcdManifest: ""}, operations: 1,
			blocked: []string{"backup create", "etcd member remove", "reconfigure", "upgrade apply phase preflight"}},
		"a recovery that a restore has overtaken": {files: map[string]string{ParkedEtcdManifest: "", manifest.Path(release.Etcd): ""}},
		"a damaged record beside an upgrade":      {files: map[string]string{backup.RecordPath: "{"}, change: checkpoint.UpgradeApply, operations: 1, unreadable: true, blocked: []string{"reconfigure"}},
	} {
		h, _ := fixture.Host(t)
		for path, text := range test.files {
			fixture.Write(t, h, path, text)
		}
		if test.change != "" {
			fixture.Must(t, (&checkpoint.Checkpoint{Command: test.change}).Save(t.Context(), h, "test", nil, nil))
		}
		operations, err := Unfinished(h)
		blocked := slices.DeleteFunc(slices.Clone(commands), func(command string) bool { return CheckMayRun(h, command) == nil })
		if len(operations) != test.operations || (err != nil) != test.unreadable || !slices.Equal(blocked, test.blocked) {
			t.Errorf("%s: found %v and %v, and blocked %q", name, operations, err, blocked)
		}
	}
}
