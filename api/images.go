package api

import (
	"cmp"
	"strings"

	"github.com/samber/lo"

	"slipway/api/release"
)

// Image returns the image of a component that is released with Kubernetes.
func (n *Node) Image(component release.Component) string {
	// A tag cannot hold the "+" of build metadata.
	tag := strings.ReplaceAll(n.Release.String(), "+", "_")
	return n.Cluster.ImageRepository + "/" + string(component) + ":" + tag
}

// EtcdImage returns the image of the local etcd.
func (n *Node) EtcdImage() string {
	override := lo.FromPtr(n.Cluster.Etcd.Local).ImageMeta
	return cmp.Or(override.ImageRepository, n.Cluster.ImageRepository) + "/etcd:" + cmp.Or(override.ImageTag, n.Release.Tags.Etcd)
}

// CoreDNSImage returns the image of CoreDNS, which only the official registry keeps in a sub-path.
func (n *Node) CoreDNSImage() string {
	repository := cmp.Or(n.Cluster.DNS.ImageRepository, n.Cluster.ImageRepository)
	if repository == DefaultImageRepository {
		repository += "/coredns"
	}
	return repository + "/coredns:" + cmp.Or(n.Cluster.DNS.ImageTag, n.Release.Tags.CoreDNS)
}

// PauseImage returns the sandbox image.
func (n *Node) PauseImage() string {
	return n.Cluster.ImageRepository + "/pause:" + n.Release.Tags.Pause
}

// Images lists what a control-plane node runs.
func (n *Node) Images() []string {
	images := []string{n.Image(release.APIServer), n.Image(release.ControllerManager), n.Image(release.Scheduler)}
	if !n.Cluster.Proxy.Disabled {
		images = append(images, n.Image(release.Proxy))
	}
	if !n.Cluster.DNS.Disabled {
		images = append(images, n.CoreDNSImage())
	}
	images = append(images, n.PauseImage())
	if n.Cluster.Etcd.Local != nil {
		images = append(images, n.EtcdImage())
	}
	return images
}

// ImageTag returns the tag of an image reference, or "" if it has none.
func ImageTag(image string) string {
	image, _, _ = strings.Cut(image, "@")
	_, tag, _ := strings.Cut(image[strings.LastIndex(image, "/")+1:], ":")
	return tag
}
