// Package cloud is a cloud provider for lab hosts, run by Kubernetes' own cloud node controller.
package cloud

import (
	"context"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	cloudprovider "k8s.io/cloud-provider"
	nodecontroller "k8s.io/cloud-provider/controllers/node"
	"k8s.io/component-base/metrics/prometheus/controllers"
	"k8s.io/klog/v2"
)

// Cloud knows the instances that it was told of, by Node name.
type Cloud struct {
	// Interface is nil: the node controller calls only the methods below.
	cloudprovider.Interface

	mutex     sync.Mutex
	instances map[string]cloudprovider.InstanceMetadata
}

// Start runs the controller until ctx ends. It initializes no Node until Set names it.
func Start(ctx context.Context, client kubernetes.Interface) (*Cloud, error) {
	// The controller would log each attempt at a Node that the cloud does not know yet.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	cloud := &Cloud{instances: map[string]cloudprovider.InstanceMetadata{}}
	// The resync retries a Node sooner than the controller's own back-off would.
	factory := informers.NewSharedInformerFactory(client, time.Second)
	controller, err := nodecontroller.NewCloudNodeController(factory.Core().V1().Nodes(), client, cloud, time.Second, 1, 1)
	if err != nil {
		return nil, err
	}
	factory.Start(ctx.Done())
	go controller.RunWithContext(ctx, controllers.NewControllerManagerMetrics("lab"))
	return cloud, nil
}

// Set creates or changes an instance. Its first address is internal, and the others are external.
func (c *Cloud) Set(name, providerID, internal string, external ...string) {
	addresses := []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: internal}}
	for _, address := range external {
		addresses = append(addresses, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: address})
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.instances[name] = cloudprovider.InstanceMetadata{ProviderID: providerID, NodeAddresses: addresses}
}

// ProviderName names the cloud in the controller's messages.
func (c *Cloud) ProviderName() string { return "lab" }

// Instances declines the older interface.
func (c *Cloud) Instances() (cloudprovider.Instances, bool) { return nil, false }

// InstancesV2 returns the cloud itself.
func (c *Cloud) InstancesV2() (cloudprovider.InstancesV2, bool) { return c, true }

// InstanceExists reports whether Set has named the Node.
func (c *Cloud) InstanceExists(ctx context.Context, node *corev1.Node) (bool, error) {
	instance, _ := c.InstanceMetadata(ctx, node)
	return instance != nil, nil
}

// InstanceShutdown is false: these instances are never off.
func (c *Cloud) InstanceShutdown(context.Context, *corev1.Node) (bool, error) { return false, nil }

// InstanceMetadata returns what Set was told.
func (c *Cloud) InstanceMetadata(_ context.Context, node *corev1.Node) (*cloudprovider.InstanceMetadata, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	instance, found := c.instances[node.Name]
	if !found {
		return nil, cloudprovider.InstanceNotFound
	}
	// The controller appends to the list.
	instance.NodeAddresses = append([]corev1.NodeAddress(nil), instance.NodeAddresses...)
	return &instance, nil
}
