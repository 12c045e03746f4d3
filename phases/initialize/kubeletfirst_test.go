package initialize

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/phases"
)

func TestWithKubeletFirstNothingStartsBeforeItsFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mutex sync.Mutex
		began := map[string]time.Time{}
		noting := func(path string) phases.Step {
			return func(context.Context, *host.Host) error {
				mutex.Lock()
				began[path] = time.Now()
				mutex.Unlock()
				time.Sleep(time.Second)
				return nil
			}
		}
		var s Init
		list := s.withKubeletFirst(s.Phases())
		for i, phase := range list {
			if phase.Run != nil {
				list[i].Run = noting(phase.Name)
			}
			for j, sub := range phase.Sub {
				phase.Sub[j].Run = noting(phase.Name + "/" + sub.Name)
			}
		}
		if err := s.RunPhases(t.Context(), host.New(t.TempDir(), report.Discard()), list); err != nil {
			t.Fatal(err)
		}
		wantOrder := func(paths ...string) {
			t.Helper()
			for i := 1; i < len(paths); i++ {
				if earlier := began[paths[i-1]]; earlier.IsZero() || !earlier.Before(began[paths[i]]) {
					t.Errorf("%s did not wait for %s", paths[i], paths[i-1])
				}
			}
		}
		for path := range began {
			switch {
			case slices.Contains(kubeletKeys, path):
				wantOrder("preflight", "mark-unfinished", path, "kubelet-start")
			case slices.Contains(etcdKeys, path):
				wantOrder("kubelet-start", path, "etcd/local")
			case phases.Below(path, "certs"), phases.Below(path, "kubeconfig"):
				wantOrder("kubelet-start", path, "control-plane/apiserver")
			case phases.Below(path, "control-plane"):
				wantOrder("kubelet-start", kubeletUp, "etcd/local", path, apiUp)
			}
		}
	})
}
