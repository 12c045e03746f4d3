package restore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"slipway/api"
	"slipway/app/base/host"
	"slipway/app/base/wait"
	"slipway/app/client/cluster"
	"slipway/app/client/etcd"
	"slipway/app/converge/setup"
	"slipway/app/machine/credential"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/saved/backup"
	"slipway/phases"
)

func (s *Restore) stageData(ctx context.Context, h *host.Host) error {
	if s.store == nil {
		return nil
	}
	source := etcd.Source{Age: time.Since(s.archive.Created), Label: s.record.Attempt}
	if s.Checkpoint != nil {
		source.Path = h.Path(s.Checkpoint.SnapshotPath())
	} else if s.snapshot != nil {
		source.Path = s.snapshot.Path()
		// Its room on the disk is needed no longer.
		defer s.snapshot.Close()
	}
	return s.store.Stage(ctx, h, source)
}

// stop also takes the manifests away, so that a reboot starts nothing on half of the files.
func (s *Restore) stop(ctx context.Context, h *host.Host) error {
	if err := s.StopControlPlane(ctx, h); err != nil {
		return err
	}
	return s.moveAside(ctx, h, manifest.Paths(manifest.Components(s.Node))...)
}

// foreignFiles are those that the machine must not keep.
func (s *Restore) foreignFiles(h *host.Host) ([]string, error) {
	if s.Checkpoint != nil {
		return s.addedSinceCheckpoint(), nil
	}
	// Credentials that the backup lacks would be taken for its cluster's, and the kubelet prefers its rotated one.
	foreign := append(pki.Dir(s.Node.Cluster.CertificatesDir).Files(), kubeconfig.AllPaths()...)
	// What other commands have noted, such as an upgrade to roll back, is about the node that is being replaced.
	names, err := h.List(kubelet.Dir)
	for _, name := range names {
		if path := filepath.Join(kubelet.Dir, name); strings.HasPrefix(name, "slipway-") && filepath.Ext(name) == ".json" && path != backup.RecordPath {
			foreign = append(foreign, path)
		}
	}
	return append(slices.DeleteFunc(foreign, func(path string) bool { return s.archive.File(path) != nil }), kubelet.ClientCert), err
}

// placeFiles writes all but the manifests.
func (s *Restore) placeFiles(ctx context.Context, h *host.Host) error {
	foreign, err := s.foreignFiles(h)
	if err != nil {
		return err
	}
	if err := s.adaptKubelet(); err != nil {
		return err
	}
	for _, file := range s.archive.Files {
		if filepath.Dir(file.Path) != manifest.Dir {
			if err := s.place(ctx, h, file); err != nil {
				return err
			}
		}
	}
	if err := s.moveAside(ctx, h, foreign...); err != nil {
		return err
	}
	for _, component := range manifest.All {
		if pod := s.pods[component]; pod != nil {
			if err := makeMountPoints(ctx, h, pod); err != nil {
				return err
			}
		}
	}
	return nil
}

// renewExpired repairs a backup that is older than its certificates' remaining life.
func (s *Restore) renewExpired(ctx context.Context, h *host.Host) error {
	if s.archive.Expired(time.Now()) == nil {
		return nil
	}
	kubeletFiles, files, err := credential.Selection{Cluster: &s.Node.Cluster, Within: time.Hour}.Renewed(h.Quietly())
	if err != nil {
		return err
	}
	return h.WriteFiles(ctx, slices.Concat(files, kubeletFiles))
}

// adaptKubelet keeps the Node's name on a machine with another host name.
func (s *Restore) adaptKubelet() error {
	hostname, err := kubelet.Hostname()
	stored := s.archive.File(kubelet.FlagsFile)
	if err != nil || hostname == s.archive.Node || stored == nil {
		return err
	}
	flags, err := kubelet.ReadFlags(s.view)
	if err != nil || flags.Has(kubelet.NameFlag) {
		return err
	}
	file, err := kubelet.EncodeFlags(append(flags, api.Arg{Name: kubelet.NameFlag, Value: s.archive.Node}))
	stored.Data = file.Data
	return err
}

// makeMountPoints makes what a pod writes to, such as an audit log, where the kubelet insists that it exists.
func makeMountPoints(ctx context.Context, h *host.Host, pod *corev1.Pod) (err error) {
	for _, volume := range pod.Spec.Volumes {
		source := volume.HostPath
		if source == nil || source.Type == nil || h.Exists(source.Path) {
			continue
		}
		written := slices.ContainsFunc(manifest.Container(pod).VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name && !m.ReadOnly })
		if *source.Type == corev1.HostPathDirectory {
			err = errors.Join(err, h.MakeDir(ctx, source.Path, 0o755))
		} else if *source.Type == corev1.HostPathFile && written {
			err = errors.Join(err, h.WriteFile(ctx, host.File{Path: source.Path, Mode: host.Private}))
		}
	}
	return err
}

