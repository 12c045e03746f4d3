package manifest_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/machine/manifest"
	"slipway/internal/fixture"
)

const overIPv6 = `localAPIEndpoint: {advertiseAddress: "2001:db8::1"}`

func render(t *testing.T, component release.Component, version, init, cluster string) *corev1.Pod {
	t.Helper()
	return manifest.Render(fixture.Node(t, version, init, cluster), component, manifest.Facts{})
}

func TestEtcdIsProbedOnItsFirstMetricsListener(t *testing.T) {
	for _, c := range []struct{ init, flag, value, host, url string }{
		{"", "name", "a", "127.0.0.1", "http://127.0.0.1:2381"},
		{overIPv6, "name", "a", "::1", "http://[::1]:2381"},
		{"", "listen-client-urls", "https://0.0.0.0:2379", "127.0.0.1", "http://127.0.0.1:2381"},
		{overIPv6, "listen-client-urls", "https://[::]:2379", "::1", "http://[::1]:2381"},
		{"", "listen-metrics-urls", "http://0.0.0.0:2391", "127.0.0.1", "http://127.0.0.1:2391"},
		{"", "listen-metrics-urls", "http://[::]:2381", "::1", "http://[::1]:2381"},
		{overIPv6, "listen-metrics-urls", "http://0.0.0.0:2381", "127.0.0.1", "http://127.0.0.1:2381"},
		{"", "listen-metrics-urls", "http://:2391", "127.0.0.1", "http://127.0.0.1:2391"},
		{"", "listen-metrics-urls", "https://192.0.2.1:9000,http://0.0.0.0:2381", "192.0.2.1", "https://192.0.2.1:9000"},
	} {
		for _, version := range []string{"1.31.4", "1.34.3"} {
			pod := render(t, release.Etcd, version, c.init, fmt.Sprintf("etcd: {local: {extraArgs: [{name: %s, value: %q}]}}", c.flag, c.value))
			etcd := manifest.Container(pod)
			for _, probe := range []*corev1.Probe{etcd.LivenessProbe, etcd.ReadinessProbe, etcd.StartupProbe} {
				if url := manifest.ProbeURL(pod, probe); probe.HTTPGet.Host != c.host || url != c.url+probe.HTTPGet.Path {
					t.Errorf("%s, %v: probed at %s with the host %q", version, c, url, probe.HTTPGet.Host)
				}
			}
		}
	}
}

func TestEtcdAnnouncesOneURL(t *testing.T) {
	for advertised, want := range map[string]string{
		"https://localhost:2379,https://a:2379": "https://192.0.2.1:2379",
		"https://a:3379,https://b:3379":         "https://a:3379",
	} {
		pod := render(t, release.Etcd, "1.34.3", "", fmt.Sprintf("etcd: {local: {extraArgs: [{name: advertise-client-urls, value: %q}]}}", advertised))
		if got := pod.Annotations[manifest.EtcdURLsAnnotation]; got != want {
			t.Errorf("%s: announces %s", advertised, got)
		}
	}
}

