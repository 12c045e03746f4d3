package cri

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/app/base/host"
	"slipway/app/base/report"
)

// startingPod has a container that is starting until a given time, and then runs until it is stopped.
type startingPod struct {
	runtimeapi.RuntimeServiceClient
	started time.Time
	stopErr error
	stopped bool
}

func (p *startingPod) StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest, ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error) {
	p.stopped = time.Now().After(p.started)
	return nil, p.stopErr
}

func (p *startingPod) RemovePodSandbox(context.Context, *runtimeapi.RemovePodSandboxRequest, ...grpc.CallOption) (*runtimeapi.RemovePodSandboxResponse, error) {
	if !p.stopped {
		return nil, errors.New("container is in starting state")
	}
	return nil, nil
}

func TestRemove(t *testing.T) {
	for name, test := range map[string]struct {
		starting, within time.Duration
		stopErr          error
		want             string
	}{
		"a start under way is sat out": {starting: 3 * time.Second, within: 4 * time.Second},
		"one that hangs is named":      {starting: time.Hour, within: busyTimeout + time.Second, want: "starting state"},
		"a failed stop is not retried": {stopErr: errors.New("no network plugin"), want: "no network plugin"},
	} {
		synctest.Test(t, func(t *testing.T) {
			begin := time.Now()
			runtime := &Runtime{service: &startingPod{started: begin.Add(test.starting), stopErr: test.stopErr}}
			err := runtime.Remove(t.Context(), host.New(t.TempDir(), report.Discard()), Pod{Name: "etcd-node1"})
			if (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) || time.Since(begin) > test.within {
				t.Errorf("%s: got %v after %s", name, err, time.Since(begin))
			}
		})
	}
}

// endingPod fails the first request to stop it, as containerd does when the container ends at that moment.
type endingPod struct {
	startingPod
	stops int
}

func (p *endingPod) stop() error {
	if p.stops++; p.stops == 1 {
		return errors.New("failed to stop container: ttrpc: closed: unknown")
	}
	return nil
}

func (p *endingPod) StopContainer(context.Context, *runtimeapi.StopContainerRequest, ...grpc.CallOption) (*runtimeapi.StopContainerResponse, error) {
	return &runtimeapi.StopContainerResponse{}, p.stop()
}

func (p *endingPod) StopPodSandbox(context.Context, *runtimeapi.StopPodSandboxRequest, ...grpc.CallOption) (*runtimeapi.StopPodSandboxResponse, error) {
	err := p.stop()
	p.stopped = err == nil
	return &runtimeapi.StopPodSandboxResponse{}, err
}

func TestAContainerThatEndsWhileItIsStopped(t *testing.T) {
	h := host.New(t.TempDir(), report.Discard())
	container, pod := &endingPod{}, &endingPod{}
	if err := (&Runtime{service: container}).Stop(t.Context(), h, Container{}, 0); err != nil || container.stops != 2 {
		t.Errorf("Stop gave %v after %d requests", err, container.stops)
	}
	if err := (&Runtime{service: pod}).Remove(t.Context(), h, Pod{}); err != nil || pod.stops != 2 {
		t.Errorf("Remove gave %v after %d requests", err, pod.stops)
	}
}