func (s *Restore) placeData(ctx context.Context, h *host.Host) error {
	if s.store == nil {
		return nil
	}
	return s.store.Swap(ctx, h, s.record.Attempt)
}

// start keeps a component's manifest that is there: since stop, only an earlier run or an admin's repair can have put it there.
func (s *Restore) start(ctx context.Context, h *host.Host) error {
	if err := h.MakeDir(ctx, manifest.Dir, 0o700); err != nil {
		return err
	}
	for _, file := range s.archive.Files {
		isComponent := slices.Contains(manifest.Paths(manifest.All), file.Path)
		if filepath.Dir(file.Path) == manifest.Dir && (!isComponent || !h.Exists(file.Path)) {
			if err := s.place(ctx, h, file); err != nil {
				return err
			}
		}
	}
	return phases.InOrder(ctx, h, s.StartFailover, setup.StartControlPlane)
}

func (s *Restore) finalizeKubelet(ctx context.Context, h *host.Host) error {
	if err := s.Awaiting(ctx, h, nil, func(ctx context.Context) error { return s.ExplainEndpoint(s.awaitHeartbeat(ctx, h), s.endpointFix()) }); err != nil {
		return err
	}
	_, err := kubelet.FollowRotation(ctx, h, kubeconfig.KubeletPath)
	return err
}

// awaitHeartbeat waits until the kubelet has written to the API. The Node's status proves nothing: it is the backup's.
func (s *Restore) awaitHeartbeat(ctx context.Context, h *host.Host) error {
	client, err := cluster.Open(h, kubeconfig.KubeletPath, s.Node.Timeouts.KubernetesAPICall.Duration)
	if err != nil {
		return err
	}
	return wait.For(ctx, h.Log, "the kubelet to report to the API", s.Node.Timeouts.KubeletHealthCheck.Duration, func(ctx context.Context) error {
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: s.Node.Registration.Name, Namespace: corev1.NamespaceNodeLease}}
		if _, err := client.Get(ctx, h, lease); err != nil {
			return wait.Fatal(err)
		}
		if err := s.checkEtcdHasRoom(ctx, h); err != nil {
			return wait.Fatal(err)
		}
		if renewed := lease.Spec.RenewTime; renewed == nil || renewed.Time.Before(s.Started) {
			return errors.New("it has not renewed its Lease")
		}
		return nil
	})
}

// releaseOtherNodes is the first step that depends on the cluster's endpoint.
func (s *Restore) releaseOtherNodes(ctx context.Context, h *host.Host) error {
	return s.ReleaseOtherNodes(ctx, h, kubeconfig.AdminPath, s.endpointFix())
}

// endpointFix is for calls that are made once this node's API server is healthy.
func (s *Restore) endpointFix() string {
	return fmt.Sprintf("this node's API server is up; make the cluster's endpoint %s lead to %s, and run this again", s.Node.ClusterEndpoint(), s.Node.LocalEndpoint())
}

func (s *Restore) place(ctx context.Context, h *host.Host, file backup.File) error {
	if old, err := h.ReadFile(file.Path); err != nil || !bytes.Equal(old, file.Data) {
		if err := s.keepCopy(ctx, h, file.Path); err != nil {
			return err
		}
	}
	if err := h.WriteFile(ctx, host.File{Path: file.Path, Data: file.Data, Mode: file.Mode, Opaque: true}); err != nil {
		return err
	}
	return h.Quietly().Grant(ctx, file.Path, file.UID, file.GID, file.Mode)
}

func (s *Restore) moveAside(ctx context.Context, h *host.Host, paths ...string) error {
	for _, path := range paths {
		if err := s.keepCopy(ctx, h, path); err != nil {
			return err
		}
		if err := h.RemoveFile(ctx, path); err != nil {
			return err
		}
	}
	return nil
}

// keepCopy saves a file that is about to go. The first copy of an attempt stands: it is the machine's own.
func (s *Restore) keepCopy(ctx context.Context, h *host.Host, path string) error {
	dir := kubeconfig.Dir + "/before-" + s.record.Attempt
	data, err := h.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || h.Exists(dir+path) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := h.MakeDir(ctx, dir, 0o700); err != nil {
		return err
	}
	return h.WriteFile(ctx, host.Secret(dir+path, data))
}
