package cache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// imageList is the file, beside a version's binaries, that names its images.
const imageList = "images.txt"

var kubernetesBinaries = []string{
	"kubeadm", "kubectl", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy",
}

// Versions lists the Kubernetes versions in the cache, oldest first.
func Versions() []string { return []string{"1.31.4", "1.32.3", "1.33.4", "1.34.3"} }

// KubernetesDir is where a host finds the binaries of a version.
func KubernetesDir(version string) string { return "/opt/kubernetes/" + version }

// Images lists what the kubeadm of a version asks for.
func (c Cache) Images(version string) ([]string, error) {
	list, err := os.ReadFile(filepath.Join(c.Programs(), KubernetesDir(version), imageList))
	return strings.Fields(string(list)), err
}

func (c Cache) prepareKubernetes(ctx context.Context) error {
	for _, version := range Versions() {
		target := filepath.Join(c.Programs(), KubernetesDir(version))
		if err := c.ensure("Kubernetes "+version, target, func(dir string) error {
			if err := fetchKubernetes(ctx, officialReleases, version, dir); err != nil {
				return err
			}
			return recordImages(ctx, version, dir)
		}); err != nil {
			return err
		}
	}
	return nil
}

// fetchKubernetes fills dir from the user's directory, or else from
// conda-forge, or else from the release server.
func fetchKubernetes(ctx context.Context, releases, version, dir string) error {
	if supplied := os.Getenv("SLIPWAY_LAB_KUBERNETES"); supplied != "" {
		if err := copyBinaries(filepath.Join(supplied, version), dir); err != nil {
			return fmt.Errorf("SLIPWAY_LAB_KUBERNETES: %w", err)
		}
		return nil
	}
	if !installed("micromamba") {
		return downloadRelease(ctx, releases, version, dir)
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
