package diagnose

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"slipway/api/release"
	"slipway/app/base/report"
	"slipway/app/base/wait"
)

const (
	etcd      = release.Etcd
	apiServer = release.APIServer
	scheduler = release.Scheduler

	badFlag = "Error: unknown flag: --request-timeout-typo"
	syncing = `"Error syncing pod, skipping" pod="kube-system/etcd-node1" err=`
)

var (
	noEtcd     = klog("F", "Error creating leases: context deadline exceeded")
	noConfig   = klog("E", `"command failed" err="open /etc/kubernetes/pki/ca.crt: no such file or directory"`)
	lateDeath  = klog("I", `"Started kubelet"`) + "\n" + klog("E", `"Failed to start ContainerManager" err="root container does not exist"`)
	healthy    = func(c release.Component, from float64) run { return run{of: c, from: from, to: forever} }
	crashingAt = func(c release.Component, log string, lasts float64, starts ...float64) (runs []run) {
		for _, from := range starts {
			runs = append(runs, run{of: c, from: from, to: from + lasts, exit: 1, log: log})
		}
		return runs
	}
)

func TestCertainFailures(t *testing.T) {
	for name, test := range map[string]struct {
		script
		scope   []release.Component
		by      float64
		culprit release.Component
		says    string
	}{
		"bad flag": {script{runs: crashingAt(scheduler, badFlag, 0.2, 1.5, 2.5, 14)}, []release.Component{scheduler}, 3, scheduler, "scheduler.extraArgs"},
		"first crash unseen": {script{runs: crashingAt(scheduler, badFlag, 0.1, 1.1, 1.6, 14)},
			[]release.Component{scheduler}, 2, scheduler, badFlag},
		"etcd before the API server": {script{runs: append(crashingAt(apiServer, noEtcd, 0.1, 1, 2), crashingAt(etcd, "panic: bad page", 0.1, 3, 4)...)},
			[]release.Component{apiServer, etcd}, 5, etcd, "bad page"},
		"cause outside the scope": {script{runs: append(crashingAt(apiServer, noEtcd, 20, 1, 22), crashingAt(etcd, "panic: bad page", 0.1, -0.5)...)},
			[]release.Component{apiServer}, 42, etcd, "bad page"},
		"etcd runs but is never reached": {script{runs: append(crashingAt(apiServer, noEtcd, 20, 1, 22), healthy(etcd, 1.1))},
			[]release.Component{etcd, apiServer}, 42, apiServer, "Error creating leases"},
		"missing image": {script{kubeletLog: []logged{{1, syncing + `"ErrImagePull: connection refused"`}, {2, syncing + `"ImagePullBackOff"`}}},
			[]release.Component{etcd}, 5, etcd, "ErrImagePull"},
		"mount that keeps failing": {script{kubeletLog: []logged{
			{1, `MountVolume.SetUp failed for volume "a" pod "etcd-node1"`}, {4.5, `MountVolume.SetUp failed for volume "a" pod "etcd-node1"`},
		}}, []release.Component{etcd}, 5, etcd, "etcd.local.extraVolumes"},
		"refused manifest": {script{kubeletLog: []logged{{1, `"Could not process manifest file" path="/etc/kubernetes/manifests/etcd.yaml"`}}},
			[]release.Component{etcd}, 5, etcd, "Could not process"},
		"kubelet refuses to start":  {script{kubeletRuns: crashingAt("", noConfig, 0.2, 0.1, 10.4)}, nil, 1, release.Kubelet, "The kubelet is not running"},
		"kubelet keeps dying later": {script{kubeletRuns: crashingAt("", lateDeath, 0.5, 0.1, 10.7)}, nil, 12, release.Kubelet, "ContainerManager"},
		"kubelet is stopped":        {script{kubeletRuns: []run{{from: -1, to: 0.5}}}, nil, 7, release.Kubelet, "is stopped"},
		"runtime before kubelet": {script{runtimeUp: forever, kubeletRuns: crashingAt("", noConfig, 0.2, 0.1)},
			nil, 7, Runtime, "containerd is stopped"},
	} {
		problem := test.play(test.scope...)
		if problem == nil {
			t.Errorf("%s: not noticed", name)
			continue
		}
		text := fmt.Sprint(problem.Err, problem.Evidence, problem.Fix)
		if problem.Component != test.culprit || test.clock > test.by || !strings.Contains(text, test.says) {
			t.Errorf("%s: at second %v blamed %s with %q; want %s and %q by second %v", name, test.clock, problem.Component, text, test.culprit, test.says, test.by)
		}
	}
}

