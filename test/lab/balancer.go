package lab

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	backendDialTimeout = 500 * time.Millisecond
	// backendSilence is how long a backend may leave packets unanswered before
	// its clients are disconnected. A host without power closes nothing itself.
	backendSilence = 2 * time.Second
	// backendPenalty is how long a backend that could not be reached is tried last.
	backendPenalty = 5 * time.Second
)

// Balancer is a round-robin TCP load balancer in this process.
type Balancer struct {
	listener net.Listener
	dial     func(ctx context.Context, address string) (net.Conn, error)
	stop     context.CancelFunc
	relays   sync.WaitGroup

	mu       sync.Mutex
	backends []string // in the order of the next attempt
	failedAt map[string]time.Time
}

// Balance serves 10.77.0.200:6443, or [fd77::200]:6443 for IPv6, and passes each
// connection to a backend that accepts it. Backends need not be up yet.
func (l *Lab) Balance(family Family, backends ...string) (*Balancer, error) {
	var listener net.Listener
	if err := inNetns(l.site.switchNetns(), func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(family.address(balancerNumber), apiPort).String())
		return err
	}); err != nil {
		return nil, err
	}
	dialer := &net.Dialer{
		Timeout:         backendDialTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second},
		Control:         limitSilence,
	}
	return startBalancer(listener, backends, func(ctx context.Context, address string) (net.Conn, error) {
		return l.site.dial(ctx, dialer, "tcp", address)
	}), nil
}

func limitSilence(_, _ string, conn syscall.RawConn) error {
	var optionErr error
	err := conn.Control(func(fd uintptr) {
		optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(backendSilence.Milliseconds()))
	})
	return errors.Join(err, optionErr)
}

func startBalancer(listener net.Listener, backends []string, dial func(context.Context, string) (net.Conn, error)) *Balancer {
	ctx, stop := context.WithCancel(context.Background())
	b := &Balancer{listener: listener, dial: dial, stop: stop, backends: slices.Clone(backends), failedAt: map[string]time.Time{}}
	b.relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			b.relays.Go(func() { b.relay(ctx, client) })
		}
	})
	return b
}

// Endpoint is the balancer's address and port, for a controlPlaneEndpoint.
func (b *Balancer) Endpoint() string { return b.listener.Addr().String() }

// Close stops the balancer and ends its connections.
func (b *Balancer) Close() error {
	err := b.listener.Close()
	b.stop()
	b.relays.Wait()
	return err
}

func (b *Balancer) relay(ctx context.Context, client net.Conn) {
	defer func() { _ = client.Close() }()
	for _, address := range b.candidates() {
		backend, err := b.dial(ctx, address)
		if err != nil {
			b.penalize(address)
			continue
		}
		splice(ctx, client, backend)
		_ = backend.Close()
		return
	}
}

// splice copies both ways until either side or ctx ends.
func splice(ctx context.Context, a, b net.Conn) {
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		finish()
	}
	go forward(a, b)
	go forward(b, a)
	<-ctx.Done()
}

// candidates returns the backends in turn, with those that failed lately last.
func (b *Balancer) candidates() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	var sound, suspect []string
	for _, address := range b.backends {
		if time.Since(b.failedAt[address]) < backendPenalty {
			suspect = append(suspect, address)
		} else {
			sound = append(sound, address)
		}
	}
	if len(b.backends) > 1 {
		b.backends = slices.Concat(b.backends[1:], b.backends[:1])
	}
	return slices.Concat(sound, suspect)
}

func (b *Balancer) penalize(address string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt[address] = time.Now()
}
