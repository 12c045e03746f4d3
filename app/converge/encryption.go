package converge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"slipway/api/release"
	"slipway/app/base/host"
	"slipway/app/machine/manifest"
)

func keepsEncryption(r *replacement) (reason, _ string) {
	if manifest.Args(r.now).Has(encryptionFlag) && !manifest.Args(r.next).Has(encryptionFlag) {
		reason = fmt.Sprintf("%s would lose --%s, and could no longer read the Secrets that are stored encrypted", r.component, encryptionFlag)
	}
	return reason, ""
}

// keepsSecretsReadable refuses a first encryption config that cannot read the Secrets stored before it. The API server
// would take writes but never turn ready, and from then on neither the old nor the new config could read every Secret.
func keepsSecretsReadable(r *replacement) (reason, fix string) {
	if manifest.Args(r.now).Has(encryptionFlag) || !manifest.Args(r.next).Has(encryptionFlag) {
		return "", ""
	}
	path := encryptionFile(r.next)
	// With a file that cannot be read the API server does not start, and the change goes back.
	if config, _ := r.Facts.ReadFile(path); readsPlainSecrets(config) {
		return "", ""
	}
	if has, err := r.Facts.HasSecrets(); err != nil {
		reason = fmt.Sprintf("cannot tell whether there are Secrets that %s could not read with %s: %v", r.component, path, err)
	} else if has {
		reason = fmt.Sprintf("with %s, %s could not read the Secrets that are stored unencrypted", path, r.component)
	}
	return reason, "add `- identity: {}` as the last provider for secrets, and keep it until every Secret has been written again"
}

// readsPlainSecrets is false only for an EncryptionConfiguration that covers Secrets and gives them no identity provider.
func readsPlainSecrets(text []byte) bool {
	var config struct {
		Resources []struct {
			Resources []string
			Providers []struct{ Identity *struct{} }
		}
	}
	if yaml.Unmarshal(text, &config) != nil {
		return true
	}
	covered := false
	for _, entry := range config.Resources {
		if !slices.ContainsFunc(entry.Resources, func(name string) bool { return name == "secrets" || name == "*." || name == "*.*" }) {
			continue
		}
		covered = true
		for _, provider := range entry.Providers {
			if provider.Identity != nil {
				return true
			}
		}
	}
	return !covered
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
	container.Command = append(container.Command, lo.Filter(manifest.Args(now).Strings(), func(arg string, _ int) bool { return isEncryption(arg) })...)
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
	return cmp.Or(manifest.FileOf(pod, encryptionFlag), manifest.Args(pod).Get(encryptionFlag))
}
