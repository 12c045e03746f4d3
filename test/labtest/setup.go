package labtest

import (
	"slices"
	"strings"

	"slipway/test/lab"
)

// CertificateKey opens the keys that InitHA uploads.
const CertificateKey = "5a1d0c9e7b3f48a2c6e1907d4b8f23e5a7c90b1d6e4f8a3251c7d9e0b2f4a681"

// Cluster is a cluster that further hosts can join.
type Cluster struct {
	// First is the host that ran init, and Printed is what init printed.
	First   *Host
	Printed Result
}

// KubeletVersion is the version of the host's kubelet, such as v1.34.3.
func (h *Host) KubeletVersion() string {
	h.t.Helper()
	return strings.TrimSpace(strings.TrimPrefix(h.Must("kubelet", "--version").Stdout, "Kubernetes "))
}

// InitCommand is the init of a tool, slipway or kubeadm, with the kubelet's version and the
// lab's pod range. With --config among the flags, the file has to give those two.
func (h *Host) InitCommand(tool string, flags ...string) []string {
	h.t.Helper()
	command := []string{tool, "init"}
	if !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--config") }) {
		pods := lab.PodSubnet
		if h.IP().Is6() {
			pods = lab.PodSubnetIPv6
		}
		command = append(command, "--kubernetes-version", h.KubeletVersion(), "--pod-network-cidr", pods)
	}
	return slices.Concat(command, h.PreflightFlags(tool), flags)
}

// Init makes a cluster with InitCommand.
func (h *Host) Init(tool string, flags ...string) *Cluster {
	h.t.Helper()
	return &Cluster{First: h, Printed: h.Must(h.InitCommand(tool, flags...)...)}
}

// InitHA puts a load balancer before the hosts and runs init on the first, with uploaded keys.
// The others have yet to join.
func (l *Lab) InitHA(tool string, controlPlanes []*Host, flags ...string) *Cluster {
	l.t.Helper()
	shared := []string{"--control-plane-endpoint", l.LoadBalancer(controlPlanes...), "--upload-certs", "--certificate-key", CertificateKey}
	return controlPlanes[0].Init(tool, append(shared, flags...)...)
}

// WorkerCommand is the command with which a worker joins.
func (c *Cluster) WorkerCommand(tool string, flags ...string) []string {
	c.First.t.Helper()
	return c.First.JoinCommand(tool, c.Printed, flags...)
}

// ControlPlaneCommand is the command with which a control-plane node joins a cluster from InitHA.
func (c *Cluster) ControlPlaneCommand(tool string, flags ...string) []string {
	c.First.t.Helper()
	return c.WorkerCommand(tool, append([]string{"--control-plane", "--certificate-key", CertificateKey}, flags...)...)
}

// JoinWorker adds a worker.
func (c *Cluster) JoinWorker(tool string, host *Host, flags ...string) Result {
	host.t.Helper()
	return host.Must(c.WorkerCommand(tool, flags...)...)
}

// JoinControlPlane adds a control-plane node to a cluster from InitHA.
func (c *Cluster) JoinControlPlane(tool string, host *Host, flags ...string) Result {
	host.t.Helper()
	return host.Must(c.ControlPlaneCommand(tool, flags...)...)
}
