//go:build e2e

package e2e

import (
	"net/http"
	"strings"
	"testing"

	certutil "k8s.io/client-go/util/cert"

	"slipway/test/lab"
	"slipway/test/labtest"
)

func TestImagesComeFromARegistry(t *testing.T) {
	l := labtest.New(t)
	registry := l.Registry(lab.NewestVersion())
	for _, line := range []lab.Containerd{lab.Containerd17, lab.Containerd2} {
		host := l.Node(1, lab.NoImages(), lab.WithContainerd(line))
		t.Run("containerd "+string(line), func(t *testing.T) { pullThroughFaults(t, host.For(t), registry) })
		host.Destroy()
	}

	first, worker := l.Node(1, lab.NoImages()), l.Node(2, lab.NoImages(), lab.WithContainerd(lab.Containerd17))
	first.UseMirror(registry)
	worker.UseMirror(registry)
	cluster := first.Init("slipway")
	wantSuccess(t, cluster.Printed, `Pulling registry.k8s.io/kube-apiserver:v\S+ \(1 of 7\)`, `Pulled registry.k8s.io/etcd`)
	cluster.JoinWorker("slipway", worker)
	first.AwaitReady("node1", "node2")
	worker.AwaitDNS("10.96.0.10")
}

func pullThroughFaults(t *testing.T, host *labtest.Host, registry *lab.Registry) {
	defer registry.Intercept(nil)
	pull := func(version string) []string {
		return []string{"slipway", "config", "images", "pull", "--image-repository", lab.RegistryHost, "--kubernetes-version", version}
	}
	wantFinalRefusal := func(result labtest.Result, patterns ...string) {
		t.Helper()
		wantRefusal(t, result, patterns...)
		if strings.Contains(result.Stderr, "trying again") {
			t.Errorf("a pull that cannot succeed was tried again: %s", result)
		}
	}

	stranger, _, err := certutil.GenerateSelfSignedCertKey("stranger.lab.test", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	host.TrustRegistry(stranger)
	wantFinalRefusal(host.Run(pull(lab.NewestVersion())...), "unknown authority.*right CA.*certs.d/"+lab.RegistryHost,
		`sandbox image of containerd is registry.k8s.io/pause:\S+, not `+lab.RegistryHost)
	host.TrustRegistry(registry.CA)
	wantFinalRefusal(host.Run(pull("1.37.99")...), "kube-apiserver:v1.37.99.*does not have this image")

	registry.Intercept(beforeBlobs(dropConnection))
	pulling := host.Start(pull(lab.NewestVersion())...)
	awaitPrinted(t, pulling, "trying again (attempt 2 of 5)")
	resume := make(chan struct{})
	registry.Intercept(beforeBlobs(func(_ http.ResponseWriter, request *http.Request) {
		select {
		case <-resume:
		case <-request.Context().Done():
		}
	}))
	awaitPrinted(t, pulling, "still working to pull "+lab.RegistryHost)
	close(resume)
	wantSuccess(t, pulling.Wait(), "Pulled "+lab.RegistryHost+"/kube-apiserver", "Pulled "+lab.RegistryHost+"/kube-proxy")
}

// beforeBlobs calls fault before a registry serves a layer or an image's config.
func beforeBlobs(fault http.HandlerFunc) func(http.Handler) http.Handler {
	return func(images http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if strings.Contains(request.URL.Path, "/blobs/") {
				fault(w, request)
			}
			images.ServeHTTP(w, request)
		})
	}
}

// dropConnection begins an answer and breaks it off.
func dropConnection(w http.ResponseWriter, _ *http.Request) {
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}
