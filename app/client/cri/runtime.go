// Package cri talks to the container runtime through its CRI socket.
package cri

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"time"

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
	maxMessageSize = 16 << 20
)

var knownSockets = []string{api.DefaultCRISocket, "unix:///var/run/crio/crio.sock", "unix:///var/run/cri-dockerd.sock"}

// Detect returns the socket of the one runtime that is running, or containerd's if none is.
func Detect(h *host.Host) (string, error) {
	var answering []string
	for _, socket := range knownSockets {
		if conn, err := net.DialTimeout("unix", socketPath(h, socket), time.Second); err == nil {
			_ = conn.Close()
			answering = append(answering, socket)
		}
	}
	switch len(answering) {
	case 0:
		return api.DefaultCRISocket, nil
	case 1:
		return answering[0], nil
	}
	return "", report.WithFix(fmt.Errorf("several container runtimes are running: %s", strings.Join(answering, ", ")),
		"choose one with --cri-socket or nodeRegistration.criSocket")
}

// Runtime is a connection to a container runtime.
type Runtime struct {
	Socket  string
	conn    *grpc.ClientConn
	service runtimeapi.RuntimeServiceClient
	images  runtimeapi.ImageServiceClient
}

// Dial does not wait for the runtime: the first call shows whether it answers.
func Dial(h *host.Host, socket string) (*Runtime, error) {
	conn, err := grpc.NewClient("unix:"+socketPath(h, socket),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageSize)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.5, MaxDelay: time.Second},
			MinConnectTimeout: 5 * time.Second,
		}))
	if err != nil {
		return nil, fmt.Errorf("CRI socket %s: %w", socket, err)
	}
	return &Runtime{Socket: socket, conn: conn, service: runtimeapi.NewRuntimeServiceClient(conn), images: runtimeapi.NewImageServiceClient(conn)}, nil
}

// Close ends the connection.
func (r *Runtime) Close() { _ = r.conn.Close() }

// Ping reports whether the runtime answers and says that it is ready.
func (r *Runtime) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := r.service.Status(ctx, &runtimeapi.StatusRequest{})
	if err != nil {
		return r.failed(err)
	}
	for _, condition := range response.GetStatus().GetConditions() {
		if condition.GetType() == runtimeapi.RuntimeReady && !condition.GetStatus() {
			return r.failed(fmt.Errorf("not ready: %s", condition.GetMessage()))
		}
	}
	return nil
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
