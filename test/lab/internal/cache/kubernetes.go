package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// imageList is the file, beside a version's binaries, that names its images.
const imageList = "images.txt"

var kubernetesBinaries = []string{
	"kubeadm", "kubectl", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy",
}

// condaVersions are packaged by conda-forge.
var condaVersions = []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"}

// Versions lists the Kubernetes versions that the cache can get, oldest first.
func Versions() []string { return append(slices.Clone(condaVersions), "1.35.4", "1.36.3", "1.37.2") }

// KubernetesDir is where a host finds the binaries of a version.
func KubernetesDir(version string) string { return "/opt/kubernetes/" + version }

// Images lists what the kubeadm of a version asks for.
func (c Cache) Images(version string) ([]string, error) {
	list, err := os.ReadFile(filepath.Join(c.Programs(), KubernetesDir(version), imageList))
	return strings.Fields(string(list)), err
}

// ImageOf returns the one of Images that has a name, such as pause.
func (c Cache) ImageOf(version, name string) (string, error) {
	images, err := c.Images(version)
	for _, image := range images {
		if found, _ := splitImage(image); found == name {
			return image, nil
		}
	}
	return "", cmp.Or(err, fmt.Errorf("kubeadm %s lists no image of %s", version, name))
}

// prepareKubernetes gets a version, and the etcd that goes with it.
func (c Cache) prepareKubernetes(ctx context.Context, version string) error {
	if err := c.ensure("Kubernetes "+version, filepath.Join(c.Programs(), KubernetesDir(version)), func(dir string) error {
		if err := c.fetchKubernetes(ctx, officialReleases, version, dir); err != nil {
			return err
		}
		return recordImages(ctx, version, dir)
	}); err != nil {
		return err
	}
	paired, err := c.etcdOf(version)
	if err != nil {
		return err
	}
	return c.prepareProgram(ctx, paired)
}

// fetchKubernetes fills dir from the user's directory, or else from the release server.
// Only if that cannot be reached does it take conda-forge's build, or make its own.
func (c Cache) fetchKubernetes(ctx context.Context, releases, version, dir string) error {
	if supplied := os.Getenv("SLIPWAY_LAB_KUBERNETES"); supplied != "" {
		if err := copyBinaries(filepath.Join(supplied, version), dir); err != nil {
			return fmt.Errorf("SLIPWAY_LAB_KUBERNETES: %w", err)
		}
		return nil
	}
	err := downloadRelease(ctx, releases, version, dir)
	if _, unreachable := errors.AsType[*url.Error](err); !unreachable {
		return err
	}
	// What was downloaded must not be mixed with another build.
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o755)); err != nil {
		return err
	}
	if !installed("micromamba") || !slices.Contains(condaVersions, version) {
		_, _ = fmt.Fprintf(c.log, "lab: building Kubernetes %s from source, since the release server cannot be reached; this takes minutes\n", version)
		return buildKubernetes(ctx, version, dir)
	}
	prefix := dir + "-conda"
	if err := run(command(ctx, "micromamba", "create", "--quiet", "--yes", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge",
		"kubernetes-server="+version, "kubernetes-client="+version)); err != nil {
		return err
	}
	return copyBinaries(filepath.Join(prefix, "bin"), dir)
}

func copyBinaries(from, to string) error {
	for _, name := range kubernetesBinaries {
		source, err := os.Open(filepath.Join(from, name))
		if err != nil {
			return err
		}
		if err := errors.Join(writeProgram(filepath.Join(to, name), source), source.Close()); err != nil {
			return err
		}
	}
	return nil
}

func writeProgram(path string, content io.Reader) error {
	// A child forked now would hold the file open for writing, and running it
	// would then fail with "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func recordImages(ctx context.Context, version, dir string) error {
	cmd := command(ctx, filepath.Join(dir, "kubeadm"), "config", "images", "list", "--kubernetes-version", "v"+version)
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	var complaints strings.Builder
	cmd.Stderr = &complaints
	list, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, &complaints)
	}
	return os.WriteFile(filepath.Join(dir, imageList), list, 0o644)
}
