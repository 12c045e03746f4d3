package join

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/base/record"
	"slipway/app/base/report"
	"slipway/app/base/wait"
	"slipway/app/check/health"
	"slipway/app/client/cluster"
	"slipway/app/client/cri"
	"slipway/app/client/etcd"
	"slipway/app/converge"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubeconfig"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/node"
	"slipway/app/objects/certshare"
)

func (s *Join) downloadCerts(ctx context.Context, h *host.Host) error {
	// The Secret and its key expire, so an attempt that is resumed does without them if it can.
	if s.certificateKey() == "" || s.client == nil || s.Resuming() && s.checkSharedFiles(h) == nil {
		return nil
	}
	return certshare.Download(ctx, h, s.client, &s.Node.Cluster, s.certificateKey())
}

func (s *Join) certs(ctx context.Context, h *host.Host) error {
	if err := s.checkSharedFiles(h); err != nil {
		return err
	}
	var group errgroup.Group
	for _, spec := range pki.Specs {
		if spec.Issuer != "" {
			group.Go(func() error { return pki.Ensure(ctx, h, s.Node, spec, s.Outdated()) })
		}
	}
	return group.Wait()
}

func (s *Join) kubeconfigs(ctx context.Context, h *host.Host) error {
	if err := s.checkSharedFiles(h); err != nil {
		return err
	}
	// A later phase that is run alone finds the cluster through these files.
	if err := s.startFailover(ctx, h); err != nil {
		return err
	}
	var group errgroup.Group
	for _, spec := range kubeconfig.Specs {
		if spec.File != kubeconfig.Kubelet && spec.File != kubeconfig.SuperAdmin {
			group.Go(func() error { return kubeconfig.Ensure(ctx, h, s.Node, kubeconfig.Dir, spec, s.Outdated()) })
		}
	}
	return group.Wait()
}

// admin has more rights than the bootstrap credentials. It is nil in a dry run that found no cluster.
func (s *Join) admin(h *host.Host) (*cluster.Client, error) {
	if s.client == nil {
		return nil, nil
	}
	client, err := cluster.Open(h, kubeconfig.AdminPath, s.Node.Timeouts.KubernetesAPICall.Duration)
	// A dry run has installed no proxy.
	if err == nil && h.DryRun() && s.firstServer != "" {
		return client.At("https://" + s.firstServer)
	}
	return client, err
}

func (s *Join) markControlPlane(ctx context.Context, h *host.Host) error {
	// A script for an older kubeadm has no phase that waits for a kubelet which calls the local API server.
	if !s.Whole() && h.Exists(kubeconfig.Path(kubeconfig.BootstrapKubelet)) {
		if err := s.awaitRegistration(ctx, h); err != nil {
			return err
		}
	}
	admin, err := s.admin(h)
	if err != nil {
		return err
	}
	return converge.MarkControlPlane(ctx, h, admin, s.Node, !s.Whole())
}

func (s *Join) removeFormerNodes(ctx context.Context, h *host.Host) error {
	return s.RemoveFormerNodes(ctx, h, func() (*cluster.Client, error) {
		if s.Node.ControlPlane {
			return s.admin(h)
		}
		return s.client, nil
	})
}

const withdrawTime = 20 * time.Second

// connectEtcd returns a client for the members that there are. Its Local is the member that this node should be.
func (s *Join) connectEtcd(ctx context.Context, h *host.Host) (*etcd.Client, error) {
	pod, patchErr := s.Patches.Pod(report.Discard(), release.Etcd, manifest.Render(s.Node, release.Etcd, manifest.Facts{}))
	admin, err := s.admin(h)
	if err = cmp.Or(patchErr, err); err != nil {
		return nil, err
	}
	endpoints, err := etcd.Endpoints(ctx, h, admin)
	if err != nil || endpoints == nil {
		return nil, cmp.Or(err, errors.New("found no etcd member to talk to"))
	}
	return etcd.Connect(h, pod, s.Node.Timeouts.EtcdAPICall.Duration, endpoints...)
}

// reviveMember starts a kubelet that a killed attempt left stopped. Discovery needs the API,
// whose quorum may need this node's member.
func (s *Join) reviveMember(ctx context.Context, h *host.Host) error {
	if !s.Resuming() || !h.Exists(manifest.Path(release.Etcd)) {
		return nil
	}
	if service, _ := h.Service(ctx, kubelet.ServiceName); service.Running {
		return nil
	}
	return kubelet.EnsureRunning(ctx, h)
}

func (s *Join) checkEtcd(ctx context.Context, h *host.Host) error {
	// An attempt whose member is a voter already may be what etcd's quorum, and so the API, waits for.
	if s.client == nil || s.Resuming() && h.Exists(manifest.Path(release.Etcd)) {
		return nil
	}
	client, err := s.connectEtcd(ctx, h)
	if err != nil {
		return err
	}
	defer client.Close()
	election := wait.GracePeriod{Limit: node.ElectionTimeout, Since: time.Now()}
	return wait.For(ctx, h.Log, "a healthy etcd", s.Node.Timeouts.EtcdAPICall.Duration, func(ctx context.Context) error {
		members, err := client.Examine(ctx, h)
		if err != nil {
			return wait.Fatal(err)
		}
		if err := checkNoPredecessor(h, members, client.Local); err != nil {
			return wait.Fatal(err)
		}
		return election.Check(members.Unhealthy())
	})
}

