package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"slipway/test/lab"
)

const (
	demoTimeout = 8 * time.Minute
	demoEpilog  = `
The cluster is up. To use it:

  sudo %[1]s on 1 kubectl get pods --all-namespaces
  sudo %[1]s on 1 bash

To take it down:

  sudo make demo-down
`

	demoConfigPath = "/root/cluster.yaml"
	demoConfig     = `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v%s
networking: {podSubnet: ` + lab.PodSubnet + "}\n"
	cgroupV1Config = `---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failCgroupV1: false
`
)

func demo(ctx context.Context, args []string) (err error) {
	flags := flag.NewFlagSet("demo", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	tool := flags.String("tool", "slipway", "")
	if flags.Parse(args) != nil || flags.NArg() > 0 || (*tool != "slipway" && *tool != "kubeadm") {
		return errUsage
	}
	// A first build takes longer than the whole demo may.
	if err := lab.Prepare(ctx, os.Stderr); err != nil {
		return err
	}
	makeCluster := withKubeadm
	if *tool == "slipway" {
		bundle, err := lab.Bundle(ctx, os.Stderr)
		if err != nil {
			return err
		}
		makeCluster = func(ctx context.Context, l *lab.Lab) (controlPlane, worker *lab.Host, err error) {
			return fromBareHosts(ctx, l, bundle)
		}
	}
	l, err := lab.Keep(os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	ctx, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()
	controlPlane, worker, err := makeCluster(ctx, l)
	if err == nil {
		err = showCluster(ctx, controlPlane, worker)
	}
	if err != nil {
		return fmt.Errorf("%w\nThe hosts stay up for a look; `sudo make demo-down` takes them down", err)
	}
	fmt.Printf(demoEpilog, os.Args[0])
	return nil
}

func bootTwo(ctx context.Context, l *lab.Lab, options ...lab.Option) (controlPlane, worker *lab.Host, err error) {
	if controlPlane, err = bootEquipped(ctx, l, 1, options...); err == nil {
		worker, err = bootEquipped(ctx, l, 2, options...)
	}
	return controlPlane, worker, err
}

func fromBareHosts(ctx context.Context, l *lab.Lab, bundle string) (controlPlane, worker *lab.Host, err error) {
	if controlPlane, worker, err = bootTwo(ctx, l, lab.Bare()); err != nil {
		return nil, nil, err
	}
	for _, host := range []*lab.Host{controlPlane, worker} {
		if _, err := show(ctx, host, "slipway", "prepare", "--bundle", bundle); err != nil {
			return nil, nil, err
		}
	}
	return controlPlane, worker, initAndJoin(ctx, controlPlane, worker, []string{"slipway", "init", "--pod-network", "flannel"})
}

// withKubeadm takes hosts that have what kubeadm does not install.
func withKubeadm(ctx context.Context, l *lab.Lab) (controlPlane, worker *lab.Host, err error) {
	if controlPlane, worker, err = bootTwo(ctx, l); err != nil {
		return nil, nil, err
	}
	config, flags := demoConfig, []string{}
	if controlPlane.NeedsCgroupV1Allowed() {
		// kubeadm's check does not read the kubelet's config.
		config, flags = config+cgroupV1Config, []string{"--ignore-preflight-errors", "SystemVerification"}
	}
	if err := controlPlane.WriteFile(demoConfigPath, fmt.Appendf(nil, config, lab.NewestVersion()), 0o644); err != nil {
		return nil, nil, err
	}
	if _, err := show(ctx, controlPlane, "cat", demoConfigPath); err != nil {
		return nil, nil, err
	}
	return controlPlane, worker, initAndJoin(ctx, controlPlane, worker, []string{"kubeadm", "init", "--config", demoConfigPath}, flags...)
}

// initAndJoin gives the flags to both commands.
func initAndJoin(ctx context.Context, controlPlane, worker *lab.Host, create []string, flags ...string) error {
	printed, err := show(ctx, controlPlane, append(create, flags...)...)
	if err != nil {
		return err
	}
	joinArgs, err := lab.JoinArgs(printed)
	if err == nil {
		_, err = show(ctx, worker, slices.Concat(create[:1], joinArgs, flags)...)
	}
	return err
}

func showCluster(ctx context.Context, controlPlane, worker *lab.Host) error {
	for _, check := range [][]string{
		{"kubectl", "wait", "--for=condition=Ready", "--timeout=3m", "node/node1", "node/node2"},
		{"kubectl", "get", "nodes", "--output=wide"},
		{"kubectl", "--namespace=kube-system", "rollout", "status", "--timeout=3m", "deployment/coredns"},
	} {
		if _, err := show(ctx, controlPlane, check...); err != nil {
			return err
		}
	}
	return showLookup(ctx, worker)
}

// showLookup retries, because the worker's kube-proxy may learn of CoreDNS a moment late.
func showLookup(ctx context.Context, host *lab.Host) error {
	args := []string{"dig", "+noall", "+answer", "+time=1", "+tries=1", "@10.96.0.10", "kubernetes.default.svc.cluster.local"}
	announce(host, args)
	for {
		answer, err := host.Output(ctx, args...)
		if strings.Contains(answer, "10.96.0.1") {
			fmt.Print(answer)
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(errors.New("the DNS Service did not answer"), err)
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// show runs a command in view of the user and returns its standard output.
func show(ctx context.Context, host *lab.Host, args ...string) (string, error) {
	announce(host, args)
	var printed strings.Builder
	process, err := host.Start(ctx, &lab.Command{Args: args, Stdout: io.MultiWriter(os.Stdout, &printed), Stderr: os.Stderr})
	if err != nil {
		return "", err
	}
	exit, err := process.Wait()
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("%s failed on %s with exit code %d", args[0], host.Name(), exit.Code)
	}
	return printed.String(), err
}

func announce(host *lab.Host, args []string) {
	fmt.Printf("\n%s# %s\n", host.Name(), strings.Join(args, " "))
}
