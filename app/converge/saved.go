package converge

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/converge/rollout"
	"slipway/app/machine/kubelet"
	"slipway/app/machine/manifest"
	"slipway/app/machine/pki"
	"slipway/app/render"
	"slipway/app/saved/checkpoint"
)

// savedFiles returns what goes back, in an order in which no component is ever newer than its API server.
func (c *Change) savedFiles(ctx context.Context, h *host.Host) (forKubelet, others []host.File, err error) {
	for _, entry := range slices.Backward(c.Saved.Files) {
		isKubelet, isManifest := slices.Contains(kubeletFiles, entry.Path), strings.HasPrefix(entry.Path, manifest.Dir)
		// A certificate that was only renewed serves both versions, and the saved one is closer to its end.
		isReissued := c.Saved.Command == checkpoint.Reconfigure && strings.HasSuffix(entry.Path, ".crt")
		if entry.Absent || !isKubelet && !isManifest && !isReissued {
			continue
		}
		file, err := c.Saved.Saved(h, entry)
		if err != nil {
			return nil, nil, err
		}
		switch file.Opaque = isReissued; {
		case isKubelet:
			forKubelet = append(forKubelet, file)
		case isManifest || fitsItsKey(h, file):
			others = append(others, file)
		}
	}
	// The installed kubelet may be newer than the saved flags.
	view := h.Trial()
	if err := view.WriteFiles(ctx, forKubelet); err != nil {
		return nil, nil, err
	}
	flags, err := render.WithoutRefusedFlags(ctx, view)
	if flags != nil {
		forKubelet = slices.Concat(flags, slices.DeleteFunc(forKubelet, func(file host.File) bool { return file.Path == kubelet.FlagsFile }))
	}
	return forKubelet, others, err
}

// fitsItsKey is false for a saved certificate whose key a renewal has replaced since.
func fitsItsKey(h *host.Host, cert host.File) bool {
	chain, certErr := pki.ParseCerts(cert.Data)
	key, keyErr := pki.ReadKey(h, strings.TrimSuffix(cert.Path, ".crt")+".key")
	return certErr == nil && keyErr == nil && pki.KeyFits(key, chain[0])
}

// isUpgradedEtcd reports whether saved is etcd's manifest, and a newer etcd may have taken that one's place.
func (c *Change) isUpgradedEtcd(ctx context.Context, h *host.Host, saved host.File) bool {
	if saved.Path != manifest.Path(release.Etcd) {
		return false
	}
	before, beforeErr := manifest.Parse(saved.Data)
	now, nowErr := manifest.Read(h, release.Etcd)
	if beforeErr != nil || nowErr != nil || !newerEtcd(now, before) {
		return false
	}
	running, err := rollout.Running(ctx, h, c.Node, release.Etcd)
	return c.Saved.EtcdStarted || err != nil || running == nil || running.Created.After(c.Saved.Created)
}

// withPresentEncryption returns the API server's saved manifest with the encryption that the present one has, and whether that differed.
// All the present volumes come along, since the config may name a plugin's socket in any of them.
func withPresentEncryption(h *host.Host, saved host.File) (_ host.File, differed bool, _ error) {
	now, nowErr := manifest.Read(h, release.APIServer)
	pod, savedErr := manifest.Parse(saved.Data)
	if nowErr != nil || savedErr != nil || !manifest.Args(now).Has(encryptionFlag) || encryptionFile(now) == encryptionFile(pod) {
		return saved, false, nil //nolint:nilerr // The guards report a manifest that cannot be read.
	}
	isEncryption := func(arg string) bool { return strings.HasPrefix(arg, "--"+encryptionFlag) }
	container, present := manifest.Container(pod), manifest.Container(now)
	container.Command, container.Args = slices.DeleteFunc(container.Command, isEncryption), slices.DeleteFunc(container.Args, isEncryption)
	for _, arg := range manifest.Args(now).Strings() {
		if isEncryption(arg) {
			container.Command = append(container.Command, arg)
		}
	}
	for _, mount := range present.VolumeMounts {
		container.VolumeMounts = append(slices.DeleteFunc(container.VolumeMounts, func(old corev1.VolumeMount) bool { return old.MountPath == mount.MountPath }), mount)
	}
	for _, volume := range now.Spec.Volumes {
		pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes, func(old corev1.Volume) bool { return old.Name == volume.Name }), volume)
	}
	file, err := manifest.File(h, release.APIServer, pod)
	return file, true, err
}

// encryptionFile is the path on the host of the API server's encryption config, or else the flag's value.
func encryptionFile(pod *corev1.Pod) string {
	value := manifest.Args(pod).Get(encryptionFlag)
	onHost, _ := manifest.HostPath(pod, value)
	return cmp.Or(onHost, value)
}
