package cluster_test

import (
	"testing"
	"time"

	clientapi "k8s.io/client-go/tools/clientcmd/api"

	"slipway/app/client/cluster"
	"slipway/app/machine/kubeconfig"
	"slipway/internal/fixture"
)

func TestANewerStoredConfigIsNotOverwritten(t *testing.T) {
	h, _ := fixture.Host(t)
	slow := fixture.API(t, h)
	quick, err := cluster.Connect(h, kubeconfig.New("test", &clientapi.Cluster{Server: slow.Config.Host}, "test", &clientapi.AuthInfo{}), time.Second)
	fixture.Must(t, err)
	config := fixture.Node(t, "1.36.3", "", "").Cluster
	fixture.Must(t, quick.StoreConfig(t.Context(), h, &config))

	stale, err := slow.StoredConfig(t.Context(), h)
	fixture.Must(t, err)
	fixture.Must(t, slow.CheckConfigUnchanged(t.Context(), h))
	config.ClusterName = "renamed"
	fixture.Must(t, quick.StoreConfig(t.Context(), h, &config))

	stale.Cluster.KubernetesVersion = "v1.37.2"
	fixture.ExpectError(t, slow.CheckConfigUnchanged(t.Context(), h), "kubeadm-config has been changed since")
	fixture.ExpectError(t, slow.StoreConfig(t.Context(), h, stale.Cluster), "kubeadm-config has been changed since")

	fresh, err := slow.StoredConfig(t.Context(), h)
	fixture.Must(t, err)
	if fresh.Cluster.ClusterName != "renamed" {
		t.Fatalf("the cluster's name is %q", fresh.Cluster.ClusterName)
	}
	// A client's own changes are no conflict.
	for _, version := range []string{"v1.37.1", "v1.37.2"} {
		fresh.Cluster.KubernetesVersion = version
		fixture.Must(t, slow.StoreConfig(t.Context(), h, fresh.Cluster))
	}
	fixture.Must(t, slow.CheckConfigUnchanged(t.Context(), h))
}
