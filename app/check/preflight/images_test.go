package preflight

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/api"
	"slipway/app/base/host"
)

// fakeRuntime is containerd 1.x with the systemd driver. An image's name says how its pull goes.
type fakeRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	runtimeapi.UnimplementedImageServiceServer
	mutex sync.Mutex
	pulls map[string]int
}

const fakeSocket = "unix:///s"

func serveRuntime(t *testing.T, h *host.Host) *fakeRuntime {
	t.Helper()
	listener, err := net.Listen("unix", h.Path("/s"))
	if err != nil {
		t.Fatal(err)
	}
	fake, server := &fakeRuntime{pulls: map[string]int{}}, grpc.NewServer()
	runtimeapi.RegisterRuntimeServiceServer(server, fake)
	runtimeapi.RegisterImageServiceServer(server, fake)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return fake
}

func (*fakeRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "1.7.0"}, nil
}

func (*fakeRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{Info: map[string]string{"config": `{"sandboxImage": "r/pause:1", "containerd": {"defaultRuntimeName": "runc",
		"runtimes": {"runc": {"runtimeType": "io.containerd.runc.v2", "options": {"SystemdCgroup": true}}}}}`}}, nil
}

func (*fakeRuntime) ImageStatus(_ context.Context, request *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	if strings.HasSuffix(request.GetImage().GetImage(), "present") {
		return &runtimeapi.ImageStatusResponse{Image: &runtimeapi.Image{}}, nil
	}
	return &runtimeapi.ImageStatusResponse{}, nil
}

func (f *fakeRuntime) PullImage(_ context.Context, request *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	image := request.GetImage().GetImage()
	switch f.pulls[image]++; {
	case strings.HasPrefix(image, "dead/"):
		return nil, errors.New("dial tcp: lookup dead: no such host")
	case strings.HasSuffix(image, "absent"):
		return nil, errors.New("not found")
	case strings.HasSuffix(image, "flaky") && f.pulls[image] == 1:
		return nil, errors.New("503 Service Unavailable")
	}
	return &runtimeapi.PullImageResponse{}, nil
}

func TestPulls(t *testing.T) {
	images := []string{"r/a:present", "r/b:flaky", "r/coredns:absent", "dead/c:1", "dead/d:1"}
	for _, test := range []struct {
		policy corev1.PullPolicy
		serial bool
		want   map[string]int
	}{
		{corev1.PullNever, true, nil},
		{corev1.PullIfNotPresent, true, map[string]int{"r/b:flaky": 2, "r/coredns:absent": 1, "dead/c:1": 1}},
		{corev1.PullAlways, false, map[string]int{"r/a:present": 1, "r/b:flaky": 2, "r/coredns:absent": 1, "dead/c:1": 1, "dead/d:1": 1}},
	} {
		h := newHost(t, nil)
		fake := serveRuntime(t, h)
		text := fmt.Sprint(Images(t.Context(), h, fakeSocket, images, test.policy, test.serial, nil))
		if !maps.Equal(fake.pulls, test.want) {
			t.Errorf("%s: pulled %v, want %v", test.policy, fake.pulls, test.want)
		}
		if test.want != nil && (strings.Count(text, "[ERROR ImagePull]") != 3 || !strings.Contains(text, "dns.imageRepository: r/coredns")) {
			t.Errorf("%s: got %s", test.policy, text)
		}
	}
}

func TestWhichPullsAreTriedAgain(t *testing.T) {
	for said, want := range map[string]struct {
		lasts  bool
		advice string
	}{
		"failed to copy: unexpected EOF":                                       {false, "what has been pulled is kept"},
		"stream error: stream ID 3; INTERNAL_ERROR":                            {false, "what has been pulled is kept"},
		"dial tcp 192.0.2.1:443: connect: connection refused":                  {false, "a way to the registry"},
		"tls: failed to verify certificate: x509: signed by unknown authority": {true, "certs.d/r.example)"},
		"code = NotFound desc = r.example/etcd:1: not found":                   {true, "does not have this image"},
		"reading manifest 1 in r.example/etcd: manifest unknown":               {true, "does not have this image"},
		"401 Unauthorized": {true, "credentials for r.example"},
		"write /var/lib/containerd/x: no space left on device": {true, "free some space"},
	} {
		err := errors.New(said)
		if advice := pullAdvice("r.example/etcd:1", err); lasts(err) != want.lasts || !strings.Contains(advice, want.advice) {
			t.Errorf("%s: lasts: %t, advice: %s", said, lasts(err), advice)
		}
	}
}

func TestRuntimeChecks(t *testing.T) {
	h := newHost(t, map[string]string{"/bin/systemctl": printing(unit)})
	serveRuntime(t, h)
	m := &machine{Node: newNode(t, "1.35.0")}
	m.Registration.CRISocket, m.settings = fakeSocket, plannedSettings(t, h, m.Node)
	expect(t, "CRI", m.checkRuntime(t.Context(), h), "")
	expect(t, "version", m.checkRuntimeVersion(t.Context(), h), "warning: containerd 1.7.0 cannot tell")
	expect(t, "same driver", m.checkCgroupDriver(t.Context(), h), "")
	m.Kubelet = api.Document(`{"cgroupDriver":"cgroupfs"}`)
	m.settings = plannedSettings(t, h, m.Node)
	expect(t, "other driver", m.checkCgroupDriver(t.Context(), h), "error: the kubelet's cgroup driver is cgroupfs")

	info, _ := m.runtimeInfo(t.Context(), h)
	expect(t, "same sandbox", sandboxMismatch(info, []string{"r/pause:1"}), "")
	expect(t, "other sandbox", sandboxMismatch(info, []string{"r/pause:2"}), "warning: the sandbox image of containerd is r/pause:1")
}

func TestImagesWithoutARuntime(t *testing.T) {
	h, images := newHost(t, nil), []string{"a.example/etcd:1"}
	if err := Images(t.Context(), h, api.DefaultCRISocket, images, corev1.PullIfNotPresent, true, nil); !strings.Contains(fmt.Sprint(err), "[ERROR ImagePull]") {
		t.Errorf("got %v", err)
	}
	dry := h.AsDryRun()
	if err := Images(t.Context(), dry, api.DefaultCRISocket, images, corev1.PullIfNotPresent, true, nil); err != nil || len(dry.Changes()) != 1 {
		t.Errorf("a dry run gave %v and the changes %v", err, dry.Changes())
	}
}
