package lab

import (
	"slices"

	"slipway/test/lab/internal/cache"
)

// Containerd is a release line of containerd.
type Containerd = cache.Containerd

// The lines that hosts can run.
const (
	Containerd17 = cache.Containerd17
	Containerd2  = cache.Containerd2
)

// firstModern is the first of Versions that asks for containerd 2, and whose kubelet refuses cgroup v1 by default.
const firstModern = "1.35.4"

// NeedsCgroupV1Allowed reports whether the kubelet that the host was booted with starts only with failCgroupV1: false.
func (h *Host) NeedsCgroupV1Allowed() bool { return h.CgroupV1() && h.record.Version >= firstModern }

// Option changes how a host is made.
type Option func(*spec)

type spec struct {
	// versions begins with the one that is installed.
	versions                                                []string
	containerd                                              Containerd
	ipv6Only, noImages, virtual, conformance, bare, thrifty bool
	bundle                                                  string
	ballast                                                 int64
}

func newSpec(options []Option) spec {
	wanted := spec{versions: []string{NewestVersion()}}
	for _, apply := range options {
		apply(&wanted)
	}
	if wanted.containerd == "" {
		wanted.containerd = Containerd2
		if wanted.version() < firstModern {
			wanted.containerd = Containerd17
		}
	}
	return wanted
}

func (s spec) version() string { return s.versions[0] }

func (s spec) needs() cache.Needs {
	return cache.Needs{Kubernetes: s.versions, Containerd: s.containerd, Virtual: s.virtual, Conformance: s.conformance}
}

// WithVersion picks one of Versions for the host's kubelet, kubeadm and kubectl. The host
// also gets the binaries and images of any others, for SetVersion and for upgrades.
func WithVersion(version string, others ...string) Option {
	return func(s *spec) { s.versions = slices.Concat([]string{version}, others) }
}

// WithContainerd picks the host's runtime, which is otherwise containerd 2 from Kubernetes 1.35, and 1.7 before.
func WithContainerd(line Containerd) Option { return func(s *spec) { s.containerd = line } }

// IPv6Only leaves the host with no IPv4 address but loopback.
func IPv6Only() Option { return func(s *spec) { s.ipv6Only = true } }

// NoImages leaves the host's runtime empty, so that it needs a Registry.
func NoImages() Option { return func(s *spec) { s.noImages = true } }

// Bare leaves the host with systemd alone: no runtime, kubelet, images or CNI plugins, and no forwarding.
// The programs of its versions still lie below /opt, off the PATH.
func Bare() Option { return func(s *spec) { s.bare, s.noImages = true, true } }

// WithBundle puts a bundle on a virtual machine's disk, at the same path. Other hosts see all of them anyway.
func WithBundle(path string) Option { return func(s *spec) { s.bundle = path } }

// Virtual makes the host an emulated machine with Debian's kernel, cgroup v2 and a disk of its own.
func Virtual() Option { return func(s *spec) { s.virtual = true } }

// WithConformance gives the host Kubernetes' own tests for its version, in ConformanceDir.
func WithConformance() Option { return func(s *spec) { s.conformance = true } }

// ConformanceDir holds ginkgo, e2e.test and e2e_kubeadm.test.
func ConformanceDir(version string) string { return cache.ConformanceDir(version) }

// Thrifty tunes the Go runtime of the host's Kubernetes components and containerd to use less of a processor that many hosts share.
// The product keeps its defaults. It is for tests, and not for measuring speed.
func Thrifty() Option { return func(s *spec) { s.thrifty = true } }
