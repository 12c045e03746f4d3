package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"slipway/test/lab"
)

var (
	rotationRow = row{name: "`certs rotate-ca`, on three control-plane nodes and a worker", unit: inSeconds}
	dropRow     = row{name: "Then `certs rotate-ca --drop-old`", unit: inSeconds}

	secretCounts = []int{2000, 20000}
)

func rekeyRows(count int) (duration, memory row) {
	return gaugedRows(fmt.Sprintf("`secrets rotate-key` with %d Secrets", count))
}

func secretsRows() (list []row) {
	for _, count := range secretCounts {
		duration, memory := rekeyRows(count)
		list = append(list, duration, memory)
	}
	return list
}

// rotation goes round the nodes by hand.
func rotation(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 4, newVersion)
	if err != nil {
		return err
	}
	key := strings.Repeat("5a", 32)
	printed, _, err := t.run(ctx, hosts[0], initArgs(newVersion, "--api-failover", "--upload-certs", "--certificate-key", key)...)
	if err != nil {
		return err
	}
	join, err := lab.JoinArgs(printed)
	asControlPlane := append(slices.Clone(join), "--control-plane", "--certificate-key", key)
	for i, args := range [][]string{asControlPlane, asControlPlane, join} {
		if err == nil {
			_, _, err = t.run(ctx, hosts[i+1], args...)
		}
	}
	if err := errors.Join(err, awaitNodes(ctx, hosts[0], hosts...)); err != nil {
		return err
	}
	if err := t.goRound(ctx, rotationRow, hosts, "when you are ready"); err != nil {
		return err
	}
	return t.goRound(ctx, dropRow, hosts, "has ended", "--drop-old")
}

// goRound runs the command on each host in turn, until one prints end.
func (t *trial) goRound(ctx context.Context, r row, hosts []*lab.Host, end string, flags ...string) error {
	started, args := time.Now(), append([]string{"certs", "rotate-ca", "--yes"}, flags...)
	for i := range 5 * len(hosts) {
		printed, _, err := t.run(ctx, hosts[i%len(hosts)], args...)
		if err != nil {
			return err
		} else if strings.Contains(printed, end) {
			t.record(r, time.Since(started).Seconds())
			return nil
		}
	}
	return fmt.Errorf("no host has printed %q", end)
}

// manySecrets have a kilobyte each.
func manySecrets(ctx context.Context, t *trial) error {
	hosts, err := t.boot(ctx, 1, newVersion)
	if err != nil {
		return err
	}
	if _, _, err := t.run(ctx, hosts[0], initArgs(newVersion, "--encrypt-secrets")...); err != nil {
		return err
	}
	config, err := t.adminConfig(hosts[0])
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	made := 0
	for _, count := range secretCounts {
		var creating errgroup.Group
		for creating.SetLimit(16); made < count && err == nil; made++ {
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: paperName(made)}, Data: map[string][]byte{"value": make([]byte, 1024)}}
			creating.Go(func() error {
				_, err := client.CoreV1().Secrets(metav1.NamespaceDefault).Create(ctx, secret, metav1.CreateOptions{})
				return err
			})
		}
		if err := errors.Join(err, creating.Wait()); err != nil {
			return err
		}
		duration, memory := rekeyRows(count)
		if _, err := t.gauged(ctx, hosts[0], duration, memory, slipway, "secrets", "rotate-key", "--yes"); err != nil {
			return err
		}
	}
	return nil
}
