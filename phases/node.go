package phases

import (
	"slipway/api"
	"slipway/api/release"
	"slipway/app/kubeconfig"
	"slipway/app/manifest"
)

// This file says what a node has, for every workflow.

// stampLayout puts a time into a file name.
const stampLayout = "2006-01-02-15-04-05"

var (
	adminKubeconfig   = kubeconfig.Path(kubeconfig.Admin)
	kubeletKubeconfig = kubeconfig.Path(kubeconfig.Kubelet)
)

// allKubeconfigs lists every kubeconfig that init or join can write.
func allKubeconfigs() []string {
	paths := []string{kubeconfig.Path(kubeconfig.BootstrapKubelet)}
	for _, spec := range kubeconfig.Specs {
		paths = append(paths, kubeconfig.Path(spec.File))
	}
	return paths
}

// components lists the static pods that a node should have.
func components(node *api.Node) []release.Component {
	switch {
	case !node.ControlPlane:
		return nil
	case node.Cluster.Etcd.Local == nil:
		return manifest.Kubernetes
	}
	return manifest.All
}

func localDataDir(node *api.Node) string {
	if !node.ControlPlane || node.Cluster.Etcd.Local == nil {
		return ""
	}
	return node.Cluster.Etcd.Local.DataDir
}
