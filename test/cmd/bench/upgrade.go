package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

var (
	upgradeRow = row{name: "`upgrade apply`, " + oldVersion + " to " + newVersion, unit: inSeconds}
	outageRow  = row{name: "API outage during that upgrade", unit: inSeconds}
)

func upgrade(ctx context.Context, t *trial) error {
	host, err := t.oldCluster(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(host.SetVersion(newVersion, kubeadm), awaitNodes(ctx, host, host), kubectlWait(ctx, host, "rollout", "status", "deployment/coredns")); err != nil {
		return err
	}
	// Unlike a health endpoint, this needs etcd and authorisation, as a client does.
	read, err := t.prober(host, "/api/v1/namespaces/default")
	if err != nil {
		return err
	}

	var down time.Duration
	ended := make(chan struct{})
	both, bothCtx := errgroup.WithContext(ctx)
	both.Go(func() (err error) {
		down, err = outage(bothCtx, read, ended)
		return err
	})
	both.Go(func() error {
		defer close(ended)
		return t.timed(bothCtx, upgradeRow, host, "upgrade", "apply", "v"+newVersion, "--yes")
	})
	if err := both.Wait(); err != nil {
		return err
	}
	if version, err := host.Output(ctx, "kubectl", "get", "--raw", "/version"); !strings.Contains(version, newVersion) {
		return errors.Join(fmt.Errorf("after the upgrade, the API's version is %s", version), err)
	}
	t.record(outageRow, down.Seconds())
	return nil
}

// outage adds up the times from a probe that fails to the next that succeeds. It returns at the first success after ended.
func outage(ctx context.Context, probe func(context.Context) error, ended <-chan struct{}) (total time.Duration, err error) {
	for {
		if asked := time.Now(); probe(ctx) != nil {
			if err := poll(ctx, "the API to come back", probe); err != nil {
				return 0, err
			}
			total += time.Since(asked)
		}
		select {
		case <-ended:
			return total, nil
		case <-time.After(pollInterval):
		}
	}
}
