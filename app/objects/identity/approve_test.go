package identity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/report"
	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
)

const requestsPath = "/apis/certificates.k8s.io/v1/certificatesigningrequests"

// pagedAPI has more workers than fit a page, each with a request. Its control plane has the
// addresses 192.0.2.10 on its Node, .11 in its pod and .12 behind the API Service.
type pagedAPI struct {
	t         *testing.T
	inventory api.Inventory
	nodes     []corev1.Node
	requests  []certv1.CertificateSigningRequest
	// events are sent to whoever watches the requests.
	events chan *certv1.CertificateSigningRequest

	mutex    sync.Mutex
	approved []string
	output   strings.Builder
}

func newPagedAPI(t *testing.T) *pagedAPI {
	a := &pagedAPI{t: t, inventory: api.Inventory{}, events: make(chan *certv1.CertificateSigningRequest, 1)}
	for i := range cluster.PageSize + 10 {
		a.addWorker(fmt.Sprintf("worker-%d", i), fmt.Sprintf("10.0.%d.%d", i/256, i%256))
	}
	return a
}

func (a *pagedAPI) addWorker(name, address string) {
	s := soundScene()
	s.spec.Username = "system:node:" + name
	s.template.Subject.CommonName, s.template.DNSNames, s.template.IPAddresses = s.spec.Username, nil, []net.IP{net.ParseIP(address)}
	request := s.request(a.t)
	request.Name, request.UID, request.ResourceVersion = name, types.UID(name), "1"
	a.requests = append(a.requests, *request)
	a.nodes = append(a.nodes, corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: "cloud://" + name}})
	a.inventory[name] = api.InventoryEntry{Name: name, ProviderID: "cloud://" + name, Addresses: []string{address}}
}

func page[T any](t *testing.T, r *http.Request, items []T) (metav1.ListMeta, []T) {
	start, _ := strconv.Atoi(r.FormValue("continue"))
	limit, err := strconv.Atoi(r.FormValue("limit"))
	if err != nil {
		t.Errorf("%s is not paged", r.URL)
	}
	if start+limit < len(items) {
		return metav1.ListMeta{Continue: strconv.Itoa(start + limit)}, items[start : start+limit]
	}
	return metav1.ListMeta{ResourceVersion: "1"}, items[start:]
}

func (a *pagedAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var answer runtime.Object
	switch path := r.URL.Path; {
	case r.FormValue("watch") != "":
		w.(http.Flusher).Flush()
		select {
		case request := <-a.events:
			request.APIVersion, request.Kind = "certificates.k8s.io/v1", "CertificateSigningRequest"
			_ = json.NewEncoder(w).Encode(metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Object: request}})
			w.(http.Flusher).Flush()
		case <-r.Context().Done():
		}
		<-r.Context().Done()
		return
	case path == requestsPath:
		meta, items := page(a.t, r, a.requests)
		answer = &certv1.CertificateSigningRequestList{ListMeta: meta, Items: items}
	case path == requestsPath+"/replaced/approval":
		w.WriteHeader(http.StatusConflict)
		return
	case strings.HasSuffix(path, "/approval"):
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.approved, answer = append(a.approved, strings.Split(path, "/")[5]), &certv1.CertificateSigningRequest{}
	case path == "/api/v1/nodes" && r.FormValue("labelSelector") == api.ControlPlaneRole:
		answer = &corev1.NodeList{Items: []corev1.Node{{
			ObjectMeta: metav1.ObjectMeta{Name: "first"}, Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Address: "192.0.2.10"}}},
		}}}
	case path == "/api/v1/nodes":
		meta, items := page(a.t, r, a.nodes)
		answer = &corev1.NodeList{ListMeta: meta, Items: items}
	case strings.HasPrefix(path, "/api/v1/nodes/"):
		node := a.nodes[slices.IndexFunc(a.nodes, func(node corev1.Node) bool { return path == "/api/v1/nodes/"+node.Name })]
		node.APIVersion, node.Kind, answer = "v1", "Node", &node
	case strings.HasSuffix(path, "/pods"):
		// A worker can make a mirror pod that looks like an API server.
		answer = &corev1.PodList{Items: []corev1.Pod{apiServerPod("first", "192.0.2.11"), apiServerPod("worker-1", "10.0.0.2")}}
	case strings.HasSuffix(path, "/endpointslices"):
		answer = &discoveryv1.EndpointSliceList{Items: []discoveryv1.EndpointSlice{{Endpoints: []discoveryv1.Endpoint{{Addresses: []string{"192.0.2.12"}}}}}}
	default:
		answer = &corev1.ConfigMap{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Data: map[string]string{
			"ClusterConfiguration": "{apiVersion: kubeadm.k8s.io/v1beta4, kind: ClusterConfiguration}", "kubelet": "{}",
		}}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

