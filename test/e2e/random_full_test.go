//go:build e2e && full

package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"slipway/test/labtest"
)

var (
	randomSeed  = flag.Uint64("random.seed", 1, "picks the steps of the first sequence of TestRandomSteps")
	randomRuns  = flag.Uint64("random.runs", 1, "how many sequences it runs, each with the next seed")
	randomSteps = flag.Int("random.steps", 20, "how many steps a sequence has")
)

// The two versions share a minor of etcd, so that a node can join at either, in any order.
const randomOld, randomNew = "1.32.3", "1.33.4"

// randomRun is three control-plane machines, and what their cluster must hold.
type randomRun struct {
	t      *testing.T
	random *rand.Rand
	hosts  []*labtest.Host
	writer *labtest.Writer
	// secrets have been acknowledged. Each has its name as its value.
	secrets []string
	// forgiven are the writes that came after a backup which has been restored.
	forgiven map[string]bool
	backup   *randomBackup
	// history has a line for each command, and outcomes counts them by kind and result.
	history  []string
	outcomes map[string]int
}

// TestRandomSteps takes seeded steps, and checks the rules of random_rules_full_test.go after each.
func TestRandomSteps(t *testing.T) {
	t.Parallel()
	for seed := *randomSeed; seed < *randomSeed+*randomRuns; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { takeRandomSteps(t, seed) })
	}
}

func takeRandomSteps(t *testing.T, seed uint64) {
	l := labtest.New(t)
	r := &randomRun{t: t, random: rand.New(rand.NewPCG(seed, 0)), forgiven: map[string]bool{}, outcomes: map[string]int{}}
	defer func() {
		t.Logf("seed %d:\n%s\n%v", seed, strings.Join(r.history, "\n"), r.outcomes)
	}()
	for number := 1; number <= 3; number++ {
		host := killableNode(t, l, number, randomOld, randomNew)
		host.WriteFile("/srv/keys/config", backupEncryption)
		r.hosts = append(r.hosts, host)
	}
	first := r.hosts[0]
	first.WriteFile("/root/first.yaml", randomConfig(randomEncryption, "kubernetesVersion: v"+randomOld))
	cluster := l.InitHA("slipway", r.hosts, "--config", "/root/first.yaml")
	cluster.JoinControlPlane("slipway", r.hosts[1])
	cluster.JoinControlPlane("slipway", r.hosts[2])
	r.writer = first.StartWriter()

	for step := 1; step <= *randomSteps && !t.Failed(); step++ {
		r.note("step %d", step)
		r.step()
		r.checkRules(step)
	}
	t.Log(r.writer.Stop())
}

func (r *randomRun) note(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	r.history = append(r.history, line)
	if testing.Verbose() {
		r.t.Log(time.Now().Format(time.TimeOnly), line)
	}
}

func pick[T any](r *randomRun, choices ...T) T { return choices[r.random.IntN(len(choices))] }

// members are the hosts that are part of the cluster.
func (r *randomRun) members() []*labtest.Host {
	return slices.DeleteFunc(slices.Clone(r.hosts), func(host *labtest.Host) bool { return !host.Exists(etcdManifest) })
}

func (r *randomRun) step() {
	switch roll := r.random.IntN(20); {
	case roll < 2:
		r.crash(pick(r, r.members()...))
	case roll < 3 && r.backup != nil:
		r.restore()
	case roll < 8:
		r.together(r.anyCommand(), r.routineCommand(pick(r, r.members()...)))
	case roll < 15:
		r.killAndRepeat(r.anyCommand())
	default:
		command := r.anyCommand()
		r.judge(command, command.host.Run(command.args...), command.mayFail)
	}
}

// crash kills a process or the whole machine between two commands.
func (r *randomRun) crash(host *labtest.Host) {
	victim := pick(r, "etcd", "kube-apiserver", "kubelet", "the power")
	r.note("  %s loses %s", host.Name(), victim)
	r.outcomes["crash"]++
	if victim == "the power" {
		host.PowerOff()
		host.PowerOn()
		return
	}
	host.Must("pkill", "-KILL", "-x", victim)
}

// together runs two commands at once. Either may lose to the other, but a join or a reset must then be possible.
func (r *randomRun) together(a, b randomCommand) {
	r.note("  at once:")
	first, second := a.host.Start(a.args...), b.host.Start(b.args...)
	resultA, resultB := first.Wait(), second.Wait()
	r.judge(a, resultA, true)
	r.judge(b, resultB, true)
	if resultA.Code != 0 && (a.kind == "join" || a.kind == "reset") {
		r.awaitQuorum(a.host)
		r.judge(a, a.host.Run(a.args...), false)
	}
}

// killAndRepeat kills a command at one of its changes, and runs it again. While three members make that safe,
// another node may get a command in between.
func (r *randomRun) killAndRepeat(command randomCommand) {
	others := slices.DeleteFunc(r.members(), func(host *labtest.Host) bool { return host == command.host })
	command.host.WriteFile(killLog, "")
	result, points := runUntilKill(command.host, 1+r.random.IntN(command.points), command.args)
	mayFail := command.mayFail
	if result.Code == killedCode {
		r.note("  %s: %s: killed %s", command.host.Name(), command.kind, points[len(points)-1])
		r.outcomes[command.kind+" killed"]++
		if len(others) == 2 && command.kind != "restore" {
			r.awaitQuorum(command.host)
			if r.random.IntN(3) == 0 {
				between := r.routineCommand(pick(r, others...))
				r.judge(between, between.host.Run(between.args...), true)
				r.awaitQuorum(command.host)
				mayFail = mayFail || command.kind == "upgrade" || command.kind == "reconfigure"
			}
		}
		result = command.host.Run(command.args...)
	}
	r.judge(command, result, mayFail)
}

// judge notes the result. With mayFail it takes an error for a refusal, or for a change that went back.
func (r *randomRun) judge(command randomCommand, result labtest.Result, mayFail bool) {
	outcome := "done"
	if result.Code != 0 {
		outcome = "refused"
	}
	r.outcomes[command.kind+" "+outcome]++
	r.note("  %s: %s%s: %s in %s", command.host.Name(), strings.Join(command.args[1:min(len(command.args), 5)], " "), command.detail, outcome, result.Duration.Round(time.Second))
	if result.Duration > time.Minute {
		r.t.Log(result)
	}
	switch {
	case result.Code == 0 && command.done != nil:
		command.done()
	case result.Code == 1 && mayFail:
		r.note("    %.400s", strings.Join(strings.Fields(result.Stderr[max(strings.LastIndex(result.Stderr, "error"), 0):]), " "))
	case result.Code != 0:
		r.t.Fatalf("%s: %s", command.host.Name(), result)
	}
}
