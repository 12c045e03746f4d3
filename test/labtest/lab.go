// Package labtest gives a test its own hosts. Whatever goes wrong with the lab
// fails the test, so call its methods from the test's goroutine; Host.Start
// runs commands side by side.
package labtest

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"slipway/test/lab"
)

const (
	logLines    = 25
	logsTimeout = 30 * time.Second
)

// Lab is one test's site in the lab.
type Lab struct {
	*lab.Lab
	t testing.TB
}

// New marks t as parallel, and gives it a site of its own until it and its subtests end.
// Subtests must not call New again.
func New(t *testing.T) *Lab {
	t.Helper()
	t.Parallel()
	return Alone(t)
}

// Alone is New for a test that no other may run beside.
func Alone(t *testing.T) *Lab {
	t.Helper()
	site, err := hold(t).NewSite()
	check(t, err)
	t.Cleanup(func() {
		if err := site.Close(); err != nil {
			t.Errorf("take the site down: %v", err)
		}
	})
	return &Lab{Lab: site, t: t}
}

// run is the lab, which this process holds while any of its tests needs it.
var run struct {
	sync.Mutex
	lab   *lab.Lab
	tests int
}

func hold(t *testing.T) *lab.Lab {
	t.Helper()
	run.Lock()
	defer run.Unlock()
	if run.tests == 0 {
		opened, err := lab.Open(os.Stderr)
		check(t, err)
		run.lab = opened
	}
	run.tests++
	t.Cleanup(func() {
		run.Lock()
		defer run.Unlock()
		if run.tests--; run.tests == 0 {
			if err := run.lab.Close(); err != nil {
				t.Errorf("take the lab down: %v", err)
			}
		}
	})
	return run.lab
}

// Boot boots a host without the product, whose logs are printed if the test fails. A kubelet that would
// refuse this machine's cgroup v1 gets failCgroupV1: false in a drop-in.
func (l *Lab) Boot(number int, options ...lab.Option) *Host {
	l.t.Helper()
	host := l.boot(number, options)
	check(l.t, host.AllowCgroupV1(l.t.Context()))
	return host
}

func (l *Lab) boot(number int, options []lab.Option) *Host {
	l.t.Helper()
	host, err := l.Lab.Boot(l.t.Context(), number, append(options, lab.Thrifty())...)
	check(l.t, err)
	l.t.Cleanup(func() {
		if l.t.Failed() && host.Running() {
			l.t.Log(logsOf(host))
		}
	})
	return &Host{Host: host, lab: l.Lab, t: l.t}
}

// Node boots a host and installs the product and the pod network.
func (l *Lab) Node(number int, options ...lab.Option) *Host {
	l.t.Helper()
	return l.Boot(number, options...).equip()
}

// StockNode is Node without the drop-in, so that the kubelet has only the settings of its cluster.
func (l *Lab) StockNode(number int, options ...lab.Option) *Host {
	l.t.Helper()
	return l.boot(number, options).equip()
}

// BareNode boots a host that has systemd and the product, and nothing else.
func (l *Lab) BareNode(number int, options ...lab.Option) *Host {
	l.t.Helper()
	host := l.boot(number, append(options, lab.Bare()))
	host.InstallProduct()
	return host
}

// Bundle returns the path of one, which is the same on the machine and on hosts.
func (l *Lab) Bundle(options ...lab.Option) string {
	l.t.Helper()
	path, err := lab.Bundle(l.t.Context(), os.Stderr, options...)
	check(l.t, err)
	return path
}

// Registry serves the images of some versions until the test ends.
func (l *Lab) Registry(versions ...string) *lab.Registry {
	l.t.Helper()
	registry, err := l.ServeRegistry(l.t.Context(), versions...)
	check(l.t, err)
	l.t.Cleanup(func() {
		if err := registry.Close(); err != nil {
			l.t.Errorf("stop the registry: %v", err)
		}
	})
	return registry
}

// LoadBalancer balances over the API servers of one or more hosts, which need
// not run one yet, and returns the address and port for a controlPlaneEndpoint.
func (l *Lab) LoadBalancer(hosts ...*Host) (endpoint string) {
	l.t.Helper()
	family := lab.IPv4
	var backends []string
	for _, host := range hosts {
		backends = append(backends, host.APIEndpoint())
		if host.IP().Is6() {
			family = lab.IPv6
		}
	}
	balancer, err := l.Balance(family, backends...)
	check(l.t, err)
	l.t.Cleanup(func() {
		if err := balancer.Close(); err != nil {
			l.t.Errorf("stop the load balancer: %v", err)
		}
	})
	return balancer.Endpoint()
}

// Eventually polls condition until it returns nil, and fails the test with its
// last error if that takes longer than timeout.
func Eventually(t testing.TB, timeout time.Duration, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", timeout, what, err)
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func logsOf(host *lab.Host) string {
	// The test's own context has ended by the time its cleanups run.
	ctx, cancel := context.WithTimeout(context.Background(), host.Allow(logsTimeout))
	defer cancel()
	logs, err := host.Logs(ctx, logLines)
	if err != nil {
		logs = err.Error()
	}
	return fmt.Sprintf("logs of %s:\n%s", host.Name(), logs)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
