package versions

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"

	"slipway/app/base/host"
	"slipway/app/client/cluster"
)

// selfMade holds, by resource, the names of the objects that the control plane makes by itself,
// and does without when it is older. nil stands for all names.
var selfMade = map[string]*regexp.Regexp{
	"ipaddresses.networking.k8s.io":           nil,
	"leasecandidates.coordination.k8s.io":     nil,
	"servicecidrs.networking.k8s.io":          regexp.MustCompile(`^kubernetes$`),
	"clustertrustbundles.certificates.k8s.io": regexp.MustCompile(`^kubernetes\.io:kube-apiserver-serving:`),
}

const (
	// listedObjects is far more than the control plane makes of a resource that users can have objects of too.
	listedObjects = 100
	namedObjects  = 3
)

// Resources lists the built-in resources that the API stores, as "name.group".
func Resources(ctx context.Context, h *host.Host, client *cluster.Client) ([]string, error) {
	served, err := storedResources(ctx, h, client)
	names := lo.Map(served, func(resource schema.GroupVersionResource, _ int) string { return resource.GroupResource().String() })
	slices.Sort(names)
	return names, err
}

// NewData names objects of resources that are not among known, which an older API server therefore cannot serve.
// Kubernetes itself keeps the other resources readable for one minor back.
func NewData(ctx context.Context, h *host.Host, client *cluster.Client, known []string) ([]string, error) {
	served, err := storedResources(ctx, h, client)
	if err != nil {
		return nil, err
	}
	lister, err := metadata.NewForConfig(client.Config)
	if err != nil {
		return nil, err
	}
	var objects []string
	for _, resource := range served {
		name := resource.GroupResource().String()
		own, hasOwn := selfMade[name]
		if slices.Contains(known, name) || hasOwn && own == nil {
			continue
		}
		err := client.Call(ctx, h, "the list of "+resource.Resource, func(ctx context.Context) error {
			page, err := lister.Resource(resource).List(ctx, metav1.ListOptions{Limit: listedObjects})
			if err != nil {
				return err
			}
			theirs := slices.DeleteFunc(page.Items, func(item metav1.PartialObjectMetadata) bool { return hasOwn && own.MatchString(item.Name) })
			for _, item := range theirs[:min(len(theirs), namedObjects)] {
				objects = append(objects, name+"/"+item.Name)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return objects, nil
}

func storedResources(ctx context.Context, h *host.Host, client *cluster.Client) (served []schema.GroupVersionResource, err error) {
	if client == nil {
		return nil, nil
	}
	finder, err := discovery.NewDiscoveryClientForConfig(client.Config)
	if err != nil {
		return nil, err
	}
	var lists []*metav1.APIResourceList
	err = client.Call(ctx, h, "the list of resources", func(context.Context) (err error) {
		// An aggregated API that is down is none of the built-in ones.
		lists, err = finder.ServerPreferredResources()
		return utilerrors.FilterOut(err, discovery.IsGroupDiscoveryFailedError)
	})
	for _, list := range lists {
		groupVersion, parseErr := schema.ParseGroupVersion(list.GroupVersion)
		if parseErr != nil || !scheme.Scheme.IsGroupRegistered(groupVersion.Group) {
			continue
		}
		for _, resource := range list.APIResources {
			if slices.Contains(resource.Verbs, "watch") && !strings.Contains(resource.Name, "/") {
				served = append(served, groupVersion.WithResource(resource.Name))
			}
		}
	}
	return served, err
}