func apiServerPod(node, address string) corev1.Pod {
	return corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{
		{Name: "kube-apiserver", Command: []string{"kube-apiserver", "--advertise-address=" + address}},
	}}}
}

func (a *pagedAPI) Write(text []byte) (int, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.output.Write(text)
}

func (a *pagedAPI) printed(text string) bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return strings.Contains(a.output.String(), text)
}

func (a *pagedAPI) approver(dryRun bool) *Approver {
	server := httptest.NewServer(a)
	a.t.Cleanup(server.Close)
	h := host.New(a.t.TempDir(), report.NewPrinter(a, a).Log(""))
	if dryRun {
		h = h.AsDryRun()
	}
	return must(NewApprover(h, must(cluster.Connect(h, kubeconfig.New("c", &clientapi.Cluster{Server: server.URL}, "u", &clientapi.AuthInfo{}), time.Minute))))
}

func TestOnce(t *testing.T) {
	a := newPagedAPI(t)
	sound := len(a.requests)
	for i, address := range []string{"192.0.2.10", "192.0.2.11", "192.0.2.12", "10.96.0.1"} {
		a.addWorker(fmt.Sprintf("impostor-%d", i), address)
	}
	a.addWorker("replaced", "192.0.2.50")
	a.addWorker("denied", "192.0.2.51")
	a.requests[len(a.requests)-1].Status.Conditions = []certv1.CertificateSigningRequestCondition{{Type: certv1.CertificateDenied}}
	a.nodes[len(a.nodes)-1].Spec.ProviderID = "cloud://other"

	if would, _, err := a.approver(true).Once(t.Context(), a.inventory); would != sound+1 || err != nil || a.approved != nil {
		t.Fatalf("a dry run would approve %d, and approved %v: %v", would, a.approved, err)
	}
	approved, left, err := a.approver(false).Once(t.Context(), a.inventory)
	if approved != sound || left != 4 || err != nil {
		t.Errorf("approved %d of %d, and left %d of 4: %v", approved, sound, left, err)
	}
	if wrong := slices.DeleteFunc(a.approved, func(name string) bool { return strings.HasPrefix(name, "worker-") }); len(wrong) > 0 {
		t.Errorf("approved %v", wrong)
	}
	for _, want := range []string{`Node denied has the providerID "cloud://other"`, "Skipping replaced"} {
		if !a.printed(want) {
			t.Errorf("%q was not printed", want)
		}
	}
}

func TestWatchApprovesNothingWhileTheInventoryHasAFault(t *testing.T) {
	a := newPagedAPI(t)
	late := a.requests[:2]
	a.requests = nil
	approver := a.approver(false)
	if _, _, err := approver.Once(t.Context(), a.inventory); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	reads := 0
	a.events <- &late[0]
	approver.Watch(ctx, func() (api.Inventory, error) {
		if reads++; reads < 3 && a.printed("Approved") {
			t.Error("a request was approved without an inventory")
		}
		if a.printed("Approved worker-0") && a.printed("Approved worker-1") {
			cancel()
		}
		select {
		case a.events <- late[1].DeepCopy():
		default:
		}
		if reads == 1 {
			return nil, errors.New("line 3 is wrong")
		}
		return a.inventory, nil
	})
	if !errors.Is(ctx.Err(), context.Canceled) || !a.printed("line 3 is wrong") {
		t.Errorf("the watch ended with %v, and printed:\n%s", ctx.Err(), &a.output)
	}
}