func TestFlags(t *testing.T) {
	const oldSpellings = `etcd: {local: {extraArgs: [{name: experimental-watch-progress-notify-interval, value: 9s}, {name: experimental-initial-corrupt-check, value: "false"}]}}`
	const issuers = "apiServer: {extraArgs: [{name: service-account-issuer, value: z}, {name: service-account-issuer, value: a}]}"
	for _, c := range []struct {
		component                    release.Component
		version, init, cluster, flag string
		want                         []string
	}{
		{release.APIServer, "1.31.4", "", issuers, "service-account-issuer", []string{"z", "a"}},
		{release.APIServer, "1.37.0", "", issuers, "service-account-issuer", []string{"z", "a"}},
		{release.APIServer, "1.34.3", "", "apiServer: {extraArgs: [{name: authorization-config, value: /a}]}", "authorization-mode", nil},
		{release.APIServer, "1.34.3", overIPv6, "", "etcd-servers", []string{"https://[::1]:2379"}},
		{release.APIServer, "1.34.3", "", "etcd: {external: {endpoints: ['http://a:2379']}}", "etcd-cafile", nil},
		{release.Etcd, "1.34.3", overIPv6, "", "initial-cluster", []string{"node1=https://[2001:db8::1]:2380"}},
		{release.Etcd, "1.34.3", "", "etcd: {local: {extraArgs: [{name: name, value: b}]}}", "initial-cluster", []string{"b=https://192.0.2.1:2380"}},
		{release.Etcd, "1.34.3", "", "etcd: {local: {imageTag: 3.5.24-0}}", "feature-gates", nil},
		{release.Etcd, "1.33.4", "", "etcd: {local: {imageTag: 3.6.5-0}}", "feature-gates", []string{"InitialCorruptCheck=true"}},
		{release.Etcd, "1.37.0", "", "etcd: {local: {imageTag: custom}}", "experimental-initial-corrupt-check", nil},
		{release.Etcd, "1.34.3", "", oldSpellings, "experimental-watch-progress-notify-interval", []string{"9s"}},
		{release.Etcd, "1.34.3", "", oldSpellings, "watch-progress-notify-interval", nil},
		{release.Etcd, "1.34.3", "", oldSpellings, "feature-gates", nil},
	} {
		var got []string
		for _, arg := range manifest.Args(render(t, c.component, c.version, c.init, c.cluster)) {
			if arg.Name == c.flag {
				got = append(got, arg.Value)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%v: got %q", c, got)
		}
	}
}

func TestAPortIsReadBackFromItsManifest(t *testing.T) {
	for _, version := range []string{"1.31.4", "1.34.3"} {
		pod := render(t, release.APIServer, version, `localAPIEndpoint: {advertiseAddress: "2001:db8::1", bindPort: 8443}`, "")
		if got := manifest.LocalAPI(pod); got != (api.APIEndpoint{AdvertiseAddress: "2001:db8::1", BindPort: 8443}) {
			t.Errorf("%s: the endpoint is %v", version, got)
		}
		if got := manifest.ProbeURL(pod, manifest.Container(pod).ReadinessProbe); got != "https://[2001:db8::1]:8443/readyz" {
			t.Errorf("%s: the probe is %s", version, got)
		}
	}
}

func TestExternalEtcdFilesAreMountedOnce(t *testing.T) {
	pod := render(t, release.APIServer, "1.34.3", "", `etcd: {external: {endpoints: ["https://a:2379"],
  caFile: /etc/kubernetes/pki/etcd/ca.crt, certFile: /etc/etcd/a.crt, keyFile: /etc/etcd/private/a.key}}`)
	var mounts []string
	for _, mount := range manifest.Container(pod).VolumeMounts {
		mounts = append(mounts, mount.MountPath)
	}
	if got := strings.Join(mounts, " "); got != "/etc/ssl/certs /etc/etcd /etc/kubernetes/pki" {
		t.Errorf("mounted %s", got)
	}
	if files := manifest.InputFiles(pod); !slices.Contains(files, "/etc/etcd/private/a.key") {
		t.Errorf("the input files are %v", files)
	}
}

func TestOnlyAChangeOfMeaningRewritesAManifest(t *testing.T) {
	h, _ := fixture.Host(t)
	write := func(pod *corev1.Pod) int {
		fixture.WritePod(t, h, pod)
		return len(h.Changes())
	}
	pod := render(t, release.Scheduler, "1.34.3", "", "")
	first := write(pod)
	slices.Reverse(manifest.Container(pod).Command[1:])
	if write(pod) != first {
		t.Error("another order of flags rewrote it")
	}
	manifest.Container(pod).Command[1] = "--leader-elect=false"
	if write(pod) != first+1 {
		t.Error("another value did not rewrite it")
	}
}

func TestRunsDefaultControllers(t *testing.T) {
	for args, want := range map[string]bool{
		"{name: v, value: '2'}":                                   true,
		"{name: controllers, value: '*,-ttl'}":                    false,
		"{name: use-service-account-credentials, value: 'false'}": false,
	} {
		pod := render(t, release.ControllerManager, "1.34.3", "", "controllerManager: {extraArgs: ["+args+"]}")
		if got := manifest.RunsDefaultControllers(pod); got != want {
			t.Errorf("with %s: got %t", args, got)
		}
	}
}
