package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	certv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	certclient "k8s.io/client-go/kubernetes/typed/certificates/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
)

const (
	servingRequests = "spec.signerName=" + certv1.KubeletServingSignerName
	// round is how often a watch looks at the inventory and judges again. It is below the client's timeout.
	round = 5 * time.Second
	// gather lets requests that come together share one look at the cluster.
	gather = 200 * time.Millisecond
	// fewNodes are quicker to read one by one than to find in the list of all.
	fewNodes        = 50
	approvalsAtOnce = 8
)

// Approver approves the serving-certificate requests that an inventory bears out.
type Approver struct {
	h        *host.Host
	client   *cluster.Client
	requests certclient.CertificateSigningRequestInterface
	// pending holds the undecided requests as of resourceVersion, which is "" until they are listed.
	pending         map[string]*certv1.CertificateSigningRequest
	resourceVersion string
	// told holds the last reason printed for each pending request.
	told map[types.UID]string
}

// NewApprover returns an Approver that has not called the API yet.
func NewApprover(h *host.Host, client *cluster.Client) (*Approver, error) {
	certificates, err := certclient.NewForConfig(client.Config)
	if err != nil {
		return nil, err
	}
	return &Approver{h: h, client: client, requests: certificates.CertificateSigningRequests()}, nil
}

// Once reports each Node that contradicts the inventory, and judges every pending request.
func (a *Approver) Once(ctx context.Context, inventory api.Inventory) (approved, left int, err error) {
	if err := a.list(ctx); err != nil {
		return 0, 0, err
	}
	nodes, err := a.allNodes(ctx)
	if err != nil {
		return 0, 0, err
	}
	for _, name := range slices.Sorted(maps.Keys(inventory)) {
		if node := nodes[name]; node != nil && node.providerID != "" {
			if err := compareProviderID(inventory[name], node); err != nil {
				a.h.Log.Warnf("%v", err)
			}
		}
	}
	approved, err = a.settle(ctx, inventory, nodes)
	return approved, len(a.pending), err
}

// Watch goes on after Once until ctx ends. It outlasts an API that is down, and approves nothing
// while the inventory has a fault.
func (a *Approver) Watch(ctx context.Context, inventory func() (api.Inventory, error)) {
	var announced string
	for ctx.Err() == nil {
		// The wait only paces the attempts: when its time is up, the next one starts.
		_ = wait.For(ctx, a.h.Log, "requests", time.Hour, func(ctx context.Context) error {
			err := a.step(ctx, inventory)
			if err == nil {
				announced = ""
			} else if ctx.Err() == nil && err.Error() != announced {
				announced = err.Error()
				a.h.Log.Warnf("approving nothing until this passes: %v", err)
			}
			return err
		})
	}
}

func (a *Approver) step(ctx context.Context, inventory func() (api.Inventory, error)) error {
	if end := time.After(round); a.resourceVersion != "" && a.follow(ctx) != nil {
		// A server that refuses every watch is thereby asked once a round, not flooded.
		select {
		case <-ctx.Done():
		case <-end:
		}
		a.resourceVersion = ""
	}
	if a.resourceVersion == "" {
		if err := a.list(ctx); err != nil {
			return err
		}
	}
	current, err := inventory()
	if err == nil {
		_, err = a.settle(ctx, current, nil)
	}
	return err
}

func (a *Approver) list(ctx context.Context) error {
	a.pending, a.resourceVersion = map[string]*certv1.CertificateSigningRequest{}, ""
	list := func(ctx context.Context, options metav1.ListOptions) (*certv1.CertificateSigningRequestList, error) {
		page, err := a.requests.List(ctx, options)
		if err == nil && page.Continue == "" {
			a.resourceVersion = page.ResourceVersion
		}
		return page, err
	}
	return cluster.Each(ctx, a.h, a.client, "the list of certificate requests", list, metav1.ListOptions{FieldSelector: servingRequests},
		func(request *certv1.CertificateSigningRequest) { a.note(request.DeepCopy()) })
}

// note reports whether the request is undecided.
func (a *Approver) note(request *certv1.CertificateSigningRequest) bool {
	if slices.ContainsFunc(request.Status.Conditions, func(c certv1.CertificateSigningRequestCondition) bool {
		return c.Type == certv1.CertificateApproved || c.Type == certv1.CertificateDenied || c.Type == certv1.CertificateFailed
	}) {
		delete(a.pending, request.Name)
		return false
	}
	a.pending[request.Name] = request
	return true
}

