package main

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"time"

	"slipway/test/lab"
)

var (
	floorRow         = row{name: "The floor: files in place, from the kubelet's start to `/readyz`", unit: inSeconds}
	initRow          = row{name: "`init`", unit: inSeconds}
	initJoinRow      = row{name: "`init`, then a worker join", unit: inSeconds}
	networkedInitRow = row{name: "`init` with a pod network present", unit: inSeconds}
	networkedJoinRow = row{name: "`init`, then a worker join, with a pod network present", unit: inSeconds}
	dnsRow           = row{name: "`init` and a worker join, until the DNS Service answers", unit: inSeconds}
	controlPlaneRow  = row{name: "Control-plane join", unit: inSeconds}
	settledRow       = row{name: "Worker join on a settled cluster", unit: inSeconds}
	certsRow         = row{name: "`init phase certs all`", unit: inSeconds}
	certsMemoryRow   = row{name: "Peak memory of `init phase certs all`", unit: inMiB}
	rerunRow         = row{name: "`init` again, against kubeadm's `init phase certs all`", unit: inSeconds, against: &certsRow}
)

// bringUp installs the pod network after init and the first join, as most operators do.
func bringUp(ctx context.Context, t *trial) error {
	hosts, err := t.bootWithoutNetwork(ctx, 4, newVersion)
	if err != nil {
		return err
	}
	first, early, late, second := hosts[0], hosts[1], hosts[2], hosts[3]
	create := initArgs(newVersion, "--control-plane-endpoint", first.APIEndpoint())
	started := time.Now()
	join, err := t.initAndJoin(ctx, initRow, first, early, create)
	if err != nil {
		return err
	}
	t.record(initJoinRow, time.Since(started).Seconds())

	if err := errors.Join(installPodNetwork(hosts), awaitNodes(ctx, first, first, early)); err != nil {
		return err
	}
	if t.tool == slipway {
		if err := t.timed(ctx, rerunRow, first, create...); err != nil {
			return err
		}
	}
	if err := t.timed(ctx, settledRow, late, join...); err != nil {
		return err
	}

	key := strings.Repeat("5a", 32)
	if _, _, err := t.run(ctx, first, "init", "phase", "upload-certs", "--upload-certs", "--certificate-key", key); err != nil {
		return err
	}
	if err := awaitNodes(ctx, first, late); err != nil {
		return err
	}
	return t.timed(ctx, controlPlaneRow, second, append(join, "--control-plane", "--certificate-key", key)...)
}

// initAlone adds runs to the figure that bringUp begins with, whose spread is wide beside its distance from the floor.
func initAlone(ctx context.Context, t *trial) error {
	hosts, err := t.bootWithoutNetwork(ctx, 1, newVersion)
	if err != nil {
		return err
	}
	return t.timed(ctx, initRow, hosts[0], initArgs(newVersion, "--control-plane-endpoint", hosts[0].APIEndpoint())...)
}

// dns has the pod network from the start.
func dns(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 2, newVersion)
	if err != nil {
		return err
	}
	started := time.Now()
	if _, err := t.initAndJoin(ctx, networkedInitRow, hosts[0], hosts[1], initArgs(newVersion)); err != nil {
		return err
	}
	t.record(networkedJoinRow, time.Since(started).Seconds())
	if err := awaitDNS(ctx, hosts[1]); err != nil {
		return err
	}
	t.record(dnsRow, time.Since(started).Seconds())
	return nil
}

// initAndJoin records init's time in the row, and returns the arguments with which the worker has joined.
func (t *trial) initAndJoin(ctx context.Context, r row, first, worker *lab.Host, create []string) (join []string, err error) {
	printed, seconds, err := t.run(ctx, first, create...)
	if err != nil {
		return nil, err
	}
	t.record(r, seconds)
	if join, err = lab.JoinArgs(printed); err == nil {
		_, _, err = t.run(ctx, worker, join...)
	}
	return join, err
}

func certs(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 1, newVersion)
	if err == nil {
		_, err = t.gauged(ctx, hosts[0], certsRow, certsMemoryRow, t.tool, "init", "phase", "certs", "all", "--kubernetes-version", "v"+newVersion)
	}
	return err
}

// floor times the components alone, on the files that the tool writes.
func floor(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 1, newVersion)
	if err != nil {
		return err
	}
	host := hosts[0]
	// The kubelet does not start until this file is there.
	const release = "/run/start-kubelet"
	if err := host.WriteFile("/run/systemd/system/kubelet.service.d/hold.conf", []byte("[Unit]\nConditionPathExists="+release+"\n"), 0o644); err != nil {
		return err
	}
	if _, err := host.Output(ctx, "systemctl", "daemon-reload"); err != nil {
		return err
	}
	const online = "preflight,wait-control-plane,upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,show-join-command"
	if _, _, err := t.run(ctx, host, initArgs(newVersion, "--skip-phases", online)...); err != nil {
		return err
	}
	ready, err := t.prober(host, "/readyz")
	if err := errors.Join(err, host.WriteFile(release, nil, 0o644)); err != nil {
		return err
	}
	syscall.Sync()
	started := time.Now()
	if _, err := host.Output(ctx, "systemctl", "start", "kubelet"); err != nil {
		return err
	}
	if err := poll(ctx, "/readyz", ready); err != nil {
		return err
	}
	t.record(floorRow, time.Since(started).Seconds())
	return nil
}
