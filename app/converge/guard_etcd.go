package converge

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"slipway/api/release"
	"slipway/app/client/etcd"
	"slipway/app/machine/manifest"
)

func etcdKeepsItsFiles(r *replacement) (reason, _ string) {
	if from, to := manifest.EtcdDataDir(r.now), manifest.EtcdDataDir(r.next); from != to {
		return fmt.Sprintf("etcd's data directory would change from %s to %s, where it would find no data", from, to), ""
	}
	if from, to := etcd.StoreOf(r.now).LogDir(), etcd.StoreOf(r.next).LogDir(); from != to {
		return fmt.Sprintf("etcd's --wal-dir would change from %s to %s, where it would find no log", from, to), ""
	}
	return "", ""
}

// etcdFoundsNoCluster is for a node that has lost both etcd's manifest and its data. Its API server would serve an empty cluster under the same CA.
func etcdFoundsNoCluster(r *replacement) (reason, fix string) {
	if r.now != nil || r.next == nil || !r.Facts.Registered || r.Facts.EtcdHasData(r.next) || manifest.Args(r.next).Get("initial-cluster-state") == "existing" {
		return "", ""
	}
	return fmt.Sprintf("this node has neither etcd's manifest nor data in %s, so a new manifest would begin a second, empty cluster", manifest.EtcdDataDir(r.next)),
		"if other control-plane nodes are left, run `slipway reset` here and join again; otherwise restore a backup"
}

// etcdTakesOneStepUp passes a custom tag, which says nothing about its version.
func etcdTakesOneStepUp(r *replacement) (reason, fix string) {
	from, fromErr := release.ParseEtcd(manifest.Tag(r.now))
	to, toErr := release.ParseEtcd(manifest.Tag(r.next))
	switch {
	case fromErr != nil || toErr != nil:
	case to.LessThan(from.Version):
		return fmt.Sprintf("a patch would take etcd back from %s to %s", from, to), "remove the image from the patch"
	case to.Minor() > from.Minor()+1:
		return fmt.Sprintf("etcd cannot go from %s to %s in one step", from, to), fmt.Sprintf("set etcd.local.imageTag to a 3.%d first", from.Minor()+1)
	}
	return "", ""
}

// etcdTakesItsFlags also finds the flags that patches add.
func etcdTakesItsFlags(r *replacement) (reason, fix string) {
	if r.next == nil {
		return "", ""
	}
	version, err := release.ParseEtcd(manifest.Tag(r.next))
	if err != nil {
		return "", ""
	}
	const places = "etcd.local.extraArgs or the patch that sets it"
	args := manifest.Args(r.next)
	for _, arg := range args {
		if version.Refuses(arg.Name) {
			return fmt.Sprintf("etcd %s has no --%s, and would exit", version, arg.Name), "remove the flag from " + places
		}
		if successor, clashes := version.Clash(arg.Name, args.Lookup); clashes {
			return fmt.Sprintf("etcd %s would exit, since --%s is also set by --%s", version, arg.Name, successor),
				fmt.Sprintf("make the setting with --%s instead, in %s", successor, places)
		}
	}
	return "", ""
}

// etcdHasRoom lets an etcd pass that does not answer, since the change may be its repair.
func etcdHasRoom(r *replacement) (reason, fix string) {
	if r.now == nil || r.next == nil && !r.StoresConfig {
		return "", ""
	}
	members, _ := r.Facts.Members()
	own, found := members.Own()
	quota := etcd.LocalOf(cmp.Or(r.next, r.now)).Quota
	switch {
	case !found || own.Fits(quota):
	case members.Full() && r.StoresConfig:
		reason = fmt.Sprintf("etcd is full, with %d of %d MiB here, so the cluster's config could not be stored", own.DBSize>>20, quota>>20)
	case !members.Full() && quota < etcd.LocalOf(r.now).Quota:
		reason = fmt.Sprintf("etcd's quota would fall to %d MiB, and its database of %d MiB would then take no writes", quota>>20, own.DBSize>>20)
	}
	return reason, etcd.RoomAdvice
}

// keepsQuorum passes a cluster of one or two, which pauses for any restart.
func keepsQuorum(r *replacement) (reason, fix string) {
	if !r.stops {
		return "", ""
	}
	members, err := r.Facts.Members()
	own, isMember := members.Own()
	switch {
	case err != nil:
		return fmt.Sprintf("cannot tell whether etcd keeps its quorum while this member restarts: %v", err), "see `slipway etcd member list`"
	case len(members.Voters()) < 3:
	case !isMember:
		return fmt.Sprintf("cannot tell which of etcd's members (%s) runs here, and so whether its restart is safe", members.Labels()),
			"compare `slipway etcd member list` with the peer URL in this node's manifest"
	case !members.CanPause(own):
		return fmt.Sprintf("restarting etcd here would cost its quorum: %v", members.Unhealthy()), etcd.PauseAdvice
	}
	return "", ""
}

// newerEtcd reports whether a's image is a later etcd than b's. A tag that names no version may be.
func newerEtcd(a, b *corev1.Pod) bool {
	versionA, errA := release.ParseEtcd(manifest.Tag(a))
	versionB, errB := release.ParseEtcd(manifest.Tag(b))
	if errA != nil || errB != nil {
		return manifest.Container(a).Image != manifest.Container(b).Image
	}
	return versionB.LessThan(versionA.Version)
}
