package phases

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"slipway/api"
	"slipway/api/release"
	"slipway/app/checkpoint"
	"slipway/app/host"
	"slipway/app/kubelet"
	"slipway/app/manifest"
	"slipway/app/pki"
	"slipway/app/report"
)

// savedNode is a control plane on disk with a checkpoint, on a machine whose kubelet is 1.35.
func savedNode(t *testing.T, command string) (*host.Host, change) {
	t.Helper()
	programs := t.TempDir()
	t.Setenv("PATH", programs)
	h, ctx := host.New(t.TempDir(), report.Discard()), t.Context()
	c := change{node: nodeAt(t, "1.34.3", func(c *api.ClusterConfiguration) { c.EncryptionAlgorithm = api.ECDSAP256 })}
	flags, err := kubelet.EncodeFlags(api.Args{{Name: kubelet.PauseFlag, Value: "pause"}, {Name: "v", Value: "2"}})
	err = errors.Join(err, h.WriteFile(ctx, flags), os.WriteFile(filepath.Join(programs, "kubelet"), []byte("#!/bin/sh\necho Kubernetes v1.35.0\n"), 0o755))
	for _, spec := range pki.Specs {
		err = errors.Join(err, pki.Ensure(ctx, h, c.node, spec, pki.Keep))
	}
	err = errors.Join(err, manifest.Write(ctx, h, release.APIServer, manifest.Render(c.node, release.APIServer, manifest.Facts{})))
	if err := errors.Join(err, c.save(ctx, h, checkpoint.Checkpoint{Command: command}, false)); err != nil {
		t.Fatal(err)
	}
	return h, c
}

func TestWhatGoesBackFitsWhatHasChangedSince(t *testing.T) {
	h, c := savedNode(t, reconfigureCommand)
	if err := (&Renew{Node: c.node, Only: "apiserver"}).Run(t.Context(), h); err != nil {
		t.Fatal(err)
	}
	forKubelet, others, err := c.savedFiles(t.Context(), h)
	if err != nil {
		t.Fatal(err)
	}
	if len(forKubelet) != 1 || string(forKubelet[0].Data) != `KUBELET_KUBEADM_ARGS="--v=2"`+"\n" {
		t.Errorf("the kubelet would get %+v", forKubelet)
	}
	restores := func(name string) bool {
		return slices.ContainsFunc(others, func(file host.File) bool { return filepath.Base(file.Path) == name })
	}
	if restores("apiserver.crt") || !restores("peer.crt") {
		t.Errorf("restores apiserver.crt, whose key is gone: %t; peer.crt: %t", restores("apiserver.crt"), restores("peer.crt"))
	}
}

func TestTheWayBackSparesAnEtcdThatWasExternal(t *testing.T) {
	h, c := savedNode(t, applyCommand)
	if c.rollout(nil, nil).SpareEtcd {
		t.Error("a local etcd is spared")
	}
	external := change{node: nodeAt(t, "1.34.3", func(c *api.ClusterConfiguration) { c.Etcd = api.Etcd{External: &api.ExternalEtcd{}} })}
	if err := external.save(t.Context(), h, checkpoint.Checkpoint{Command: nodeCommand}, false); err != nil {
		t.Fatal(err)
	}
	// The node's files alone make any etcd there look local.
	if c.saved = external.saved; !c.rollout(nil, nil).SpareEtcd {
		t.Error("an external etcd is not spared")
	}
}

func TestRollbackKeepsEncryptionOn(t *testing.T) {
	h, c := savedNode(t, applyCommand)
	c.node.Cluster.APIServer.ExtraArgs = api.Args{{Name: encryptionFlag, Value: "/e"}}
	if err := manifest.Write(t.Context(), h, release.APIServer, manifest.Render(c.node, release.APIServer, manifest.Facts{})); err != nil {
		t.Fatal(err)
	}
	if losses, err := (&Rollback{change: c}).losses(t.Context(), h); err != nil || !strings.Contains(strings.Join(losses, ""), encryptionFlag) {
		t.Errorf("got %q, %v", losses, err)
	}
}

func TestAnExternalEtcdGetsNoSnapshotEvenWithAManifestHere(t *testing.T) {
	h := host.New(t.TempDir(), report.Discard())
	if err := manifest.Write(t.Context(), h, release.Etcd, manifest.Render(nodeAt(t, "1.34.3", nil), release.Etcd, manifest.Facts{})); err != nil {
		t.Fatal(err)
	}
	c := change{node: nodeAt(t, "1.34.3", func(c *api.ClusterConfiguration) { c.Etcd = api.Etcd{External: &api.ExternalEtcd{}} })}
	if err := c.save(t.Context(), h, checkpoint.Checkpoint{Command: applyCommand}, true); err != nil || c.saved.HasSnapshot {
		t.Errorf("got %+v, %v", c.saved, err)
	}
}
