package converge

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"slipway/api/release"
	"slipway/app/client/etcd"
	"slipway/app/machine/manifest"
)

func etcdKeepsItsFiles(r Replacement) (reason, _ string) {
	if from, to := manifest.EtcdDataDir(r.Now), manifest.EtcdDataDir(r.Next); from != to {
		return fmt.Sprintf("etcd's data directory would change from %s to %s, where it would find no data", from, to), ""
	}
	if from, to := etcd.StoreOf(r.Now).LogDir(), etcd.StoreOf(r.Next).LogDir(); from != to {
		return fmt.Sprintf("etcd's --wal-dir would change from %s to %s, where it would find no log", from, to), ""
	}
	return "", ""
}

// etcdTakesOneStepUp passes a custom tag, which says nothing about its version.
func etcdTakesOneStepUp(r Replacement) (reason, fix string) {
	from, fromErr := release.ParseEtcd(manifest.Tag(r.Now))
	to, toErr := release.ParseEtcd(manifest.Tag(r.Next))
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
func etcdTakesItsFlags(r Replacement) (reason, fix string) {
	version, err := release.ParseEtcd(manifest.Tag(r.Next))
	if err != nil {
		return "", ""
	}
	const places = "etcd.local.extraArgs or the patch that sets it"
	args := manifest.Args(r.Next)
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

// newerEtcd reports whether a's image is a later etcd than b's. A tag that names no version may be.
func newerEtcd(a, b *corev1.Pod) bool {
	versionA, errA := release.ParseEtcd(manifest.Tag(a))
	versionB, errB := release.ParseEtcd(manifest.Tag(b))
	if errA != nil || errB != nil {
		return manifest.Container(a).Image != manifest.Container(b).Image
	}
	return versionB.LessThan(versionA.Version)
}
