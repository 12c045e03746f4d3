// Package cri talks to the container runtime through its CRI socket.
package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/samber/lo"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
)

const (
	callTimeout    = 20 * time.Second
	idleTimeout    = 5 * time.Second
	maxMessageSize = 16 << 20
)

// changes matches the calls that change something.
var changes = regexp.MustCompile(`/(Pull|Stop|Remove)\w+$`)

var knownSockets = []string{api.DefaultCRISocket, "unix:///var/run/crio/crio.sock", "unix:///var/run/cri-dockerd.sock"}

// Detect returns the socket of the one runtime that is running, or containerd's if none is.
func Detect(h *host.Host) (string, error) {
	answering := lo.Filter(knownSockets, func(socket string, _ int) bool {
		conn, err := net.DialTimeout("unix", socketPath(h, socket), time.Second)
		return err == nil && conn.Close() == nil
	})
	if len(answering) < 2 {
		return lo.FirstOr(answering, api.DefaultCRISocket), nil
	}
	return "", report.WithFix(fmt.Errorf("several container runtimes are running: %s", strings.Join(answering, ", ")),
		"choose one with --cri-socket or nodeRegistration.criSocket")
}

// Runtime calls a container runtime.
type Runtime struct {
	Socket  string
	service runtimeapi.RuntimeServiceClient
	images  runtimeapi.ImageServiceClient
}

// At does not wait for the runtime: the first call shows whether it answers. The connection ends by itself when idle.
func At(h *host.Host, socket string) *Runtime {
	r := &Runtime{Socket: socket}
	// Only a malformed target is an error here, and this one is constant.
	conn, _ := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socketPath(h, socket))
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
		grpc.WithIdleTimeout(idleTimeout), grpc.WithUnaryInterceptor(r.call),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	r.service, r.images = runtimeapi.NewRuntimeServiceClient(conn), runtimeapi.NewImageServiceClient(conn)
	return r
}

// call bounds a question, and names the runtime in its error. A change has the bound that its caller gives it.
func (r *Runtime) call(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if changes.MatchString(method) {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := invoke(ctx, method, request, reply, conn, options...); err != nil {
		return r.failed(err)
	}
	return nil
}

// Ping reports whether the runtime answers and says that it is ready.
func (r *Runtime) Ping(ctx context.Context) error {
	response, err := r.service.Status(ctx, &runtimeapi.StatusRequest{})
	for _, condition := range response.GetStatus().GetConditions() {
		if condition.GetType() == runtimeapi.RuntimeReady && !condition.GetStatus() {
			return r.failed(fmt.Errorf("not ready: %s", condition.GetMessage()))
		}
	}
	return err
}

func (r *Runtime) failed(err error) error {
	// gRPC buries the reason for a failed connection under three layers of its own.
	if _, reason, found := strings.Cut(err.Error(), ": connect: "); found {
		cause := errors.New(strings.TrimSuffix(reason, `"`))
		if cause.Error() == fs.ErrPermission.Error() {
			cause = fs.ErrPermission
		}
		return fmt.Errorf("cannot connect to the container runtime at %s: %w", r.Socket, cause)
	}
	return fmt.Errorf("container runtime at %s: %w", r.Socket, err)
}

func socketPath(h *host.Host, socket string) string {
	return h.Path(strings.TrimPrefix(socket, "unix://"))
}

// Image returns nil for one that the runtime lacks.
func (r *Runtime) Image(ctx context.Context, name string) (*runtimeapi.Image, error) {
	response, err := r.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	return response.GetImage(), err
}

// ImageID returns "" for an image that the runtime lacks, or if it does not answer.
func (r *Runtime) ImageID(ctx context.Context, name string) string {
	image, _ := r.Image(ctx, name)
	return image.GetId()
}

// Pull fetches an image.
func (r *Runtime) Pull(ctx context.Context, h *host.Host, image string) error {
	return h.Apply(ctx, host.Change{Verb: host.Pull, Target: image}, func() error {
		_, err := r.images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	})
}

// RemoveImage deletes an image under all its names.
func (r *Runtime) RemoveImage(ctx context.Context, h *host.Host, image string) error {
	return h.Apply(ctx, host.Change{Verb: host.Remove, Target: "the image " + image}, func() error {
		_, err := r.images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: image}})
		return err
	})
}
