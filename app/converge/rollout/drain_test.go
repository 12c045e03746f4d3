package rollout

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"testing"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/machine/manifest"
	"slipway/internal/fixture"
)

const drainingServer = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
  - name: kube-apiserver
    command: [kube-apiserver, --shutdown-delay-duration=7s, --shutdown-watch-termination-grace-period=2s]
    readinessProbe:
      httpGet: {scheme: HTTPS, host: %s, port: %s, path: /readyz}
`

func TestAServerThatIsUnreadyForAMomentStillDrains(t *testing.T) {
	var asked atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) == 1 {
			http.Error(w, "[-]etcd-readiness failed: reason withheld", http.StatusInternalServerError)
		}
	}))
	defer server.Close()
	address, err := url.Parse(server.URL)
	fixture.Must(t, err)
	h, _ := fixture.Host(t)
	pod := fmt.Appendf(nil, drainingServer, address.Hostname(), address.Port())
	fixture.Must(t, h.WriteFile(t.Context(), host.File{Path: manifest.Path(release.APIServer), Data: pod, Mode: host.Private}))

	if !Drains(t.Context(), h) {
		t.Error("the server would be killed with its clients still connected")
	}
	server.Close()
	if Drains(t.Context(), h) {
		t.Error("a server that does not listen would be given time to drain")
	}
}