// follow keeps pending up to date for one round, or until just after a request has come.
func (a *Approver) follow(ctx context.Context) error {
	changes, err := a.requests.Watch(ctx, metav1.ListOptions{FieldSelector: servingRequests, ResourceVersion: a.resourceVersion, AllowWatchBookmarks: true})
	if err != nil {
		return err
	}
	defer changes.Stop()
	for end, hurried := time.After(round), false; ; {
		select {
		case <-end:
			return nil
		case event := <-changes.ResultChan():
			request, isRequest := event.Object.(*certv1.CertificateSigningRequest)
			if !isRequest {
				return errors.New("the watch has ended")
			}
			a.resourceVersion = request.ResourceVersion
			if event.Type == watch.Deleted {
				delete(a.pending, request.Name)
			} else if event.Type != watch.Bookmark && a.note(request) && !hurried {
				end, hurried = time.After(gather), true
			}
		}
	}
}

// settle judges the pending requests. If nodes is nil, it reads those that it needs.
func (a *Approver) settle(ctx context.Context, inventory api.Inventory, nodes map[string]*standing) (approved int, err error) {
	reasons := map[types.UID]string{}
	leave := func(request *certv1.CertificateSigningRequest, reason error) {
		if reasons[request.UID] = reason.Error(); a.told[request.UID] != reason.Error() {
			a.h.Log.Infof("Leaving %s pending: %v", request.Name, reason)
		}
	}
	defer func() { a.told = reasons }()
	var claims, sound []claim
	for _, name := range slices.Sorted(maps.Keys(a.pending)) {
		if c, err := judgeRequest(a.pending[name], inventory); err != nil {
			leave(a.pending[name], err)
		} else {
			claims = append(claims, c)
		}
	}
	if claims == nil {
		return 0, nil
	}
	if nodes == nil {
		if nodes, err = a.nodesOf(ctx, claims); err != nil {
			return 0, err
		}
	}
	reserved := Reserved{}
	if err := reserved.AddCluster(ctx, a.h, a.client); err != nil {
		return 0, err
	}
	for _, c := range claims {
		if err := c.judgeNode(nodes[c.entry.Name], reserved); err != nil {
			leave(c.request, err)
		} else {
			sound = append(sound, c)
		}
	}
	return a.approveAll(ctx, sound)
}

func (a *Approver) allNodes(ctx context.Context) (map[string]*standing, error) {
	nodes := map[string]*standing{}
	return nodes, a.client.EachNode(ctx, a.h, func(node *corev1.Node) { nodes[node.Name] = standingOf(node) })
}

func (a *Approver) nodesOf(ctx context.Context, claims []claim) (map[string]*standing, error) {
	if len(claims) > fewNodes {
		return a.allNodes(ctx)
	}
	nodes := map[string]*standing{}
	for _, c := range claims {
		node, err := a.client.Node(ctx, a.h, c.entry.Name)
		if err != nil {
			return nil, err
		}
		if node != nil {
			nodes[node.Name] = standingOf(node)
		}
	}
	return nodes, nil
}

func (a *Approver) approveAll(ctx context.Context, claims []claim) (int, error) {
	var approved atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(approvalsAtOnce)
	for _, c := range claims {
		delete(a.pending, c.request.Name)
		group.Go(func() error {
			return a.client.Call(ctx, a.h, "the approval of "+c.request.Name, func(ctx context.Context) error {
				err := a.approve(ctx, c)
				if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
					a.h.Log.Infof("Skipping %s, which has changed since it was judged", c.request.Name)
					return nil
				}
				if err == nil {
					approved.Add(1)
				}
				return err
			})
		})
	}
	err := group.Wait()
	if err != nil {
		a.resourceVersion = ""
	}
	return int(approved.Load()), err
}

// approve sends the version that was judged, so the server refuses if another request has taken its name.
func (a *Approver) approve(ctx context.Context, c claim) error {
	request := c.request.DeepCopy()
	request.Status.Conditions = append(request.Status.Conditions, certv1.CertificateSigningRequestCondition{
		Type: certv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "SlipwayInventory", Message: "The inventory lists every requested name and address for this node.",
	})
	change := host.Change{Verb: host.Approve, Target: fmt.Sprintf("%s of %s, for %s", request.Name, c.entry.Name, strings.Join(c.hosts, ", "))}
	return a.h.Apply(ctx, change, func() error {
		_, err := a.requests.UpdateApproval(ctx, request.Name, request, metav1.UpdateOptions{})
		return err
	})
}
