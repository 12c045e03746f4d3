//go:build e2e && full

package e2e

import (
	"fmt"
	"slices"
	"strings"

	"slipway/test/lab"
	"slipway/test/labtest"
)

const randomEncryption = "{name: encryption-provider-config, value: /keys/config}"

// randomCommand is a command that is ready to run.
type randomCommand struct {
	kind, detail string
	host         *labtest.Host
	args         []string
	// points is roughly how many kill points it passes.
	points int
	// mayFail means that the cluster's state, or the command itself, is a reason to refuse it or to go back.
	mayFail bool
	// done, unless nil, is called after a success.
	done func()
}

// randomBackup is the last backup, and how much had been acknowledged before it began.
type randomBackup struct {
	host            *labtest.Host
	archive         string
	secrets, writes int
}

func randomConfig(apiServerArgs, more string) string {
	return kubeadmDocument("ClusterConfiguration", fmt.Sprintf(`controlPlaneEndpoint: 10.77.0.200:6443
networking: {podSubnet: %s}
apiServer: {extraArgs: [%s], extraVolumes: [{name: keys, hostPath: /srv/keys, mountPath: /keys}]}
%s`, lab.PodSubnet, apiServerArgs, more))
}

// anyCommand favours a join, so that most steps meet three members.
func (r *randomRun) anyCommand() randomCommand {
	members := r.members()
	outside := slices.DeleteFunc(slices.Clone(r.hosts), func(host *labtest.Host) bool { return slices.Contains(members, host) })
	switch roll := r.random.IntN(12); {
	case roll < 6 && len(outside) > 0:
		return r.join(pick(r, outside...), pick(r, members...))
	case roll == 11 && len(members) > 1:
		return r.reset(pick(r, members...))
	}
	return r.routineCommand(pick(r, members...))
}

// routineCommand leaves the members as they are.
func (r *randomRun) routineCommand(host *labtest.Host) randomCommand {
	return pick(r, r.upgrade, r.upgrade, r.reconfigure, r.reconfigure, r.renew, r.backUp)(host)
}

// versions says whether the host, and the cluster's config, are at the new version.
func (r *randomRun) versions(host *labtest.Host) (hostIsNew, configIsNew bool) {
	stored := r.kubectl(host, "-n", "kube-system", "get", "configmap", "kubeadm-config", "-o", "yaml")
	return strings.Contains(host.ReadFile(apiServerManifest), ":v"+randomNew), strings.Contains(stored, "v"+randomNew)
}

func (r *randomRun) upgrade(host *labtest.Host) randomCommand {
	command := randomCommand{kind: "upgrade", host: host, points: 50}
	switch hostIsNew, configIsNew := r.versions(host); {
	case !hostIsNew && configIsNew:
		command.args = []string{"slipway", "upgrade", "node"}
	case hostIsNew && r.random.IntN(3) > 0:
		// A node that has joined or been restored since has nothing to go back to.
		command.args, command.mayFail = []string{"slipway", "upgrade", "rollback", "--yes"}, true
	case hostIsNew && configIsNew:
		command.args = []string{"slipway", "upgrade", "apply", randomOld, "--force"}
	default:
		// API servers of two versions are a reason to refuse.
		command.args = []string{"slipway", "upgrade", "apply", randomNew, "--yes"}
		command.mayFail = slices.ContainsFunc(r.members(), func(other *labtest.Host) bool {
			return strings.Contains(other.ReadFile(apiServerManifest), ":v"+randomNew)
		})
	}
	return command
}

func (r *randomRun) reconfigure(host *labtest.Host) randomCommand {
	hostIsNew, configIsNew := r.versions(host)
	command := randomCommand{kind: "reconfigure", host: host, args: []string{"slipway", "reconfigure", "--yes"}, points: 30, mayFail: hostIsNew != configIsNew}
	value, config := 100+r.random.IntN(900), ""
	switch command.detail = pick(r, " as stored", " the API server", " etcd", " a scheduler that fails", " without encryption"); command.detail {
	case " as stored":
		return command
	case " the API server":
		config = randomConfig(fmt.Sprintf("%s, {name: event-ttl, value: %dm}", randomEncryption, value), "")
	case " etcd":
		config = randomConfig(randomEncryption, fmt.Sprintf(`etcd: {local: {extraArgs: [{name: max-txn-ops, value: "%d"}]}}`, 128+value))
	case " a scheduler that fails":
		config, command.mayFail = randomConfig(fmt.Sprintf("%s, {name: event-ttl, value: %dm}", randomEncryption, value), "scheduler: {"+bogusFlag+"}"), true
	default:
		config, command.mayFail = randomConfig("", ""), true
	}
	path := fmt.Sprintf("/root/%d.yaml", value)
	host.WriteFile(path, config)
	command.args = append(command.args, "--config", path)
	return command
}

func (r *randomRun) renew(host *labtest.Host) randomCommand {
	return randomCommand{kind: "renew", host: host, args: []string{"slipway", "certs", "renew", "all", "--restart"}, points: 60}
}

func (r *randomRun) backUp(host *labtest.Host) randomCommand {
	backup := &randomBackup{host: host, secrets: len(r.secrets), writes: len(r.writer.Writes().Acknowledged)}
	return randomCommand{kind: "backup", host: host, args: []string{"slipway", "backup", "create", backupPath, "--yes"}, points: 3, done: func() {
		backup.archive, r.backup = host.ReadFile(backupPath), backup
	}}
}

func (r *randomRun) join(host, member *labtest.Host) randomCommand {
	r.kubectl(member, "delete", "node", host.Name(), "--ignore-not-found")
	member.Must("slipway", "init", "phase", "upload-certs", "--upload-certs", "--certificate-key", labtest.CertificateKey)
	printed := member.Must("slipway", "token", "create", "--print-join-command")
	return randomCommand{kind: "join", host: host, args: host.JoinCommand("slipway", printed, "--control-plane", "--certificate-key", labtest.CertificateKey), points: 100}
}

func (r *randomRun) reset(host *labtest.Host) randomCommand {
	return randomCommand{kind: "reset", host: host, args: []string{"slipway", "reset", "--force"}, points: 50}
}

// restore must be refused beside a live member. Half of the time the others are then reset, and it goes ahead.
func (r *randomRun) restore() {
	backup := r.backup
	backup.host.WriteFile(backupPath, backup.archive)
	command := randomCommand{kind: "restore", host: backup.host, args: []string{"slipway", "backup", "restore", backupPath, "--roll-back", "--yes"}, points: 120}
	others := slices.DeleteFunc(r.members(), func(host *labtest.Host) bool { return host == backup.host })
	if len(others) > 0 {
		result := command.host.Run(command.args...)
		wantRefusal(r.t, result, "still answer")
		if r.judge(command, result, true); r.random.IntN(2) == 0 {
			return
		}
	}
	for _, host := range others {
		reset := r.reset(host)
		r.judge(reset, host.Run(reset.args...), false)
	}
	r.killAndRepeat(command)
	for _, name := range r.writer.Writes().Acknowledged[backup.writes:] {
		r.forgiven[name] = true
	}
	r.secrets = r.secrets[:backup.secrets]
}
