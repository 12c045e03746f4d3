package release

import "k8s.io/apimachinery/pkg/util/version"

// The versions of what a node needs beside Kubernetes. Each serves every minor of the table.
const (
	ContainerdVersion = "2.4.2"
	RuncVersion       = "1.5.3"
	CNIPluginsVersion = "1.10.0"
	// FlannelTag is the tag of FlannelImage.
	FlannelTag   = "v0.28.11"
	FlannelImage = "ghcr.io/flannel-io/flannel:" + FlannelTag
)

// OldestContainerd is the first that can pin an image.
var OldestContainerd = version.MustParse("1.7.3")

// ContainerdConfigVersion is the format of config that a containerd reads in full.
func ContainerdConfigVersion(containerd *version.Version) int {
	if containerd.Major() < 2 {
		return 2
	}
	return 3
}
