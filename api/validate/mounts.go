package validate

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"slipway/api"
	"slipway/api/release"
)

// trustDirs are mounted where the host has them.
var trustDirs = []string{"/etc/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/usr/local/share/ca-certificates", "/usr/share/ca-certificates"}

func sameOnHost(name, dir string) api.HostPathMount {
	return api.HostPathMount{Name: name, HostPath: dir, MountPath: dir, ReadOnly: true}
}

// builtInMounts are those of every manifest. The nameless ones depend on the host or the version.
func (c *checker) builtInMounts(program release.Component) []api.HostPathMount {
	var mounts []api.HostPathMount
	if program != release.APIServer {
		mounts = append(mounts, sameOnHost("kubeconfig", "/etc/kubernetes/"+strings.TrimPrefix(string(program), "kube-")+".conf"))
	}
	if program == release.Scheduler {
		return mounts
	}
	mounts = append(mounts, sameOnHost("k8s-certs", c.cfg.Cluster.CertificatesDir), sameOnHost("ca-certs", "/etc/ssl/certs"))
	for _, dir := range trustDirs {
		mounts = append(mounts, sameOnHost("", dir))
	}
	if external := c.cfg.Cluster.Etcd.External; external != nil && program == release.APIServer {
		for _, file := range []string{external.CAFile, external.CertFile, external.KeyFile} {
			mounts = append(mounts, sameOnHost("", path.Dir(file)))
		}
	}
	return mounts
}

// volumes checks a component's extra volumes, and returns all that its container sees.
func (c *checker) volumes(of component) []api.HostPathMount {
	extra := of.of(c.cfg.Cluster).ExtraVolumes
	// Of two volumes with one name, the later replaces the earlier.
	last := lo.AssociateI(extra, func(volume api.HostPathMount, i int) (string, int) { return volume.Name, i })
	mounts := slices.DeleteFunc(c.builtInMounts(of.program), func(mount api.HostPathMount) bool {
		return lo.HasKey(last, mount.Name) && mount.Name != ""
	})
	owners := map[string]string{}
	for _, mount := range mounts {
		if mount.Name != "" {
			owners[mount.MountPath] = mount.Name
		}
	}
	for i, volume := range extra {
		at := c.at(api.ClusterKind, of.path+".extraVolumes").index(i)
		at.volume(volume)
		if last[volume.Name] != i {
			at.child("name").warnf("a later volume is also named %q, and replaces this one", volume.Name).fix("give each its own name")
			continue
		}
		if owner := owners[volume.MountPath]; owner != "" {
			at.child("mountPath").breaksf("the volume %s is already mounted at %s", owner, volume.MountPath).fix("remove this volume, or name it %s to replace that one", owner)
		}
		owners[volume.MountPath] = volume.Name
		mounts = append(mounts, volume)
	}
	return mounts
}

func (f field) volume(volume api.HostPathMount) {
	if len(validation.IsDNS1123Label(volume.Name)) > 0 {
		f.child("name").errorf("%q is not a volume name", volume.Name).fix("use 1 to 63 characters from a-z, 0-9 and the dash")
	}
	if volume.MountPath == "" || hasControl(volume.MountPath) {
		f.child("mountPath").absolutePath(volume.MountPath)
	}
	oneOf(f.child("pathType").errorf, volume.PathType, corev1.HostPathDirectoryOrCreate, corev1.HostPathDirectory,
		corev1.HostPathFileOrCreate, corev1.HostPathFile, corev1.HostPathSocket, corev1.HostPathCharDev, corev1.HostPathBlockDev)
	switch {
	case volume.HostPath != "" && !path.IsAbs(volume.HostPath) && !hasControl(volume.HostPath):
		f.child("hostPath").warnf("%q is relative to wherever the container runtime was started", volume.HostPath).fix("write the whole path, starting with /")
	case !f.child("hostPath").absolutePath(volume.HostPath):
	case slices.Contains(strings.Split(volume.HostPath, "/"), ".."):
		f.child("hostPath").errorf("the kubelet refuses a path with .. in it").fix("write %s", path.Clean(volume.HostPath))
	case volume.PathType != "" && !strings.HasSuffix(string(volume.PathType), "OrCreate"):
		f.child("hostPath").wantsFile(volume.HostPath)
	}
}

// mountOf returns the innermost mount that holds file.
func mountOf(file string, mounts []api.HostPathMount) (best api.HostPathMount, found bool) {
	for _, mount := range mounts {
		if api.Within(file, path.Join("/", mount.MountPath)) && mount.MountPath != "." && len(mount.MountPath) >= len(best.MountPath) {
			best, found = mount, true
		}
	}
	return best, found
}

// files checks that the container can see the files that its flags name.
// volumesPath is the list to which a mount can be added, if there is one.
func (c *checker) files(f flags, mounts []api.HostPathMount, volumesPath string) {
	for i, arg := range f.Args {
		isLog := arg.Name == "audit-log-path"
		if !path.IsAbs(arg.Value) || api.Within(arg.Value, "/dev") || !isLog && !release.NamesInputFile(arg.Name) {
			continue
		}
		at := f.at.index(i).child("value")
		switch mount, isMounted := mountOf(arg.Value, mounts); {
		case !isMounted && isLog:
			dir := path.Dir(arg.Value)
			at.warnf("no volume mounts %s, so the audit log is lost whenever the container restarts", dir).
				fix("add to %s: {name: audit-log, hostPath: %s, mountPath: %s, pathType: DirectoryOrCreate}", volumesPath, dir, dir)
		case !isMounted:
			advice := "keep it in " + mounts[0].HostPath + ", or mount it with a patch"
			if volumesPath != "" {
				advice = fmt.Sprintf("add to %s: {name: %s, hostPath: %s, mountPath: %s, readOnly: true, pathType: File}", volumesPath, arg.Name, arg.Value, arg.Value)
			}
			at.breaksf("%s names %s, which no volume mounts into the container", arg.Name, arg.Value).fix("%s", advice)
		case isLog && mount.ReadOnly:
			at.breaksf("the audit log would be on a read-only volume, mounted at %s", mount.MountPath).fix("give it a volume without readOnly in %s", volumesPath)
		case !isLog && !c.generated(mount):
			at.wantsFile(path.Join(mount.HostPath, strings.TrimPrefix(path.Clean(arg.Value), path.Join("/", mount.MountPath))))
		}
	}
}

// generated reports whether a mount holds files that init and join are yet to write.
func (c *checker) generated(mount api.HostPathMount) bool {
	return mount.Name == "kubeconfig" || api.Within(mount.HostPath, c.cfg.Cluster.CertificatesDir)
}
