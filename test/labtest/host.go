package labtest

import (
	"errors"
	"io/fs"
	"testing"

	"slipway/test/lab"
)

// Host is a lab host whose errors fail the test. The embedded host returns them instead.
type Host struct {
	*lab.Host
	lab *lab.Lab
	t   testing.TB
}

// For returns the same host, failing t instead. Subtests need it.
func (h *Host) For(t testing.TB) *Host { return &Host{Host: h.Host, lab: h.lab, t: t} }

// ReadFile returns the content of a file.
func (h *Host) ReadFile(path string) string {
	h.t.Helper()
	content, err := h.Host.ReadFile(path)
	h.check(err)
	return string(content)
}

// WriteFile replaces a file, with mode 0644, and makes its directory if need be.
func (h *Host) WriteFile(path, content string) {
	h.t.Helper()
	h.check(h.Host.WriteFile(path, []byte(content), 0o644))
}

// Exists reports whether there is a file or directory at path.
func (h *Host) Exists(path string) bool {
	h.t.Helper()
	_, err := h.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	h.check(err)
	return true
}

// CopyTo copies files to the same paths on another host, with their modes.
func (h *Host) CopyTo(other *Host, paths ...string) {
	h.t.Helper()
	for _, path := range paths {
		info, err := h.Stat(path)
		h.check(err)
		other.check(other.Host.WriteFile(path, []byte(h.ReadFile(path)), info.Mode().Perm()))
	}
}

// InstallProduct installs $SLIPWAY_BIN, or else bin/slipway, as /usr/local/bin/slipway.
func (h *Host) InstallProduct() {
	h.t.Helper()
	h.check(h.Host.InstallProduct())
}

// InstallPodNetwork serves pods with the families named, or else the host's main one.
func (h *Host) InstallPodNetwork(families ...lab.Family) {
	h.t.Helper()
	h.check(h.Host.InstallPodNetwork(families...))
}

func (h *Host) equip() *Host {
	h.t.Helper()
	h.InstallProduct()
	h.InstallPodNetwork()
	return h
}

// AddKubeletDropIn gives the host's kubelet some fields of a KubeletConfiguration, whatever its cluster says.
func (h *Host) AddKubeletDropIn(name, fields string) {
	h.t.Helper()
	h.check(h.Host.AddKubeletDropIn(h.t.Context(), name, fields))
}

// TrustRegistry makes the host's runtime expect ca at lab.RegistryHost.
func (h *Host) TrustRegistry(ca []byte) {
	h.t.Helper()
	h.check(h.Host.TrustRegistry(ca))
}

// UseMirror makes the host's runtime get the images of registry.k8s.io and lab.test from the registry.
func (h *Host) UseMirror(registry *lab.Registry) {
	h.t.Helper()
	h.check(h.Host.UseMirror(registry))
}

// SetVersion switches the tools named, or else kubelet, kubeadm and kubectl.
// A running kubelet changes only when it restarts.
func (h *Host) SetVersion(version string, tools ...string) {
	h.t.Helper()
	h.check(h.Host.SetVersion(version, tools...))
}

// PowerOff kills all the host's processes at once and keeps its disk.
func (h *Host) PowerOff() {
	h.t.Helper()
	h.check(h.Host.PowerOff())
}

// PowerOn boots the host again from its disk.
func (h *Host) PowerOn() {
	h.t.Helper()
	h.check(h.Host.PowerOn(h.t.Context()))
}

// Destroy deletes the host, so that a blank one can take its number.
func (h *Host) Destroy() {
	h.t.Helper()
	h.check(h.Host.Destroy())
}

// CutLink silently drops all traffic to and from the host.
func (h *Host) CutLink() {
	h.t.Helper()
	h.check(h.Host.CutLink())
}

// RestoreLink undoes CutLink.
func (h *Host) RestoreLink() {
	h.t.Helper()
	h.check(h.Host.RestoreLink())
}

func (h *Host) check(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatalf("%s: %v", h.Name(), err)
	}
}
