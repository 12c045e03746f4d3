package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"slipway/test/lab"
)

const ballast = 1 << 30

var (
	preparedRow      = row{name: "A prepared host: `init --pod-network flannel`, until Ready", unit: inSeconds}
	bareRow          = row{name: "A bare host: `prepare` and the same `init`, until Ready", unit: inSeconds}
	prepareRow       = row{name: "`prepare`", unit: inSeconds}
	prepareMemoryRow = row{name: "Peak memory of `prepare`", unit: inMiB}
	largeRow         = row{name: "`prepare` with a further image of 1 GiB", unit: inSeconds}
	largeMemoryRow   = row{name: "Peak memory of `prepare` with that image", unit: inMiB}
)

// bare takes a host to Ready twice: with prepare inside the time, and with prepare over and its writes on the disk.
func bare(ctx context.Context, t *trial) error {
	bundle, err := lab.Bundle(ctx, os.Stderr)
	if err != nil {
		return err
	}
	return errors.Join(
		t.onBareHost(ctx, func(host *lab.Host) error {
			if _, err := t.gauged(ctx, host, prepareRow, prepareMemoryRow, slipway, "prepare", "--bundle", bundle); err != nil {
				return err
			}
			syscall.Sync()
			return t.untilReady(ctx, preparedRow, host, time.Now())
		}),
		t.onBareHost(ctx, func(host *lab.Host) error {
			started := time.Now()
			if _, _, err := t.run(ctx, host, "prepare", "--bundle", bundle); err != nil {
				return err
			}
			return t.untilReady(ctx, bareRow, host, started)
		}))
}

func largeBundle(ctx context.Context, t *trial) error {
	bundle, err := lab.Bundle(ctx, os.Stderr, lab.WithBallast(ballast))
	if err != nil {
		return err
	}
	return t.onBareHost(ctx, func(host *lab.Host) error {
		_, err := t.gauged(ctx, host, largeRow, largeMemoryRow, slipway, "prepare", "--bundle", bundle)
		return err
	})
}

func (t *trial) onBareHost(ctx context.Context, use func(*lab.Host) error) (err error) {
	host, err := t.lab.Boot(ctx, 1, lab.Bare())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, host.Destroy()) }()
	if err := t.installProduct(ctx, host); err != nil {
		return err
	}
	syscall.Sync()
	return use(host)
}

func (t *trial) untilReady(ctx context.Context, r row, host *lab.Host, started time.Time) error {
	if _, _, err := t.run(ctx, host, "init", "--pod-network", "flannel"); err != nil {
		return err
	}
	printed, err := host.Output(ctx, "kubectl", "wait", "--for=condition=Ready", "--timeout=5m", "node/"+host.Name())
	if err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(printed))
	}
	t.record(r, time.Since(started).Seconds())
	return nil
}
