package software_test

import (
	"testing"

	"slipway/app/machine/software"
	"slipway/internal/fixture"
)

func TestOnlyAProcessThatIsInItsPodsCgroupMoves(t *testing.T) {
	h, _ := fixture.Host(t)
	fixture.Write(t, h, "/sys/fs/cgroup/devices/pod/cgroup.procs", "")
	for pid, memberships := range map[string]string{
		"11": "5:devices:/pod\n1:name=systemd:/pod/cri-containerd-c11.scope\n",
		"12": "5:devices:/pod/cri-containerd-c12.scope\n1:name=systemd:/pod/cri-containerd-c12.scope\n",
		"13": "0::/pod/cri-containerd-c13.scope\n",
		"14": "5:devices:/pod\n1:name=systemd:/pod/a-stranger-with-the-same-pid.scope\n",
	} {
		fixture.Write(t, h, "/run/containerd/io.containerd.runtime.v2.task/k8s.io/c"+pid+"/init.pid", pid)
		fixture.Write(t, h, "/proc/"+pid+"/cgroup", memberships)
	}
	before := len(h.Changes())
	fixture.Must(t, software.RegroupTasks(t.Context(), h))
	if moves := h.Changes()[before:]; len(moves) != 1 || fixture.Read(t, h, "/sys/fs/cgroup/devices/pod/cri-containerd-c11.scope/cgroup.procs") != "11" {
		t.Errorf("got %v", moves)
	}
}
