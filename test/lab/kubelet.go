package lab

import (
	"context"
	"errors"
)

// AddKubeletDropIn gives the host's kubelet some fields of a KubeletConfiguration, whatever its cluster says.
func (h *Host) AddKubeletDropIn(ctx context.Context, name, fields string) error {
	const dir = "/etc/kubelet.conf.d"
	err := errors.Join(
		h.WriteFile(dir+"/"+name+".conf", []byte("apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"+fields+"\n"), 0o644),
		h.WriteFile("/etc/systemd/system/kubelet.service.d/20-drop-ins.conf",
			[]byte("[Service]\nEnvironment=\"KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml --config-dir="+dir+"\"\n"), 0o644))
	if err == nil {
		_, err = h.Output(ctx, "systemctl", "daemon-reload")
	}
	return err
}

// AllowCgroupV1 lets a kubelet start that would refuse this machine's cgroup v1.
func (h *Host) AllowCgroupV1(ctx context.Context) error {
	if !h.NeedsCgroupV1Allowed() {
		return nil
	}
	return h.AddKubeletDropIn(ctx, "cgroup-v1", "failCgroupV1: false")
}

// PreflightFlags lets kubeadm pass on cgroup v1. Unlike slipway's, its check does not read the kubelet's config.
func (h *Host) PreflightFlags(tool string) []string {
	if tool == "kubeadm" && h.NeedsCgroupV1Allowed() {
		return []string{"--ignore-preflight-errors=SystemVerification"}
	}
	return nil
}