func TestNoFalseAlarm(t *testing.T) {
	for name, s := range map[string]script{
		"slow start":             {runs: []run{healthy(etcd, 100), healthy(apiServer, 110)}},
		"API server before etcd": {runs: append(crashingAt(apiServer, noEtcd, 20, 1, 22, 53), healthy(etcd, 70), healthy(apiServer, 93))},
		"one crash that heals":   {runs: append(crashingAt(etcd, "panic: once", 0.2, 1), healthy(etcd, 12))},
		"etcd opens its database slowly": {
			etcdOpens: 100, runs: append(crashingAt(apiServer, noEtcd, 20, 1, 22, 53), healthy(etcd, 1), healthy(apiServer, 113))},
		"quick crashes for lack of a peer": {
			runs: append(crashingAt(apiServer, klog("F", "dial tcp: connection refused"), 0.2, 1, 2, 13), healthy(etcd, 1), healthy(apiServer, 34))},
		"crashes before Since": {runs: append(crashingAt(etcd, badFlag, 0.2, -9, -8), healthy(etcd, 20))},
		"the old pod crashes once more": {runs: []run{
			{etcd, -9, -8, 1, badFlag, -10}, {etcd, 0.2, 0.4, 1, badFlag, -10}, healthy(etcd, 12)}},
		"the old pod is stopped": {runs: []run{{etcd, -500, 2, 137, "", -500}, healthy(etcd, 25)}},
		"a race in the runtime": {runs: []run{healthy(etcd, 16)},
			kubeletLog: []logged{{1, syncing + `"CreateContainerError: no running task found"`}}},
		"a pull that times out once": {runs: []run{healthy(etcd, 50)},
			kubeletLog: []logged{{10, syncing + `"ErrImagePull: i/o timeout"`}, {45, syncing + `"ImagePullBackOff"`}}},
		"the API is down":               {kubeletLog: []logged{{1, `"Failed creating a mirror pod" err="invalid" pod="kube-system/etcd-node1"`}}},
		"kubelet had no config earlier": {kubeletRuns: append(crashingAt("", noConfig, 0.2, -1), healthy("", 9.2))},
		"kubelet's file came since": {kubeletRuns: append(crashingAt("", noConfig, 0.2, 0.1), healthy("", 10.4)),
			written: map[string]float64{"/etc/kubernetes/pki/ca.crt": 0.2}},
		"kubelet dies once":    {kubeletRuns: append(crashingAt("", lateDeath, 0.5, 0.1), healthy("", 10.7))},
		"kubelet is restarted": {kubeletRuns: []run{{from: -1, to: 2}, {from: 4, to: 9}, healthy("", 9.5)}},
		"runtime is restarted": {runtimeDown: 2.5, runtimeUp: 8.1},
	} {
		if problem := s.play(etcd, apiServer); problem != nil {
			t.Errorf("%s: at second %v: %v %q", name, s.clock, problem.Err, problem.Evidence)
		}
	}
}

func TestHealthyNodeCostsNoJournalRead(t *testing.T) {
	s := script{runs: []run{healthy(etcd, 1), healthy(apiServer, 1.5)}}
	if problem := s.play(etcd, apiServer); problem != nil || s.journalReads != 0 {
		t.Errorf("got %v after %d reads of the journal", problem, s.journalReads)
	}
}

func TestCertainFailureCancelsTheWait(t *testing.T) {
	s := script{clock: 5, runs: crashingAt(etcd, badFlag, 0.2, 1, 2)}
	err := s.watcher(etcd).during(t.Context(), time.Millisecond, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
	if failure, is := errors.AsType[*report.Failure](err); !is || failure.Evidence[0] != badFlag {
		t.Errorf("got %v", err)
	}
}

func TestWaitThatEndsByItself(t *testing.T) {
	s := script{clock: 240, runs: []run{{of: etcd, from: 1, to: forever, log: klog("E", "no leader")}}}
	end := func(err error) error {
		return s.watcher(etcd).during(t.Context(), time.Hour, func(context.Context) error { return err })
	}
	for _, err := range []error{nil, errors.New("a cause of its own")} {
		if got := end(err); got != err { //nolint:errorlint // It must not even be wrapped.
			t.Errorf("%v became %v", err, got)
		}
	}
	err := end(wait.ErrTimeout)
	if failure, is := errors.AsType[*report.Failure](err); !is || !errors.Is(err, wait.ErrTimeout) || failure.Evidence[0] != "no leader" {
		t.Errorf("a timeout became %v", err)
	}
}

func TestOnlyAnExitThatExplainsThePresentIsQuoted(t *testing.T) {
	crash := crashingAt(scheduler, badFlag, 0.2, 5)
	for name, test := range map[string]struct {
		script
		quoted bool
	}{
		"nothing has changed since": {script{runs: crash}, true},
		"the kubelet is newer":      {script{runs: crash, kubeletRuns: []run{{from: 19, to: forever}}}, false},
		"the manifest is newer":     {script{runs: crash, written: map[string]float64{"/etc/kubernetes/manifests/kube-scheduler.yaml": 19}}, false},
	} {
		w := test.watcher(scheduler)
		test.clock, w.thorough = 20, true
		if problems := w.look(t.Context()); len(problems) != 1 || (problems[0].Evidence != nil) != test.quoted {
			t.Errorf("%s: got %v", name, problems)
		}
	}
}
