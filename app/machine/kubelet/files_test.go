package kubelet_test

import (
	"slices"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/converge"
	"slipway/app/machine/kubelet"
	nodes "slipway/app/node"
	"slipway/internal/fixture"
)

const kubeletHead = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

func TestFlags(t *testing.T) {
	const socket, pause = "--container-runtime-endpoint=" + api.DefaultCRISocket, "--pod-infra-container-image=registry.k8s.io/pause:3.10"
	for _, c := range []struct{ version, registration, want string }{
		{"1.31.4", "taints: []", socket + " " + pause},
		{"1.34.3", "taints: []", pause + ".1"},
		{"1.35.0", "taints: []", ""},
		{"1.37.0", "", "--register-with-taints=node-role.kubernetes.io/control-plane:NoSchedule"},
		{"1.37.0", "taints: [{key: a, value: b, effect: NoExecute}]", "--register-with-taints=a=b:NoExecute"},
		{"1.37.0", "taints: [], name: other", "--hostname-override=other"},
		{"1.37.0", "taints: [], name: 007", "--hostname-override=007"},
		{"1.37.0", "taints: [], kubeletExtraArgs: [{name: z, value: 1e3}, {name: y, value: 0755}, {name: x, value: no}, {name: w, value: 1.10}, {name: v, value: ''}]",
			"--z=1e3 --y=0755 --x=no --w=1.10 --v="},
	} {
		node := fixture.Node(t, c.version, "nodeRegistration: {"+c.registration+"}", "")
		args := kubelet.Flags(node, "node1", nil)
		file, err := kubelet.EncodeFlags(args)
		fixture.Must(t, err)
		if got := string(file.Data); got != `KUBELET_KUBEADM_ARGS="`+c.want+"\"\n" {
			t.Errorf("%s, %s: %s", c.version, c.registration, got)
		}
		h, _ := fixture.Host(t)
		fixture.Must(t, h.WriteFile(t.Context(), file))
		if read, err := kubelet.ReadFlags(h); err != nil || !slices.Equal(read, args) {
			t.Errorf("%s: read back %v, %v", c.registration, read, err)
		}
	}
}

func TestAValueCannotBecomeASecondFlag(t *testing.T) {
	for _, value := range []string{"a --anonymous-auth=true", "a\nB=c", `a"`, `a\`, "a\tb", "`a`"} {
		_, err := kubelet.EncodeFlags(api.Args{{Name: "node-labels", Value: value}})
		fixture.ExpectError(t, err, `"node-labels"`)
	}
}

func TestTheUsersSettingsReachTheConfigFile(t *testing.T) {
	h, _ := fixture.Host(t)
	node := fixture.Node(t, "1.34.3", "", "", kubeletHead+`
allowedUnsafeSysctls: [net.core.somaxconn]
fieldOfTheFuture: {limit: 9007199254740993}
healthzPort: 0
providerID: "0123"
rotateCertificates: false
registerWithTaints: [{key: own, effect: NoSchedule}]
authentication: {webhook: {enabled: false}}`)
	files, err := converge.Render(t.Context(), h, nodes.Description{Node: node}, release.Kubelet)
	fixture.Must(t, err)
	config := files[len(files)-1]
	doc, err := api.ParseDocument(config.Data)
	fixture.Must(t, err)
	for path, want := range map[string]string{
		"allowedUnsafeSysctls": `["net.core.somaxconn"]`, "fieldOfTheFuture.limit": "9007199254740993", "healthzPort": "0", "providerID": `"0123"`,
		"rotateCertificates": "true", "authentication.webhook.enabled": "false", "authentication.anonymous.enabled": "false",
	} {
		if got := doc.Fields()[path]; got != want {
			t.Errorf("%s of %s is %s", path, config.Path, got)
		}
	}
	if flags := string(files[0].Data); !strings.Contains(flags, "control-plane:NoSchedule,own:NoSchedule") {
		t.Errorf("the flag hides the config file's taint: %s", flags)
	}
}

func TestSameConfig(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"shutdownGracePeriod: 2m0s", "shutdownGracePeriod: 120s\nreadOnlyPort: 0"}: true,
		{"future: 1\nmemorySwap: {}", "future: 1"}:                                  true,
		{"shutdownGracePeriod: 2m0s", "shutdownGracePeriod: 121s"}:                  false,
		{"future: 1", "future: 2"}:                                                  false,
		{"healthzPort: 0", ""}:                                                      false,
	} {
		if kubelet.SameConfig([]byte(kubeletHead+pair[0]), []byte(kubeletHead+pair[1])) != want {
			t.Errorf("%q: want %v", pair, want)
		}
	}
}

func TestTheSocketIsReadBack(t *testing.T) {
	const socket = "unix:///run/crio/crio.sock"
	for _, version := range []string{"1.31.4", "1.33.4", "1.34.3", "1.37.0"} {
		h, _ := fixture.Host(t)
		files, err := converge.Render(t.Context(), h, nodes.Description{Node: fixture.Node(t, version, "nodeRegistration: {criSocket: '"+socket+"'}", "")}, release.Kubelet)
		fixture.Must(t, err)
		for _, file := range files {
			fixture.Must(t, h.WriteFile(t.Context(), file))
		}
		if got := kubelet.Socket(h); got != socket {
			t.Errorf("%s: %q", version, got)
		}
	}
}