// checkNoPredecessor finds the member of a machine that had this one's name or address.
func checkNoPredecessor(h *host.Host, members etcd.Members, local etcd.Local) error {
	own, isMember := members.ByPeerURL(local.PeerURL)
	for _, member := range members {
		lostItsData := isMember && member.ID == own.ID && member.Name != "" && !etcd.HasData(h, local.DataDir)
		if lostItsData || member.Name == local.Name && member.ID != own.ID {
			return report.WithFix(fmt.Errorf("etcd still has a member %s at %s, whose data is not on this machine", member.Name, member.PeerURLs[0]),
				"if that machine is permanently gone, run `slipway etcd member remove %s` on a control-plane node, then join again", member.Name)
		}
	}
	return nil
}

// joinEtcd adds the member as a learner, which cannot cost the quorum, and promotes it once it has caught up.
func (s *Join) joinEtcd(ctx context.Context, h *host.Host) error {
	if s.etcdJoined {
		return nil
	}
	s.etcdJoined = true
	if s.client == nil {
		return s.Writing(release.Etcd)(ctx, h)
	}
	client, err := s.connectEtcd(ctx, h)
	if err != nil {
		return err
	}
	defer client.Close()
	local := client.Local
	members, err := client.Examine(ctx, h)
	if err := cmp.Or(err, checkNoPredecessor(h, members, local)); err != nil {
		return err
	}
	if err := s.followEtcdVersion(ctx, h, members); err != nil {
		return err
	}
	if _, isMember := members.ByPeerURL(local.PeerURL); !isMember {
		if err := s.clearFormerLearner(ctx, h, local); err != nil {
			return err
		}
	}
	if err := s.addMember(ctx, h, client, local); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTime)
		defer cancel()
		if withdrawErr := withdrawLearner(ctx, h, client, local); withdrawErr != nil {
			h.Log.Warnf("%v; join again, or run `slipway etcd member remove %s` on a control-plane node", withdrawErr, local.Name)
		}
		return err
	}
	return nil
}

func (s *Join) addMember(ctx context.Context, h *host.Host, client *etcd.Client, local etcd.Local) error {
	members, err := client.AddLearner(ctx, h)
	if err != nil {
		return err
	}
	// Etcd reads the list only while it has no data, and a changed manifest would restart it.
	if manifest.Gather(h, s.Node).EtcdPeers == "" || !etcd.HasData(h, local.DataDir) {
		s.EtcdPeers = members.InitialCluster(local)
	}
	if err := s.Writing(release.Etcd)(ctx, h); err != nil {
		return err
	}
	if s.Resuming() {
		if err := s.StartKubelet(ctx, h); err != nil {
			return err
		}
	}
	own, _ := members.ByPeerURL(local.PeerURL)
	started := &learner{h: h.Quietly(), etcd: client, runtime: cri.At(h, s.Node.Registration.CRISocket)}
	if err := s.Watching(ctx, h, manifest.OnlyEtcd, func(ctx context.Context) error { return client.Promote(ctx, h, own, started.checkServes) }); err != nil {
		return err
	}
	return s.Awaiting(ctx, h, manifest.OnlyEtcd, func(ctx context.Context) error {
		return health.Await(ctx, h, manifest.OnlyEtcd, s.Node.Timeouts.ControlPlaneComponentHealthCheck.Duration)
	})
}

// clearFormerLearner sets aside what a learner that was removed has left, since etcd would refuse to start on it.
func (s *Join) clearFormerLearner(ctx context.Context, h *host.Host, local etcd.Local) error {
	if !etcd.HasData(h, local.DataDir) {
		return nil
	}
	if !s.Resuming() || s.Earlier.EtcdDataDir == "" {
		return report.WithFix(fmt.Errorf("%s holds the data of an etcd member that this cluster does not have", local.DataDir), "move it aside, then join again")
	}
	removeManifest := func() error { return h.RemoveFile(ctx, manifest.Path(release.Etcd)) }
	if err := rollout.Stop(ctx, h, cri.At(h, s.Node.Registration.CRISocket), manifest.OnlyEtcd, removeManifest); err != nil {
		return err
	}
	return h.Rename(ctx, local.DataDir+"/member", local.DataDir+"/.member-"+time.Now().UTC().Format(record.StampLayout))
}

// withdrawLearner removes this node's member unless it has become a voter, which the quorum may need.
func withdrawLearner(ctx context.Context, h *host.Host, client *etcd.Client, local etcd.Local) error {
	members, err := client.Members(ctx, h)
	own, isMember := members.ByPeerURL(local.PeerURL)
	if err != nil || !isMember || !own.Learner {
		return err
	}
	if err := client.Remove(ctx, h, members, own); err != nil {
		return err
	}
	return h.RemoveFile(ctx, manifest.Path(release.Etcd))
}
